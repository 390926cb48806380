"""Ordinary robots, from a table of logs to a finished task, at the default search."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from drivers import driven, keyboard, smoothed
from restless import HOVER, Balancer, Boat, Drone, Truck, piloted
from walls import box, points_on, scan_of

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
    episodes = [*map(list, episodes)]
    states, actions = (
        [f"{kind}{index}" for index in range(len(values))]
        for kind, values in zip("sa", episodes[0][0], strict=True)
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


def test_a_base_under_pulse_widths_parks_and_rests_at_their_neutral(tmp_path):
    robot = Base()
    logs = [(state, 1500 + 400 * it / robot.top_speeds) for state, it in joystick(robot, 6000, 0)]
    model = trained(tmp_path, robot, [logs], 600)
    assert read_info(model).profile.neutral == [1500, 1500]
    planner, robot = Planner.load(model, SearchSettings(objective="goal")), Base()
    state, _ = robot.reset(seed=0)
    for _ in range(200):
        plan = planner.step(state, goal=[0, 0.5, 1, 0, *[None] * 4])
        state, *_ = robot.step((plan.action - 1500) / 400 * robot.top_speeds)
    assert plan.cost_to_go and plan.reached
    np.testing.assert_allclose(plan.action, 1500, atol=20)


@pytest.fixture(scope="module")
def drone_model(tmp_path_factory):
    logs = piloted(Drone(), 6000, [0.015, 0.006])
    return trained(tmp_path_factory.mktemp("drone"), Drone(), [logs], 600)


def test_a_drones_neutral_thrust_is_that_of_hovering(drone_model):
    assert read_info(drone_model).profile.neutral == [0, pytest.approx(HOVER, abs=0.01)]


def test_a_drone_tracks_a_reference_and_then_hovers_at_its_end(drone_model):
    planner, drone, errors = Planner.load(drone_model), Drone(), []
    phase = np.pi * (1 - np.cos(np.linspace(0, np.pi, 250)))
    rows = np.full((len(phase), 5), np.nan)
    rows[:, :2] = np.c_[np.sin(phase), np.sin(2 * phase) / 2]
    for tick in range(350):
        ahead = rows[min(tick, len(rows) - 1) :]
        drone.step(planner.step(drone.state, goal=ahead if tick < len(rows) else ahead[0]).action)
        errors.append(np.linalg.norm(drone.state[:2] - ahead[0, :2]))
    assert max(errors) < 0.06


def test_a_drone_finds_its_way_out_of_a_dead_end(drone_model):
    planner, drone = Planner.load(drone_model, SearchSettings(footprint=0.2)), Drone()
    walls = points_on([(0.9, -0.7), (1.7, -0.7), (1.7, 0.7), (0.9, 0.7)])
    for _ in range(160):
        drone.step(planner.step(drone.state, goal=[3, 0, None, None, None], obstacles=walls).action)
        assert np.hypot(*(walls - drone.state[:2]).T).min() > 0.2
    assert drone.state[:2] == pytest.approx([3, 0], abs=0.1)


@pytest.fixture(scope="module")
def boat_model(tmp_path_factory):
    logs = piloted(Boat(), 9000, [0.1, 0.1])
    return trained(tmp_path_factory.mktemp("boat"), Boat(), [logs], 1000)


def test_a_boat_turns_a_paths_corner(boat_model):
    planner, boat, path = Planner.load(boat_model), Boat(), points_on([(0, 0), (3, 0), (2, 3)])
    for _ in range(250):
        boat.step(planner.step(boat.state, path=path).action)
        assert np.hypot(*(path - boat.state[:2]).T).min() < 0.2
    assert boat.state[:2] == pytest.approx([2, 3], abs=0.1)


def test_a_boat_that_sees_only_ahead_brakes_and_does_not_reverse(boat_model):
    planner, boat = Planner.load(boat_model, SearchSettings(footprint=0.3)), Boat()
    thrusts = []
    for _ in range(130):
        pose = *boat.state[:2], np.arctan2(*boat.state[[3, 2]])
        scan = scan_of([box(6, -10, 7, 10)], pose, degrees=90, range_max=8)
        boat.step(action := planner.step(boat.state, goal=[5.3, 0, *[None] * 5], scan=scan).action)
        thrusts.append(action[0])
        assert boat.state[4] > -0.02
        assert boat.state[0] < 5.7
    assert min(thrusts) < -0.5
    assert boat.state[[0, 1, 4]] == pytest.approx([5.3, 0, 0], abs=0.15)


def test_a_boat_keeps_to_its_logs_speeds_on_a_long_detour(boat_model):
    planner, boat = Planner.load(boat_model, SearchSettings(footprint=0.3)), Boat()
    walls, info = points_on([(2, -9), (2, 9)]), read_info(boat_model)
    least, greatest, speeds = info.state_min[4], info.state_max[4], []
    for _ in range(120):
        boat.step(planner.step(boat.state, goal=[4, 0, *[None] * 5], obstacles=walls).action)
        speeds.append(boat.state[4])
    assert abs(boat.state[1]) > 4
    assert np.abs(speeds - np.clip(speeds, least, greatest)).max() < 0.15 * (greatest - least)


@pytest.fixture(scope="module")
def truck_model(tmp_path_factory):
    logs = piloted(Truck(), 20000, [0.05, 0.1], 500)
    return trained(tmp_path_factory.mktemp("truck"), Truck(), [logs], 1000)


def test_a_base_that_brakes_for_longer_than_a_plan_stops_before_a_wall(truck_model):
    planner, truck = Planner.load(truck_model, SearchSettings(footprint=0.25)), Truck()
    walls, speeds = points_on(box(-1, -0.7, 5, 0.7)), []
    for _ in range(350):
        truck.step(planner.step(truck.state, goal=[8, 0, *[None] * 4], obstacles=walls).action)
        speeds.append(truck.state[4])
        assert np.hypot(*(walls - truck.state[:2]).T).min() > 0.25
    assert max(speeds) > 1 and truck.state[0] > 4.5


@pytest.mark.parametrize("ahead", [0.6, 0.8, 1.0])
def test_one_that_cannot_stop_in_time_brakes_and_does_not_hurry_through(truck_model, ahead):
    planner, truck = Planner.load(truck_model, SearchSettings(footprint=0.25)), Truck()
    truck.state[4], wall = 1.3, points_on([(ahead, -4), (ahead, 4)])
    while truck.state[0] < ahead - 0.25:
        plan = planner.step(truck.state, goal=[8, 0, *[None] * 4], obstacles=wall)
        truck.step(plan.action)
        assert truck.state[4] > 0
    assert not plan.feasible
    assert 1.3**2 - truck.state[4] ** 2 > 0.9 * 2 * Truck.braking * truck.state[0]


def test_a_balancing_base_reaches_a_goal_that_says_nothing_of_its_tilt(tmp_path):
    model = trained(tmp_path, Balancer(), [piloted(Balancer(), 6000, [0.6])], 600)
    planner, robot = Planner.load(model), Balancer()
    for _ in range(300):
        robot.step(planner.step(robot.state, goal=[1, None, None, None]).action)
        assert abs(robot.state[2]) < 0.5
    assert robot.state[0] == pytest.approx(1, abs=0.1)
