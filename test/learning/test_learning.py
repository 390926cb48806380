"""Briefly trained models control a cart."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from toys import move, toy_logs

from beamplan_ros import Planner, SearchSettings
from beamplan_ros.learning.distributed import Processes
from beamplan_ros.learning.settings import TrainingSettings
from beamplan_ros.learning.training import Training
from beamplan_ros.models.checkpoint import load_model
from beamplan_ros.models.info import read_info


def train(logs, folder, **settings):
    settings = TrainingSettings(**{"steps": 500, "width": 32, "discount": 0.9, **settings})
    Training(logs, folder / "model", settings, Processes(torch.device("cpu"))).run()
    return folder / "model"


def final_position(model, objective, start, seen=slice(None), goal=None):
    planner = Planner.load(model, SearchSettings(16, 4, objective))
    state = np.array([start, 0.0])
    for _ in range(35):
        state = move(state, planner.step(state[seen], goal=goal).action)
    return state[0]


def test_reward_does_what_no_random_log_did(tmp_path):
    model = train(toy_logs(episodes=200), tmp_path)
    assert abs(final_position(model, "reward", start=1.5)) < 0.3
    assert abs(final_position(model, "reward", start=-1.5)) < 0.3


@pytest.mark.parametrize(("noise", "value_weight"), [(0.0, 0), (0.3, 1)])
def test_the_reward_to_go_counts_only_where_the_driver_tried_other_actions(
    noise, value_weight, tmp_path
):
    random = np.random.default_rng(0)

    def drive(state, step):
        return np.clip(-4 * state[0] - state[1] + random.normal(0, noise, 1), -1, 1)

    start = None if noise == 0 else [0.0, 0.0]
    profile = read_info(train(toy_logs(40, 60, drive, start=start), tmp_path, steps=300)).profile
    assert profile.value_weight == pytest.approx(value_weight, abs=0.2)
    assert (profile.caution > 1) == bool(value_weight)


def test_many_signals_with_a_reward_get_deeper_dynamics_that_learn_faster(tmp_path):
    logs, names = toy_logs(), [f"state_{index}" for index in range(12)]
    episodes = [replace(it, states=np.tile(it.states, 6)) for it in logs.episodes]
    path = train(replace(logs, episodes=episodes, state_names=names), tmp_path, steps=5)
    model = load_model(path)
    assert model.info.architecture["dynamics_layers"] == 3
    assert model.learning_rate_of("dynamics.net.0.weight") > model.learning_rate_of("policy.net.0")


def test_a_hidden_velocity_is_read_from_the_window(tmp_path):
    logs = toy_logs(episodes=200)
    positions = [replace(episode, states=episode.states[:, :1]) for episode in logs.episodes]
    model = train(replace(logs, episodes=positions, state_names=["position"]), tmp_path)
    assert abs(final_position(model, "reward", start=1.5, seen=slice(1))) < 0.3


def test_goal_reaches_any_set_point_with_no_reward_in_the_logs(tmp_path):
    model = train(toy_logs(episodes=200, rewards=False), tmp_path)
    for goal in ([1.0, None], [-0.5, None]):
        assert final_position(model, "goal", 0.0, goal=goal) == pytest.approx(goal[0], abs=0.25)


@pytest.mark.parametrize(("kind", "steps"), [("compact", 500), ("gpt", 120)])
def test_likelihood_does_not_stand_still_after_demonstrations_that_pause(kind, steps, tmp_path):
    random = np.random.default_rng(0)

    def wait_then_go(state, step):
        force = -2 * state[0] - state[1] + random.normal(0, 0.1, 1)
        return np.clip(force, -1, 1) * (step >= 20)

    logs = toy_logs(40, 60, wait_then_go, rewards=False, start=[1.5, 0.0])
    model = train(logs, tmp_path, kind=kind, steps=steps)
    assert abs(final_position(model, "likelihood", start=1.5)) < 0.3
