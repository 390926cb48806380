"""Logs that mix several drivers."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from toys import toy_logs

from beamplan_ros.training.distributed import Processes
from beamplan_ros.training.drivers import merits_for_one_driver
from beamplan_ros.training.loop import Training
from beamplan_ros.training.progress import Progress
from beamplan_ros.training.settings import TrainingSettings
from beamplan_ros.training.split import Rows, holding_out_merit
from beamplan_ros.training.steps import Steps
from beamplan_ros.training.value_targets import ValueTargets

TICKS = 125


def driven(episodes, target, noise=0.2):
    """Episodes of a driver that steers the cart to `target`."""
    random = np.random.default_rng(episodes)

    def policy(state, _):
        return np.array([np.tanh(target - state[0] - state[1]) + random.normal(0, noise)])

    return toy_logs(episodes, TICKS, policy, seed=episodes).episodes


def shares_of(groups, merits):
    """Return the share of the imitation that each group of episodes gets."""
    torch.manual_seed(0)
    steps = Steps.of([episode for group in groups for episode in group])
    group_of = np.repeat(range(len(groups)), [TICKS * len(it) for it in groups])
    found = merits_for_one_driver(steps, steps.actions, np.float32(merits)[group_of], 300)
    return np.bincount(group_of, found) / found.sum()


def test_the_driver_with_most_merit_in_all_is_imitated_and_not_that_of_the_best_episode():
    rare, good, common = shares_of([driven(2, -1.5), driven(12, 0), driven(20, 1.5)], [5, 3, 1])
    assert good > 0.9 and rare > 0 and common > 0


@pytest.mark.parametrize("noise", [0.2, 10.0], ids=["deliberate", "random"])
def test_the_episodes_of_one_driver_keep_their_merits(noise):
    shares = shares_of([driven(9, 0, noise), driven(10, 0, noise)], [10, 3])
    np.testing.assert_allclose(shares, [0.75, 0.25], rtol=1e-5)


def test_a_resumed_run_chooses_the_same_driver_and_writes_the_same_file(tmp_path):
    logs = replace(toy_logs(1), episodes=driven(12, 0) + driven(20, 1.5))
    settings, cpu = TrainingSettings(width=8, steps=200), Processes(torch.device("cpu"))
    assert Training(logs, tmp_path / "whole", settings, cpu).run()
    assert not Training(logs, tmp_path / "parts", settings, cpu).run(lambda spent: spent < 0.1)
    assert Training.resume(logs, tmp_path / "parts", cpu).run()
    assert (tmp_path / "parts").read_bytes() == (tmp_path / "whole").read_bytes()


def test_long_episodes_that_earn_about_the_same_are_imitated_alike():
    returns = np.tile(np.sin(np.arange(1000)), 3) + (means := np.repeat([0, 0.01, 0.02], 1000))
    weights = ValueTargets(returns, None, 0 * returns, 1.0, means).imitation_weights()
    assert weights.max() < 1.1 * weights.min()


@pytest.mark.parametrize(("held_out_merit", "moved"), [(1.0, []), (0.0, [*range(10, 20)])])
def test_a_good_episode_is_held_out_only_if_none_is(held_out_merit, moved):
    firsts = np.arange(400) // 10 * 10
    merits = np.where(firsts < 380, firsts // 10 % 2, held_out_merit)
    given = (Rows(it, np.zeros(0, int)) for it in np.split(np.arange(400), [380]))
    training, held_out = holding_out_merit(*given, merits, firsts)
    assert held_out.logged.tolist() == [*range(380, 400), *moved]
    assert sorted([*training.logged, *held_out.logged]) == [*range(400)]


@pytest.mark.parametrize(
    ("last", "is_annealed", "kept"), [(1.02, True, 3), (1.02, False, 2), (1.2, True, 2)]
)
def test_the_annealed_weights_are_kept_unless_they_are_clearly_worse(last, is_annealed, kept):
    history = [(step, [], [loss]) for step, loss in enumerate([2.0, 1.0, last], 1)]
    assert Progress(history=history, is_annealed=is_annealed).best_of(("state",))[1] == kept
