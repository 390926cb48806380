"""Record the Pendulum-v1 logs from which the shipped pendulum models learn.

python benchmarks/record_pendulum.py demonstrations demonstrations.hdf5
python benchmarks/record_pendulum.py random random.hdf5
python benchmarks/record_pendulum.py demonstrations swing-ups.hdf5 --episodes 3000 --ticks 70
"""

import argparse

import gymnasium
import h5py
import numpy as np

MAX_TORQUE = 2.0
GRAVITY = 15.0  # The angular acceleration of the horizontal pendulum.


def swing_up(state: np.ndarray, random: np.random.Generator) -> float:
    """Pump energy in until the pendulum is nearly upright, then balance it; a little unsteadily."""
    cos, sin, speed = state
    if cos > 0.9:
        torque = -10 * np.arctan2(sin, cos) - 2 * speed
    else:
        missing_energy = GRAVITY * (1 - cos) - speed**2 / 2
        torque = np.copysign(1.0, speed) * missing_energy
    return torque + random.normal(0, 0.3)


def flail(state: np.ndarray, random: np.random.Generator) -> float:
    return random.uniform(-MAX_TORQUE, MAX_TORQUE)


def main() -> None:
    policies = {"demonstrations": swing_up, "random": flail}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy", choices=policies)
    parser.add_argument("out")
    parser.add_argument("--episodes", type=int, default=500)
    parser.add_argument("--ticks", type=int, default=200, help="of each episode")
    arguments = parser.parse_args()

    environment = gymnasium.make("Pendulum-v1", max_episode_steps=arguments.ticks)
    episodes, random, rows = arguments.episodes, np.random.default_rng(0), []
    for episode in range(episodes):
        state, _ = environment.reset(seed=100_000 + episode)
        timed_out = False
        while not timed_out:
            action = np.clip([policies[arguments.policy](state, random)], -MAX_TORQUE, MAX_TORQUE)
            following, reward, ended, timed_out, _ = environment.step(action)
            rows.append((state, action, reward, ended, timed_out))
            state = following

    with h5py.File(arguments.out, "w") as file:
        names = ("observations", "actions", "rewards", "terminals", "timeouts")
        for name, column in zip(names, zip(*rows, strict=True), strict=True):
            file[name] = np.array(column)
        print(f"{episodes} episodes, mean return {file['rewards'][:].sum() / episodes:.0f}")


if __name__ == "__main__":
    main()
