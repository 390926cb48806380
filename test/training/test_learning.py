"""Briefly trained models control a cart."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from toys import move, random_model, toy_logs

from beamplan_ros import Planner, SearchSettings
from beamplan_ros.cli.main import main
from beamplan_ros.models.checkpoint import load_model
from beamplan_ros.models.compact_networks import Batch
from beamplan_ros.models.info import read_info
from beamplan_ros.sim.base import Base, joystick
from beamplan_ros.training.distributed import Processes
from beamplan_ros.training.loop import Training
from beamplan_ros.training.measurement import choose_caution
from beamplan_ros.training.settings import TrainingSettings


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
    assert profile.value_weight == pytest.approx(value_weight, abs=0.3)
    assert profile.caution > 0


@pytest.mark.parametrize(
    ("td_std", "changes", "own_ticks", "value_weight"),
    [
        (5, {}, 0, 1),
        (0.01, {}, 0, 0),
        (0.01, {}, 4000, 1),
        (20, {}, 0, 0),
        (20, {}, 4000, 0),
        (20, {"has_ends": True}, 0, 1),
    ],
)
def test_the_reward_to_go_fades_if_untried_or_noisy_unless_the_robot_can_fall(
    td_std, changes, own_ticks, value_weight
):
    model = random_model(width=12).requires_grad_(False)  # Its rewards have a spread of 1.
    model.update_profile(**{"has_ends": False, "td_std": td_std, **changes})
    model.info.training["steps_of_own_runs"] = own_ticks
    windows = torch.randn(200, model.window.size, generator=torch.Generator().manual_seed(0))
    policy, weights = model.policy, torch.ones(200, model.layout.size)
    moves, _ = policy.normal(policy.hidden(windows))
    choose_caution(model, Batch(windows, *[None] * 3, moves, None, None, weights, None))
    assert model.profile.value_weight == value_weight
    # Without the reward-to-go, a caution of a TD error's size would leave the rewards no say.
    assert model.profile.caution * td_std == pytest.approx(1.5 * td_std if value_weight else 0.6)
    assert model.profile.action_weight == pytest.approx(1 if value_weight else 1 / 3)


def test_the_policys_mean_is_fitted_where_its_spread_is_wide_too():
    """A plain normal loss would pull 1 / spread² as hard there; this one pulls 1 / spread."""
    model, zero = random_model(width=12), torch.zeros(5, 1)
    normal = torch.cat([zero, torch.linspace(-2, 0, 5)[:, None]], dim=1).requires_grad_()
    model.policy.normal_head.register_forward_hook(lambda *_: normal)  # Means and log-spreads.
    windows, tokens = torch.zeros(5, model.window.size), torch.zeros(5, model.layout.size).long()
    batch = Batch(windows, zero, zero, zero, zero + 5, zero, tokens, zero, zero)
    model(batch, tokens[None])[1].sum().backward()
    pulls = (normal.grad[:, 0] * normal[:, 1].exp()).tolist()
    assert pulls[0] < 0
    assert pulls == pytest.approx([pulls[0]] * 5, rel=1e-4)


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


def test_logs_in_utm_coordinates_teach_what_local_ones_do(tmp_path):
    rows = np.array([[*state, *command] for state, command in joystick(Base(), 2000, seed=0)])
    names = ["x", "y", "c", "s", "speed", "turn_rate", "left", "right"]
    plans, steps = [], []
    for origin in (np.zeros(8), np.array([5e5, 5.4e6, *[0] * 6])):
        log, model = (tmp_path / f"{origin[0]:.0f}.{it}" for it in ("csv", "safetensors"))
        table = np.c_[np.arange(len(rows)) / 10, rows[:, :8] + origin, rows[:, 8:]]
        np.savetxt(
            log, table, "%.5f", ",", header=",".join(["time", *names, "u", "w"]), comments=""
        )
        signals = ["--state", ",".join(names), "--action", "u,w"]
        assert not main(["train", str(log), *signals, "--steps", "60", "--out", str(model)])
        planner = Planner.load(model, SearchSettings(1, 2, "cost", cost="0"))
        plans.append(planner.step(rows[rows[:, 4].argmax(), :8] + origin).states - origin)
        steps.append(read_info(model).profile.typical_step[:2])
    np.testing.assert_allclose(steps, 0.01, rtol=0.3)
    np.testing.assert_allclose(plans[0][:, :2], plans[1][:, :2], atol=1e-3)
