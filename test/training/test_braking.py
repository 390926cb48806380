"""How hard the logs say that a robot brakes."""

import numpy as np
import pytest

from beamplan_ros.data.episodes import Episode
from beamplan_ros.training.profiling import deceleration
from beamplan_ros.training.steps import Steps


def measured(speeds, noise=0.0, jumps=0, episodes=1):
    """Of a robot that drives along a diagonal at these speeds, in steps a tick."""
    random = np.random.default_rng(0)
    speeds = np.array(speeds, float)
    speeds[random.integers(len(speeds), size=jumps)] += 50
    states = np.outer(speeds.cumsum(), [0.6, 0.8]) + random.normal(0, noise, (len(speeds), 2))
    episode = Episode(np.float32(states), np.float32(speeds[:, None]), None, terminal=False)
    return deceleration(Steps.of([episode] * episodes, periods=0.0), np.ones(2))


def stops(ticks):
    return np.tile([*np.linspace(0, 1, 30), *[1] * 100, *np.linspace(1, 0, ticks), *[0] * 30], 40)


@pytest.mark.parametrize("ticks", [30, 100, 300])
@pytest.mark.parametrize("faults", [{}, {"noise": 0.1}, {"jumps": 3}])
def test_it_is_that_of_the_logs_stops(ticks, faults):
    assert measured(stops(ticks), **faults) == pytest.approx(1 / ticks, rel=0.3)


@pytest.mark.parametrize("speeds", [stops(2), np.zeros(100), np.ones(100), np.ones(5)])
def test_a_quick_stop_and_an_episodes_end_give_none(speeds):
    assert measured(speeds, episodes=3) == 0
