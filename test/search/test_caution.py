"""`reward` keeps to where the model is right and the logs' driver was sure."""

import numpy as np
import pytest
import torch
from toys import random_model

from beamplan_ros import SearchSettings
from beamplan_ros.search.search import Search


def indifferent_model():
    """Every plan earns the same, and every state looks alike to the policy and the error net."""
    model = random_model(width=12).requires_grad_(False)
    for layer in (model.outcome.net[-1], model.error_net[-1], model.policy.normal_head):
        layer.weight.zero_()
        layer.bias.zero_()
    model.update_profile(typical_log_std=float(model.policy.action_scale.log()))
    return model


def score_of(model, caution=None):
    search = Search(model, SearchSettings(8, 1, "reward", caution=caution), "cpu")
    return search.plan(search.example(4)).score


@pytest.mark.parametrize(
    ("deliberate", "has_ends", "share"), [(1, False, 1), (1, True, 0.5), (0, False, 0)]
)
def test_it_draws_towards_the_heaviest_mode_of_a_deliberate_driver(deliberate, has_ends, share):
    model = indifferent_model()
    model.update_profile(deliberate=deliberate, has_ends=has_ends)
    policy = model.policy
    policy.head.weight.zero_()
    policy.head.bias.copy_(torch.tensor([0, 2, 1, 0, -1, 0.8, -1, -1]))  # Logits, then actions.
    search = Search(model, SearchSettings(8, 1, "reward", caution=1e6), "cpu")
    expected = policy.action_mean + share * 0.8 * policy.action_scale
    assert search.plan(search.example(4)).action == pytest.approx(expected.numpy(), abs=1e-5)


def test_only_the_cost_of_a_move_grows_beyond_the_trained_caution():
    model = random_model(width=12)
    none, half, auto, much = (model.caution(it) for it in (0, 0.15, None, 300))
    assert none == (0, 0, 0)
    assert min(auto) > 0
    assert half == pytest.approx(np.divide(auto, 2))
    assert much == pytest.approx((1000 * auto.action, auto.std, auto.error))


def test_the_actions_weight_leaves_the_other_costs_alone():
    model = random_model(width=12)
    whole = model.caution(None)
    model.update_profile(action_weight=0.25)
    assert model.caution(None) == pytest.approx((whole.action / 4, whole.std, whole.error))


def test_a_file_with_no_error_net_pays_for_its_moves_alone():
    assert random_model(width=12, error_width=0).caution(None) == pytest.approx((0.03, 0, 0))


def test_no_caution_finds_a_higher_reward_than_imitation():
    model = random_model(width=12, error_width=0)  # So the scores are the predicted rewards alone.
    assert score_of(model, caution=0) > score_of(model, caution=1e6)


@pytest.mark.parametrize("error", [-0.5, 2.0])
def test_a_step_pays_for_its_expected_error_unless_there_is_no_caution(error):
    model = indifferent_model()
    usual = score_of(model)
    model.error_net[-1].bias.fill_(error)
    assert usual - score_of(model) == pytest.approx(error * model.caution(None).error, abs=1e-5)
    assert score_of(model, caution=0) == pytest.approx(usual, abs=1e-5)


@pytest.mark.parametrize(("log_std", "counted"), [(0.5, 0.5), (-0.5, -0.5), (-3.5, -1)])
def test_a_step_pays_for_the_policys_spread_within_a_bound(log_std, counted):
    model = indifferent_model()
    usual = score_of(model)
    model.policy.normal_head.bias[1:] = torch.tensor(log_std)
    cost = counted * model.caution(None).std
    assert usual - score_of(model) == pytest.approx(cost, abs=1e-5)
