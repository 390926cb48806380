"""Ways of driving a base whose commands change in small steps, as a position's do."""

import numpy as np

from beamplan_ros.sim.base import Base


def keyboard(random, ticks):
    """Each press changes one command by a twentieth of its range, and the space bar stops."""
    command = np.zeros(2)
    for _ in range(ticks):
        if random.random() < 0.3:
            command = command + np.eye(2)[random.integers(2)] * random.choice([-0.1, 0.1])
        command = command.clip(-1, 1) * (random.random() > 0.005)
        yield command


def smoothed(random, ticks):
    """A velocity smoother, which changes each command by at most 1.5% of its range in a tick."""
    command = np.zeros(2)
    for wanted in random.uniform(-1, 1, (ticks // 50, 2)).repeat(50, axis=0):
        command = command + (wanted - command).clip(-0.03, 0.03)
        yield command


def driven(driver, ticks, seed):
    """Yield a base's observations and commands."""
    base = Base()
    state, _ = base.reset(seed=seed)
    for share in driver(np.random.default_rng(seed), ticks):
        yield state, share * base.top_speeds
        state, *_ = base.step(share * base.top_speeds)
