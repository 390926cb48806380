"""Ordinary robots, from a table of logs to a finished task, at the default search."""

import numpy as np
import pytest

from beamplan_ros import Planner, SearchSettings
from beamplan_ros.cli.main import main
from beamplan_ros.learning.evaluation.closed_loop import run_episode
from beamplan_ros.learning.simulators.arm import Arm, demonstration
from beamplan_ros.learning.simulators.base import Base, Turtlebot, joystick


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


@pytest.mark.parametrize("start", [(0, 0, 0), (300, -200, 2)], ids=["here", "far from the logs"])
def test_a_base_drives_to_a_goal_beyond_its_horizon_and_rests_there(base_model, start):
    planner, robot = Planner.load(base_model, SearchSettings(objective="goal")), Turtlebot()
    robot.pose[:] = start
    (state, _), reward, over = robot.reset(seed=0), 0, False
    while not over:
        plan = planner.step(state, goal=[*robot.goal, *[None] * 6])
        state, reward, *ends, _ = robot.step(plan.action)
        over = any(ends)
    assert reward == 1
    assert plan.reached


def test_an_arm_repeats_a_pick_and_place_through_its_pauses(tmp_path):
    model = trained(tmp_path, Arm(), (demonstration(Arm(), seed) for seed in range(30)), 1500)
    assert run_episode(Planner.load(model), Arm(), seed=100).total_reward == 1
