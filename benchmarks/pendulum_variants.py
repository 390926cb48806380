"""Train on Pendulum-v1 logs with something taken out of them, and run 20 episodes.

python benchmarks/pendulum_variants.py no-velocity pendulum_v1.1.0.h5
python benchmarks/pendulum_variants.py no-reward pendulum_random_v1.1.0.h5
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import torch

from beamplan_ros import Planner, SearchSettings
from beamplan_ros.data.readers import read_logs
from beamplan_ros.evaluation.closed_loop import run_episode, standard_error
from beamplan_ros.training.distributed import Processes
from beamplan_ros.training.loop import Training
from beamplan_ros.training.settings import TrainingSettings

SEEDS = range(20)
UPRIGHT = [1.0, 0.0, np.nan]
STAYS_WITHIN = 0.3  # Of upright, in cosine and sine, for the last 2 seconds.


class Forgetful(Planner):
    def step(self, state, reward=None, **options):
        self.reset()
        return super().step(state, **options)


def train(logs, model):
    Training(logs, model, TrainingSettings(minutes=2), Processes(torch.device("cpu"))).run()


def report(name, outcomes):
    returns = [outcome.total_reward for outcome in outcomes]
    print(f"{name}: {np.mean(returns):.0f} ± {standard_error(returns):.0f}")


def no_velocity(logs, model):
    episodes = [replace(episode, states=episode.states[:, :2]) for episode in logs.episodes]
    train(replace(logs, episodes=episodes, state_names=["cos", "sin"]), model)
    task = gymnasium.wrappers.TransformObservation(
        gymnasium.make("Pendulum-v1"), lambda state: state[:2], None
    )
    for objective in ("likelihood", "reward"):
        for name, kind in (("with its history", Planner), ("history hidden", Forgetful)):
            planner = kind.load(model, SearchSettings(objective=objective))
            report(f"{objective}, {name}", [run_episode(planner, task, seed) for seed in SEEDS])


def no_reward(logs, model):
    train(replace(logs, episodes=[replace(e, rewards=None) for e in logs.episodes]), model)
    planner = Planner.load(model, SearchSettings(objective="goal"))
    outcomes = [run_episode(planner, gymnasium.make("Pendulum-v1"), s, UPRIGHT) for s in SEEDS]
    report("goal", outcomes)
    print(f"up in {sum(o.goal_error < STAYS_WITHIN for o in outcomes)} of {len(outcomes)}")


def main():
    variants = {"no-velocity": no_velocity, "no-reward": no_reward}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variant", choices=variants)
    parser.add_argument("logs")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        variants[arguments.variant](read_logs([arguments.logs]), Path(folder) / "model")


if __name__ == "__main__":
    main()
