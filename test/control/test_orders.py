"""What a person asks for is done, or is refused with its cause."""

import struct
from dataclasses import replace

import numpy as np
import pytest
from base_rig import BaseRig
from control_rig import FALLBACK, Rig
from geometry_msgs.msg import PoseStamped, Quaternion
from hypothesis import given
from hypothesis import strategies as st
from nav_msgs.msg import Path
from rclpy.serialization import serialize_message
from toys import random_model

from beamplan_ros import Planner, SearchSettings
from beamplan_ros.control.diagnostics import Level, status_of
from beamplan_ros.control.paths import read_path
from beamplan_ros.errors import InputError
from beamplan_ros.ros.demo_tasks import find_config
from beamplan_ros.sim.base import Base

FREE = [None] * 6
SIDE = np.arange(-2, 2, 0.02)
WALL = np.vstack([np.c_[x + 0 * SIDE, SIDE] for x in (2, -2)])
WALL = np.vstack([WALL, WALL[:, ::-1]]) - (1.4, 0)  # A closed room, with one side at x = 0.6.


def drive(planner, ticks, origin=(0, 0), **task):
    """Return the base's positions [ticks, 2] from `origin`, and its commands [ticks, 2]."""
    base, rows = Base(), []
    base.pose[:2] = origin
    state, _ = base.reset(seed=0)
    for _ in range(ticks):
        action = planner.step(state, **task).action
        state = base.step(action)[0]
        rows.append([base.pose[:2] - origin, action])
    return np.array(rows).transpose(1, 0, 2)


def test_by_default_a_base_stands_still_and_follows_the_newest_goal_or_path():
    rig = BaseRig().started().run(1)
    assert not np.any(rig.sent) and status_of(rig.controller).level == Level.OK
    rig.goal(0.4, 0)
    assert rig.run(4).is_at(0.4, 0) and rig.has_reached
    rig.controller.task.set_path(np.array([[0.4, 0], [0.8, 0.2]]))
    assert not rig.has_reached and rig.run(6).is_at(0.8, 0.2)
    rig.controller.reset(rig.now_ns)
    assert rig.run(2).is_at(0.8, 0.2)  # The goal before the path does not return.
    rig.goal(1.2, 0.4, 0.4)
    assert rig.run(6).is_at(1.2, 0.4)
    assert np.abs(np.diff(rig.sent, axis=0))[:, 0].max() < 0.15  # As the logs' joystick.


def test_by_default_python_follows_a_goal_and_a_path():
    planner = Planner.load("turtlebot", SearchSettings(beam_width=64))
    for task in ({"goal": [0.5, 0.2, *FREE]}, {"path": [[0, 0], [0.5, 0.2]]}):
        planner.reset()
        assert drive(planner, 60, **task)[0][-1] == pytest.approx([0.5, 0.2], abs=0.03)
    with pytest.raises(InputError, match="path_x"):
        Planner.load("pendulum", SearchSettings(2, 2)).step([1, 0, 0], path=[[0, 0]])


@pytest.mark.parametrize("task", [{"goal": [1, 0, 0]}, {"path": [[0, 0]]}, {"obstacles": [[0, 0]]}])
def test_python_warns_of_what_the_objective_ignores(task):
    with pytest.warns(RuntimeWarning, match=f"The {next(iter(task))} (is|are) not"):
        Planner.load("pendulum", SearchSettings(2, 2, "reward")).step([1, 0, 0], **task)


def test_a_goal_that_is_ignored_or_refused_shows():
    rig = Rig(objective="likelihood").started()
    rig.controller.task.set_goal([1.0])
    assert "goal is not followed" in status_of(rig.controller).message
    base = BaseRig().started(0, 0).run(0.3)
    assert base.has_reached
    with pytest.raises(InputError, match=r"within 1e\+07"):
        base.goal(2e7, 0)
    base.controller.task.refusal = "too far"
    assert not base.has_reached and "was refused: too far" in base.status


@pytest.mark.parametrize("objective", ["auto", "likelihood", "reward", "goal", "cost"])
def test_cancel_stops_the_robot_until_it_is_activated_again(objective):
    info = replace(random_model(state_dim=1, width=4).info, action_min=[0.25])
    rig = Rig(info=info, objective=objective, cost="state_0", fallback=0.0, autostart=False)
    rig.controller.task.set_goal([0.9])
    rig.started(0.5).run(0.5)
    rig.controller.task.cancel()
    rig.run(0.5, 0.5, 0.5)
    assert rig.values == [0.5, 0.25, 0, 0] and rig.machine.is_active  # Though 0 is out of range.
    assert status_of(rig.controller).level == Level.OK
    rig.controller.deactivate()
    rig.controller.task.set_goal([0.9])
    rig.started(0.5).run(0.5)
    assert rig.values[-1] == 0.5


@pytest.mark.parametrize(
    ("fallback", "replaces_ours", "last"),
    [(FALLBACK, False, [FALLBACK]), (FALLBACK, True, []), ("hold", False, [])],
)
def test_it_yields_to_another_controller_for_good(fallback, replaces_ours, last):
    rig = Rig(fallback=fallback).started()
    rig.run(1.0)
    rig.controller.overhear(np.array([0.0]), replaces_ours=replaces_ours)
    rig.run(*[1.0] * 30)
    assert rig.values == [1, *last] and not (rig.machine.may_autostart or rig.machine.arms_watchdog)
    assert "yielded" in status_of(rig.controller).message


