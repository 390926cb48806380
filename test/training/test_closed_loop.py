"""Ordinary robots, from a table of logs to a finished task, at the default search."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from drivers import driven, keyboard, smoothed

from beamplan_ros import Planner, SearchSettings
from beamplan_ros.cli.main import main
from beamplan_ros.control.run_recorder import RunRecorder, RunRow
from beamplan_ros.evaluation.closed_loop import run_episode
from beamplan_ros.models.adaptation import CHANGED_ROBOT, adaptation_of
from beamplan_ros.models.checkpoint import load_model
from beamplan_ros.models.info import read_info
from beamplan_ros.sim.arm import Arm, demonstration
from beamplan_ros.sim.base import Base, Turtlebot, joystick
from beamplan_ros.tokens import Transition


def trained(folder, robot, episodes, steps):
    states, actions = (
        [f"{kind}{index}" for index in range(space.shape[0])]
        for kind, space in (("s", robot.observation_space), ("a", robot.action_space))
    )
    rows = [[i * robot.dt, *s, *a] for it in episodes for i, (s, a) in enumerate(it)]
    table, model = str(folder / "log.csv"), str(folder / "robot.safetensors")
    np.savetxt(table, rows, "%.6f", ",", header=",".join(["time", *states, *actions]), comments="")
    columns = ["--state", ",".join(states), "--action", ",".join(actions)]
    assert main(["train", table, *columns, "--out", model, "--width=48", f"--steps={steps}"]) == 0
    return model


@pytest.fixture(scope="module")
def base_model(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("base"), Base(), [joystick(Base(), 6000, 0)], 600)


def rests_at_its_goal(model, start=(0, 0, 0), seed=0):
    planner, robot = Planner.load(model, SearchSettings(objective="goal")), Turtlebot()
    robot.pose[:] = start
    (state, _), over = robot.reset(seed=seed), False
    goal = [*robot.goal, *[None] * 6]
    while not over:
        state, reward, *ends, _ = robot.step(planner.step(state, goal=goal).action)
        over = any(ends)
    return reward == 1 and planner.step(state, goal=goal).reached


@pytest.mark.parametrize("start", [(0, 0, 0), (300, -200, 2)], ids=["here", "far from the logs"])
def test_a_base_drives_to_a_goal_beyond_its_horizon_and_rests_there(base_model, start):
    assert rests_at_its_goal(base_model, start)


@pytest.mark.parametrize("driver", [keyboard, smoothed])
def test_so_does_one_whose_logged_commands_changed_in_small_steps(driver, tmp_path):
    assert rests_at_its_goal(trained(tmp_path, Base(), [driven(driver, 6000, 0)], 400))


def test_a_base_parks_at_a_goal_just_beside_it_and_then_keeps_still(base_model):
    planner, robot = Planner.load(base_model, SearchSettings(objective="goal")), Base()
    (state, _), commands = robot.reset(seed=0), []
    for _ in range(120):
        commands.append(planner.step(state, goal=[0, 0.04, *[None] * 6]).action)
        state, *_ = robot.step(commands[-1])
    assert np.hypot(*(robot.pose[:2] - [0, 0.04])) < 0.015
    assert (np.abs(commands[-20:]).mean(axis=0) < 0.05 * robot.top_speeds).all()


def test_a_base_whose_lag_has_doubled_is_learned_again_from_its_runs(base_model, tmp_path):
    info, slower = read_info(base_model), Base(lag=2 * Base().lag)
    recorder = RunRecorder(tmp_path / "runs", info, slower.dt)
    rows = [RunRow(*it, None, planned=True) for it in joystick(slower, 1500, seed=1)]
    for row in rows:
        recorder.add(row)
    recorder.close()
    logs = [str(Path(base_model).with_name("log.csv")), str(recorder.path)]
    columns = ["--state", ",".join(info.state_names), "--action", ",".join(info.action_names)]
    out = str(tmp_path / "again")
    assert main(["train", *logs, *columns, "--from", base_model, "--out", out, "--steps=200"]) == 0

    def error_ratio(model):
        adaptation = adaptation_of(load_model(model))
        for (state, command), (after, _) in pairwise(joystick(slower, 300, seed=2)):
            adaptation.learn(Transition(state, command, None), after)
        return adaptation.error_ratios().trained

    assert error_ratio(base_model) > CHANGED_ROBOT > error_ratio(out)
    errors = [read_info(it).profile.typical_errors for it in (base_model, out)]
    assert (np.divide(*errors[::-1]) < CHANGED_ROBOT).all()


def test_an_arm_repeats_a_pick_and_place_through_its_pauses(tmp_path):
    model = trained(tmp_path, Arm(), (demonstration(Arm(), seed) for seed in range(30)), 1500)
    assert run_episode(Planner.load(model), Arm(), seed=100).total_reward == 1
