"""Logs in which the driver sometimes fails."""

from itertools import count

import numpy as np
import pytest
import torch
from toys import TIME_STEP, move

from beamplan_ros import Planner, SearchSettings
from beamplan_ros.data.episodes import Episode, Logs
from beamplan_ros.models.checkpoint import load_model, save_model
from beamplan_ros.training import loop
from beamplan_ros.training.distributed import joined_processes
from beamplan_ros.training.policy_improvement import lambda_returns
from beamplan_ros.training.settings import TrainingSettings
from beamplan_ros.training.steps import Steps
from beamplan_ros.training.value_targets import discounted_returns, ends_in_failure

EDGE, TICKS, GUSTS = 1.0, 60, 0.5


def by_the_edge(policy, seed):
    """The cart earns more the nearer it is to the edge, over which a gust may blow it."""
    random, states, actions = np.random.default_rng(seed), [np.array([0.5, 0.0])], []
    while len(actions) < TICKS and states[-1][0] < EDGE:
        actions.append(policy(states[-1], random))
        states.append(move(states[-1], actions[-1] + random.normal(0, GUSTS)))
    rewards = np.float32([1 + it[0] if it[0] < EDGE else 0 for it in states[1:]])
    return Episode(np.float32(states[:-1]), np.float32(actions), rewards, states[-1][0] >= EDGE)


def careless(state, random):
    return np.clip([0.85 - state[0] - 0.5 * state[1] + random.normal(0, 0.3)], -1, 1)


@pytest.fixture(scope="module")
def logs():
    episodes = [by_the_edge(careless, seed) for seed in range(150)]
    return Logs(episodes, ["place", "speed"], ["force"], TIME_STEP)


def train(logs, out, steps, keep_going=lambda spent: True):
    with joined_processes("cpu") as processes:
        settings = TrainingSettings(width=16, steps=steps)
        return loop.Training(logs, out, settings, processes).run(keep_going)


def falls(model):
    planner = Planner.load(model, SearchSettings(1, 1, "reward"), "cpu")

    def fell(seed):
        planner.reset(seed)
        return by_the_edge(lambda state, _: planner.step(state).action, seed).terminal

    return sum(map(fell, range(1000, 1040)))


def test_the_policy_falls_less_than_its_clone(logs, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_UPDATES_AN_IMPROVEMENT", 4)
    improve = loop.improve_policy

    def keeping_the_clone(model, *given):
        save_model(model, tmp_path / "clone")
        return improve(model, *given)

    monkeypatch.setattr(loop, "improve_policy", keeping_the_clone)
    train(logs, tmp_path / "improved", 400)
    # The reward is highest at the edge, so a policy that undervalues survival falls more.
    assert 3 * falls(tmp_path / "improved") < falls(tmp_path / "clone")


def test_resuming_in_the_improvement_gives_the_uninterrupted_model(logs, tmp_path):
    assert train(logs, tmp_path / "whole", 40)
    calls = count()
    assert not train(logs, tmp_path / "parts", 40, lambda _: next(calls) < 40 + 13)
    with joined_processes("cpu") as processes:
        assert loop.Training.resume(logs, tmp_path / "parts", processes).run()
    whole, parts = (load_model(tmp_path / it) for it in ("whole", "parts"))
    torch.testing.assert_close(whole.state_dict(), parts.state_dict(), rtol=0, atol=0)
    assert whole.info == parts.info


@pytest.mark.parametrize(
    ("rewards", "is_failure"),
    [
        pytest.param([0.1] * 10, True, id="a reward for staying up"),
        pytest.param([*range(1, 10), 0], True, id="a fall at speed"),
        pytest.param([0] * 9 + [-1], True, id="a penalty for a crash"),
        pytest.param([0] * 9 + [1], False, id="a reward at the goal"),
        pytest.param([-1] * 10, False, id="a cost of time"),
        pytest.param(range(10), False, id="a reward for being near the goal"),
        pytest.param([0] * 10, False, id="no rewards"),
    ],
)
def test_an_ending_is_a_failure_or_a_success(rewards, is_failure):
    values = np.zeros((10, 1), np.float32)
    steps = Steps.of([Episode(values, values, np.float32(rewards), terminal=True)] * 3)
    assert ends_in_failure(steps, discounted_returns(steps, steps.rewards, 0.99)) == is_failure


def test_the_true_values_are_their_own_lambda_returns():
    generator = torch.Generator().manual_seed(0)
    rewards, going_on, values = torch.rand(3, 7, 5, generator=generator)
    for tick in reversed(range(6)):
        values[tick] = rewards[tick] + 0.99 * going_on[tick] * values[tick + 1]
    torch.testing.assert_close(lambda_returns(rewards[:6], going_on[:6], values[1:]), values[:6])
