"""`likelihood` beside plain cloning, and beside its own model with no search."""

import runpy
from pathlib import Path

import pytest
import torch
from toys import random_model

from beamplan_ros import SearchSettings
from beamplan_ros.search.search import Search
from beamplan_ros.training.settings import FEWEST_UPDATES, MOST_UPDATES, TrainingSettings

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "imitation.py"


def test_it_takes_one_of_two_ways_round_an_obstacle_where_cloning_takes_their_mean(tmp_path):
    benchmark = runpy.run_path(str(BENCHMARK))
    fork, settings = benchmark["Fork"](), TrainingSettings(steps=600, width=48)
    logged = list(benchmark["demonstrations"](fork, 50))
    _, (searched, unsearched, cloned) = benchmark["compare"](
        fork, logged, tmp_path / "fork", settings, episodes=6
    )
    assert searched == unsearched == 6
    assert cloned <= 2


@pytest.mark.parametrize("seed", range(4))
def test_the_search_never_trades_the_likeliest_action_for_a_surer_state(seed):
    model = random_model("compact", 3, 2, width=16, seed=seed)
    wide, greedy = (Search(model, it, "cpu") for it in (SearchSettings(), SearchSettings(1, 1)))
    situation = wide.example(4, seed)
    assert wide.plan(situation).action.tolist() == greedy.plan(situation).action.tolist()


@torch.no_grad()
def test_an_actions_later_tokens_keep_to_the_mode_of_its_first():
    policy = random_model("compact", 2, 2, width=8, modes=2).policy
    policy.head.weight.zero_()
    policy.head.bias.copy_(torch.tensor([0.1, 0.0, -1.0, -1.0, 1.0, 1.0]))
    decoder = policy.decoder()
    context = decoder.begin(torch.zeros(2, 64))
    peaks = context[0, :, 1:].long()  # [K, M]
    assert decoder.log_probs(context, 0).argmax(dim=1).tolist() == [peaks[0, 0]] * 2
    second = decoder.log_probs(decoder.after_token(context, 0, peaks[:, 0]), 1)
    assert second.argmax(dim=1).tolist() == peaks[:, 1].tolist()


def test_longer_logs_get_more_updates_unless_a_budget_is_given():
    found = [TrainingSettings().for_logs(it).steps for it in (100, 30_000, 10**6)]
    assert FEWEST_UPDATES == found[0] < found[1] < found[2] == MOST_UPDATES
    for given in (TrainingSettings(steps=7), TrainingSettings(minutes=1)):
        assert given.for_logs(30_000) == given
