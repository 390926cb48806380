"""An arm whose tip is in the state, and whose first joint has no limits and is reported wrapped."""

from itertools import pairwise

import numpy as np
import pytest
import torch

from beamplan_ros import Planner, SearchSettings
from beamplan_ros.data.episodes import Episode, Logs
from beamplan_ros.evaluation.check import check_model
from beamplan_ros.models.checkpoint import load_model
from beamplan_ros.models.info import read_info
from beamplan_ros.training.distributed import Processes
from beamplan_ros.training.loop import Training
from beamplan_ros.training.settings import TrainingSettings
from beamplan_ros.training.steps import find_periods

NAMES = ["pan", "lift", "elbow", "tip_x", "tip_y", "tip_z"]
LOW, HIGH = np.array([-1.2, -1.3, 0.5]), np.array([1.2, -0.3, 1.7])


def wrap(angles):
    return (angles + np.pi) % (2 * np.pi) - np.pi


def state_of(joints):
    pan, lift, elbow = joints
    reach = 0.4 * (np.cos(lift) + np.cos(lift + elbow))
    height = -0.4 * (np.sin(lift) + np.sin(lift + elbow))
    return np.array([wrap(pan), lift, elbow, reach * np.cos(pan), reach * np.sin(pan), height])


def moved(state, command):
    return state_of(state[:3] + 0.6 * wrap(command - state[:3]))


def arm_logs(episodes, seed):
    random, logged = np.random.default_rng(seed), []
    for _ in range(episodes):
        stops = random.uniform(LOW, HIGH, (5, 3))
        stops[:, 0] += random.uniform(-np.pi, np.pi)
        shares = np.r_[[0] * 8, (1 - np.cos(np.linspace(0, np.pi, 50))) / 2][:, None]
        commands = np.vstack([a + shares * (b - a) for a, b in pairwise(stops)])
        states = [state_of(commands[0])]
        for command in commands[:-1]:
            states.append(moved(states[-1], command))
        logged.append(Episode(np.float32(states), np.float32(wrap(commands)), None, terminal=False))
    return Logs(logged, NAMES, ["pan_command", "lift_command", "elbow_command"], 0.05)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path, settings = tmp_path_factory.mktemp("arm") / "arm", TrainingSettings(steps=800, width=32)
    Training(arm_logs(60, seed=0), path, settings, Processes(torch.device("cpu"))).run()
    return path


def drive(planner, joints, ticks, **given):
    """Return the states [ticks, N], the commands [ticks, M] and the last plan."""
    state, states, commands = state_of(joints), [], []
    for _ in range(ticks):
        plan = planner.step(state, **given)
        state = moved(state, plan.action)
        states.append(state)
        commands.append(plan.action)
    return np.array(states), np.array(commands), plan


def test_training_finds_the_tip_and_the_angle_that_wraps(model):
    profile = read_info(model).profile
    assert (profile.sources, profile.dependents) == ([0, 1, 2], [3, 4, 5])
    assert np.flatnonzero(profile.periods).tolist() == [0, 6]


def test_the_tip_comes_to_rest_at_its_goal(model):
    target = state_of([0.9, -0.5, 1.4])[3:]
    planner = Planner.load(model, SearchSettings(64))
    states, commands, _ = drive(planner, [0.2, -1.0, 0.9], 80, goal=[None] * 3 + [*target])
    assert np.linalg.norm(states[-1, 3:] - target) < 0.003
    assert np.ptp(commands[-10:], axis=0).max() < 2e-3


@pytest.mark.parametrize("by_controller", [False, True])
def test_a_goal_beyond_pi_is_reached_the_short_way(model, by_controller, tmp_path):
    planner = Planner.load(model, SearchSettings(64))
    if by_controller:  # Which also limits the commands' rate and range.
        config = tmp_path / "arm.yaml"
        config.write_text(f"/**:\n  ros__parameters:\n    model: {model}\n    fallback: hold\n")
        planner = Planner.from_config(config, beam_width=64)
    states, commands, plan = drive(planner, [2.8, -1, 1], 60, goal=[-2.8, -1, 1, *[None] * 3])
    assert plan.reached
    assert np.abs(states[:, 0]).min() > 2.7
    assert 2.7 < np.abs(commands[:, 0]).min() < np.abs(commands[:, 0]).max() <= np.pi


def test_a_reference_is_followed_without_the_lag_of_a_moving_goal(model):
    joints = np.linspace([2.8, -1.0, 1.0], [3.6, -0.6, 1.3], 41)  # It passes pi.
    rows = np.array([[*state_of(it)[:3], *[np.nan] * 3] for it in joints[1:]])

    def error(ahead):
        planner, state, errors = Planner.load(model, SearchSettings(64)), state_of(joints[0]), []
        for tick, row in enumerate(rows):
            plan = planner.step(state, goal=rows[tick:] if ahead else row)
            state = moved(state, plan.action)
            errors.append(np.linalg.norm(wrap(state - row)[:3]))
        return np.mean(errors)

    assert error(ahead=True) < min(0.01, error(ahead=False) / 2)


def test_check_does_not_count_a_wrap_as_an_error(model):
    found = check_model(load_model(model), arm_logs(12, seed=1), SearchSettings(2), "cpu")
    assert (found.objective, found.verdict.grade) == ("goal", "good")
    assert found.measurements.errors.model[-1, 0] < 0.02
    assert found.one_step[:, 0].max() < 0.002


TURNING = np.linspace(0, 20, 400)


@pytest.mark.parametrize(
    ("values", "period"),
    [
        (wrap(TURNING), 2 * np.pi),
        (np.degrees(TURNING) % 360, 360),
        (TURNING, 0),
        (3.1 * np.sin(TURNING), 0),
        (3.1 * np.sign(np.sin(TURNING)), 0),
        (np.random.default_rng(0).uniform(-np.pi, np.pi, 400), 0),
    ],
    ids=["radians", "degrees", "unwound", "swinging", "switching", "noise"],
)
def test_an_angle_wraps_only_if_it_jumps_by_a_turn(values, period):
    has_next, still = np.arange(400) < 399, np.zeros((400, 1))
    assert find_periods(values[:, None], still, has_next).tolist() == [period, 0]
    # No state value follows this command, so it is no joint's.
    assert not find_periods(still, values[:, None], has_next).any()
