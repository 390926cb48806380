"""What the model is asked to learn from logs."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toys import random_model, toy_logs

from beamplan_ros.data.episodes import Episode
from beamplan_ros.training.batches import Windows
from beamplan_ros.training.history_probe import gain_from_past
from beamplan_ros.training.pauses import opening_pauses
from beamplan_ros.training.preparation import prepare
from beamplan_ros.training.profiling import largest_change
from beamplan_ros.training.settings import TrainingSettings
from beamplan_ros.training.split import fingerprint, split_episodes, unseen_episodes
from beamplan_ros.training.steps import Steps
from beamplan_ros.training.value_targets import (
    ValueTargets,
    discounted_returns,
    discounted_sums,
    rewards_to_go,
    value_targets,
)


def episode(rewards, terminal=False, states=None, actions=None):
    zeros = np.zeros(len(rewards))
    columns = (
        np.float32(zeros if given is None else given)[:, None] for given in (states, actions)
    )
    return Episode(*columns, np.float32(rewards), terminal)


def test_the_reward_to_go_leaves_out_the_steps_own_reward():
    steps = Steps.of([episode([1, 2, 3], terminal=True)] * 2)
    returns = discounted_returns(steps, values=np.full(6, 99.0), discount=0.5)
    assert rewards_to_go(steps, returns, 0.5).tolist() == [3.5, 3, 0] * 2


@given(st.lists(st.lists(st.integers(-9, 9), min_size=1, max_size=40), min_size=1, max_size=4))
def test_discounted_sums_equal_a_plain_loop(rewards):
    steps = Steps.of([episode(one) for one in rewards])
    expected = [
        sum(reward * 0.9**k for k, reward in enumerate(one[t:]))
        for one in rewards
        for t in range(len(one))
    ]
    np.testing.assert_allclose(discounted_sums(steps, steps.rewards, 0.9), expected, atol=1e-5)


def test_the_reward_to_go_does_not_fade_before_a_time_out():
    torch.manual_seed(0)
    kinds = [episode([reward] * 20, states=[reward] * 20) for reward in (1, 3)]
    targets = value_targets(Steps.of(kinds), discount=0.9, memory=0, updates=300)
    np.testing.assert_allclose(targets.rewards_to_go, [10] * 20 + [30] * 20, rtol=0.15)


def test_all_steps_of_the_best_episodes_are_imitated_and_the_better_steps_of_the_others():
    luck, is_best = np.random.default_rng(0).normal(size=5000), np.arange(5000) < 500
    weights = ValueTargets(10 * is_best + luck, None, luck, 1.0, 10 * is_best).imitation_weights()
    assert weights.mean() == pytest.approx(1)
    assert weights[is_best].min() > weights[~is_best].max()
    better, worse = (weights[~is_best & it].mean() for it in (luck > 1, luck < 0))
    assert better / worse == pytest.approx(9.7, abs=0.1)


def test_a_fast_driver_that_falls_is_not_imitated_from_its_start():
    torch.manual_seed(0)
    falling = [replace(episode([1.2] * 20, states=[0] * 20), terminal=True)] * 10
    steps = Steps.of([episode([1] * 300, states=[0] * 300), *falling])
    weights = value_targets(steps, discount=0.9, memory=0, updates=300).imitation_weights()
    assert weights[0] > weights[300]


def prepared(logs):
    return prepare(logs, TrainingSettings(steps=50, width=8, discount=0.9), None)


def test_the_dynamics_see_more_of_the_better_steps_and_the_outcomes_stay_unbiased():
    _, transitions, rows, _ = prepared(toy_logs(50))
    drawn, each_once = (
        transitions.batch(it, np.random.default_rng(0))
        for it in (rows.logged, np.unique(rows.logged))
    )
    rewards, true_mean = drawn.outcomes[:, 0].numpy(), float(each_once.outcomes[:, 0].mean())
    assert np.average(rewards, weights=drawn.weights[:, 0]) > true_mean + 0.1 * rewards.std()
    assert np.average(rewards, weights=drawn.weights[:, -2]) == pytest.approx(true_mean, rel=1e-4)


def test_without_rewards_every_step_is_drawn_alike():
    logs = toy_logs(20)
    logs = replace(logs, episodes=[replace(it, rewards=None) for it in logs.episodes])
    rows = prepared(logs).training.logged
    assert rows.tolist() == list(range(len(rows)))


def test_windows_stay_in_one_episode_and_padding_is_not_in_the_loss():
    model = random_model("gpt", 1, 1, width=8)
    steps = Steps.of([episode([0] * 3, terminal=True, states=[state] * 3) for state in (-1, 1)])
    windows = Windows(model, steps, np.zeros(6), np.ones(6, np.float32))
    drawn = np.arange(6).repeat(20)
    batch = windows.batch(drawn, np.random.default_rng(0))

    padding = batch.inputs[..., 0] == model.tokenizer.blank
    own_state = torch.tensor(drawn // 3 * 99)[:, None]
    assert padding.any() and ((batch.inputs[..., 0] == own_state) | padding).all()
    other_padding = batch._replace(targets=batch.targets.masked_fill(padding[..., None], 7))
    assert model.losses(other_padding).equal(model.losses(batch))

    assert (batch.inputs[..., 3] == model.tokenizer.blank).all()
    assert 0.3 < (batch.inputs[..., 2] == model.tokenizer.blank)[~padding].float().mean() < 0.7


@torch.no_grad()
def test_training_scores_the_predictions_that_planning_uses():
    model = random_model("gpt", 2, 1, width=8, context_size=2)
    steps = Steps.of(toy_logs(episodes=1).episodes)
    windows = Windows(model, steps, np.zeros(50), np.ones(50, np.float32))
    batch = windows.batch(np.array([20]), np.random.default_rng(0))
    inputs, targets = batch.inputs.flatten(1), batch.targets.flatten()
    scored = range(1, 11)
    expected = torch.zeros(5)
    for position in scored:
        log_prob = model.next_log_probs(inputs[:, :position])[0, targets[position]]
        expected[position % 5] -= log_prob * 5 / len(scored)
    torch.testing.assert_close(model.losses(batch)[:5], expected)


def test_the_past_is_found_to_matter_only_where_the_state_hides_something():
    torch.manual_seed(0)
    episodes = toy_logs(episodes=40).episodes
    hidden = [replace(one, states=one.states[:, :1]) for one in episodes]
    assert gain_from_past(Steps.of(episodes), 4, updates=300) < 1.5
    assert gain_from_past(Steps.of(hidden), 4, updates=300) > 10


@pytest.mark.parametrize(
    ("states", "actions", "paused"),
    [
        ([0, 0, 0, 0, 1, 2], [0, 0, 0, 1, 1, 0], 3),  # Waiting.
        ([0, 1, 2, 3, 4, 5], [0, 0, 0, 1, 1, 0], 3),  # Coasting, with no command yet.
        ([5, 5, 5, 5, 6, 7], [5, 5, 5, 6, 7, 7], 3),  # Holding a position.
        ([0, 1, 2, 3, 4, 5], [1, 1, 1, 0, 0, 0], 0),  # Full throttle is no pause,
        ([0, 0, 0, 0, 0, 0], [0, 0, 0, 0, 0, 0], 0),  # and nor is staying put to the end.
    ],
)
def test_an_opening_pause_is_recognised(states, actions, paused):
    steps = Steps.of([episode([0] * 6, states=states, actions=actions)])
    assert opening_pauses(steps).tolist() == [True] * paused + [False] * (6 - paused)


@pytest.mark.parametrize("count", [1, 3, 30])
def test_the_held_out_steps_can_be_found_again_from_the_model(count):
    episodes = toy_logs(episodes=count).episodes
    training, held_out = split_episodes(episodes)
    assert (sum(map(len, training)), sum(map(len, held_out))) == (45 * count, 5 * count)
    info = replace(random_model().info, training={"episodes": " ".join(map(fingerprint, training))})
    assert {*map(fingerprint, unseen_episodes(info, episodes))} == {*map(fingerprint, held_out)}


def test_a_commands_largest_change_leaves_out_a_glitch_and_allows_a_start():
    actions = np.c_[np.cumsum(np.tile([0.1, -0.1], 2000)), np.full(4000, 2.0)].astype(np.float32)
    actions[100, 0] = 50
    steps = Steps.of([Episode(np.zeros((4000, 1), np.float32), actions, None, terminal=False)])
    assert largest_change(steps, np.array([True, False])) == pytest.approx([0.1, 0.04])