@pytest.mark.parametrize(
    "constraints",
    [
        ["clearance(pos_x, pos_y) > 0.18", "pos_x > 1.5"],
        ["clearance(pos_x, pos_y) > 0.18 and 1e6 * pos_x > 1.5e6"],
        ["clearance(pos_x, pos_y) > 0.18", "speed < sqrt(pos_x - 5)"],
        ["abs(pos_x - 0.6) > 0.18", "pos_x > 1.5", "clearance(pos_x, pos_y) > -1"],
    ],
)
def test_least_violation_keeps_what_holds_now(constraints):
    planner = Planner.from_config(find_config("navigation.yaml"), constraints=constraints)
    positions, _ = drive(planner, 50, goal=[2, 0, *FREE], obstacles=WALL)
    assert 0.3 < positions[:, 0].max() < 0.43


def test_least_violation_does_not_leave_a_margin_through_the_wall():
    planner = Planner.from_config(find_config("navigation.yaml"), action_min=[0.0, -0.2])
    positions, _ = drive(planner, 30, (0.48, 0), goal=[2, 0, *FREE], obstacles=WALL)
    assert positions[:, 0].max() < 0.01


@pytest.mark.parametrize(
    "task",
    [
        lambda x, y: ({"objective": "goal"}, {"goal": [x + 1, y + 0.3, *FREE]}),
        lambda x, y: ({}, {"path": [[x, y], [x + 0.5, y + 0.3], [x + 1, y + 0.3]]}),
        lambda x, y: ({"cost": f"hypot(pos_x - {x + 1}, pos_y - {y + 0.3})"}, {}),
    ],
    ids=["goal", "path", "cost"],
)
def test_utm_coordinates_drive_as_small_ones(task):
    for x, y in ((0, 0), (5e5, 5.4e6)):
        settings, given = task(x, y)
        constraints = ["clearance(pos_x, pos_y) > 0.2", f"pos_y < {y + 0.35}"]
        planner = Planner.load("turtlebot", SearchSettings(64, constraints=constraints, **settings))
        positions, _ = drive(planner, 90, (x, y), obstacles=[[x + 0.5, y + 0.05]], **given)
        assert positions[-1] == pytest.approx([1, 0.3], abs=0.02)
        assert np.hypot(*(positions - (0.5, 0.05)).T).min() > 0.195
        assert positions[:, 1].max() < 0.355


@pytest.mark.parametrize("cost", ["{}", "1e9 * {}", "1e12 + {}", "1e20 * {} ** 2 - 1e20"])
def test_a_large_cost_drives_as_a_small_one(cost):
    settings = SearchSettings(64, cost=cost.format("hypot(pos_x - 0.8, pos_y - 0.3)"))
    positions, commands = drive(Planner.load("turtlebot", settings), 80)
    assert np.abs(positions[-20:] - (0.8, 0.3)).max() < 0.02
    assert np.abs(commands[-20:, 0]).mean() < 0.02


@given(
    st.sampled_from(["", "a", "map", "odom", "/robot_1/odom"]),
    st.lists(st.tuples(st.floats(-1e7, 1e7), st.floats(-1e7, 1e7), st.booleans()), max_size=6),
)
def test_a_path_is_read_as_rclpy_wrote_it(frame, rows):
    path = Path(poses=[PoseStamped() for _ in rows])
    path.header.frame_id = frame
    for pose, (x, y, is_named) in zip(path.poses, rows, strict=True):
        pose.pose.position.x, pose.pose.position.y, pose.header.frame_id = x, y, frame * is_named
    found, points, heading = read_path(serialize_message(path))
    assert heading is None
    assert (found, points.tolist()) == (frame.lstrip("/"), [[x, y] for x, y, _ in rows])


def test_a_path_with_orientations_ends_at_its_last_poses_heading():
    path = Path(poses=[PoseStamped() for _ in range(3)])
    path.poses[0].pose.orientation = Quaternion(z=0.6, w=0.8)
    assert read_path(serialize_message(path))[2] == 0
    path.poses[2].pose.orientation = Quaternion(z=-0.6, w=0.8)
    assert read_path(serialize_message(path))[2] == pytest.approx(-2 * np.arctan(0.75))


def test_a_bad_path_is_refused():
    path = Path(poses=[PoseStamped() for _ in range(3)])
    whole = serialize_message(path)
    path.poses[1].pose.position.y = float("nan")
    not_finite = serialize_message(path)
    path.header.frame_id, path.poses[2].header.frame_id = "map", "odom"
    for serialized, cause in (
        (not_finite, "Point 1 of the path"),
        (serialize_message(path), "names map, odom"),
        (whole[:100], "cut short"),
        (whole[:20] + struct.pack("<I", 100_001), "100,000 poses"),
    ):
        with pytest.raises(InputError, match=cause):
            read_path(serialized)
