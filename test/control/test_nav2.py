"""FollowPath goals, costmaps, the published footprint and speed limits, with no ROS running."""

import cmath
import math
from types import SimpleNamespace

import numpy as np
import pytest
from base_rig import TICK_NS, BaseRig, grid, transform
from geometry_msgs.msg import Point, Point32, PolygonStamped, Pose, PoseStamped, Quaternion
from nav_msgs.msg import Path
from rclpy.serialization import serialize_message
from rclpy.time import Time
from std_msgs.msg import Header

from beamplan_ros import Planner
from beamplan_ros.config.parameter_file import read_parameters
from beamplan_ros.control.configuration import Configuration
from beamplan_ros.control.diagnostics import Level, status_between_goals
from beamplan_ros.control.frames import Frames
from beamplan_ros.control.limits import SpeedLimit
from beamplan_ros.control.obstacles import Obstacles
from beamplan_ros.control.path_goals import CANCELLED, SUCCEEDED, PathGoal, PathGoals
from beamplan_ros.control.published_footprint import PublishedFootprint
from beamplan_ros.errors import InputError
from beamplan_ros.ros.demo_tasks import find_config

SHIPPED = read_parameters(find_config("nav2.yaml"))
RECTANGLE = np.array([0.3 + 0.2j, -0.1 + 0.2j, -0.1 - 0.2j, 0.3 - 0.2j])


class Nav2Rig(BaseRig):
    """It has an empty rolling costmap of Nav2's stock size, and no laser."""

    def __init__(self, **values):
        super().__init__(**{"nav2": True, "footprint": 0.105, "constraints": [""], **values})
        self.goals = PathGoals(self.controller, lambda: self.now_ns)
        self.outcomes = []
        self.cells = np.zeros((60, 60))
        self.laser = None
        self.has_localisation = True
        self.run(0.2)

    def each_tick(self):
        self.goals.update()
        if self.has_localisation:
            self.publish(transform("map", "odom", stamp_ns=self.now_ns))
        if self.cells is not None:
            self.controller.receive_map(grid(self.cells, 0.05, self.position - 1.5, "odom"))

    def send(self, *corners, heading=0.0):
        path = Path(header=Header(frame_id="map"))
        for x, y in np.vstack([self.position, *corners]).tolist():
            path.poses.append(PoseStamped(pose=Pose(position=Point(x=x, y=y))))
        path.poses[-1].pose.orientation = Quaternion(
            z=math.sin(heading / 2), w=math.cos(heading / 2)
        )
        self.goals.begin(PathGoal(serialize_message(path), lambda *_: None, self.outcomes.append))
        return self

    def outcome(self, seconds):
        for _ in range(round(10 * seconds)):
            if self.goals.goal:
                self.run(0.1)
        assert self.goals.goal is None and not self.machine.is_active and not self.sent[-1].any()
        return self.outcomes[-1]


@pytest.fixture(scope="module")
def shared():
    return Nav2Rig(scan_topic="")


@pytest.fixture
def rig(shared):
    """One search serves many tests, as one node serves many goals."""
    shared.cells = np.zeros((60, 60))
    shared.odometry = shared.messages
    shared.has_localisation = True
    shared.controller._searcher.problem = None
    shared.controller.speed_limit = None
    shared.base.pose[:] = 0
    shared.run(1.1).controller.reset(shared.now_ns)
    return shared.run(0.2)


def test_a_loop_is_driven_before_it_succeeds(rig):
    began_ns = rig.now_ns
    assert rig.send((0.7, 0), (0.7, 0.7), (0, 0.7), (0, 0.05)).outcome(40) == SUCCEEDED
    assert rig.now_ns - began_ns > 100 * TICK_NS
    assert status_between_goals(rig.controller, rig.goals).level == Level.OK


def test_a_goal_under_the_robot_succeeds_once_it_has_turned(rig):
    assert rig.send(heading=2.0).outcome(10) == SUCCEEDED
    assert rig.base.pose[2] == pytest.approx(2.0, abs=0.26)


def hold_with_exact_odometry(rig):
    held = rig.observation * [1, 1, 1, 1, 0, 0, 0, 0]
    rig.odometry = lambda: rig.sensors.messages(held, rig.stamp)


@pytest.mark.parametrize(
    ("change", "code", "cause"),
    [
        (lambda rig: setattr(rig, "has_localisation", False), 102, "'map' to 'odom' is stale"),
        (lambda rig: setattr(rig, "odometry", lambda: [None, None]), 102, "state is stale"),
        (hold_with_exact_odometry, 105, "has not changed at all"),
        (lambda rig: setattr(rig.controller._searcher, "problem", "it died"), 100, "it died"),
        (lambda rig: setattr(rig, "cells", None), 107, "the map is stale"),
        (lambda rig: rig.cells.fill(100), 106, "on a cell that is occupied"),
        (lambda rig: rig.controller.task.cancel(), 101, "`cancel`"),
        (lambda rig: rig.controller.overhear(np.zeros(2)), 101, "taken over"),
        (lambda rig: rig.send((math.nan, 0)), 103, "Point 1"),
        (lambda rig: rig.send((1, 0), heading=math.nan), 103, "orientation"),
    ],
)
def test_a_goal_ends_with_the_code_of_its_cause(rig, change, code, cause):
    assert rig.send((3, 0)).run(1).sent[-1][0] > 0.1
    change(rig)
    outcome = rig.outcome(3)
    assert outcome.code == code and cause.lower() in outcome.reason.lower()
    assert outcome.reason in status_between_goals(rig.controller, rig.goals).message


def test_a_goal_does_not_take_the_robot_from_teleoperation(rig):
    rig.controller.overhear(np.zeros(2))
    count = len(rig.send((3, 0)).sent)
    for _ in range(25):
        rig.run(0.1).controller.overhear(np.zeros(2))
    assert len(rig.sent) == count and rig.outcome(0).code == 101


def test_long_and_short_paths_in_turn_do_not_hide_that_a_held_base_makes_no_progress(rig):
    for tick in range(120):
        if tick % 10 == 0:
            rig.send((1.5, tick % 20 / 5), (3, 0))
        rig.base.pose[:] = 0
        if rig.run(0.1).goals.failure:
            break
    assert rig.outcome(0).code == 105


def test_a_speed_limit_holds_and_is_no_lack_of_progress(rig):
    rig.controller.speed_limit = SpeedLimit(10, is_percentage=True)
    start = len(rig.sent)
    for _ in range(13):
        assert rig.send((3, 3)).run(1).goals.goal, rig.goals.failure
    limit = 0.1 * rig.configuration.limits.box.high[0]
    for commands in (rig.sent[start:], rig.controller._searcher.plan.commands):
        assert np.max(commands, axis=0)[0] == pytest.approx(limit)
    assert math.hypot(*rig.position) > 10 * limit
    rig.goals.end(CANCELLED)


@pytest.mark.parametrize(("speed", "share"), [(0.11, 0.5), (5.0, 1.0)])
def test_a_limit_in_metres_a_second_never_raises_the_range(speed, share):
    bounds = Configuration.from_values(SHIPPED).action_bounds(SpeedLimit(speed, False))
    assert bounds == pytest.approx(
        [share, 1] * np.array([SHIPPED["action_min"], SHIPPED["action_max"]])
    )


def test_no_goal_starts_without_a_footprint():
    rig = Nav2Rig(footprint=0.0, scan_topic="")
    outcome = rig.send((1, 0)).outcome(3)
    assert outcome == (107, "no footprint has come on local_costmap/published_footprint")
    assert len(rig.sent) == 1


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"path_heading": ""}, "path_heading"),
        ({"path_heading": "", "footprint": 0.2}, "path_heading"),
        ({"objective": "goal"}, "follows a path"),
        ({"fallback": "hold"}, "fallback: 0.0"),
        ({"command.signals.forward": "angular.x"}, "linear.x"),
    ],
)
def test_a_file_that_cannot_serve_nav2_is_refused(values, cause):
    with pytest.raises(InputError, match=cause):
        Configuration.from_values(SHIPPED | values)


def test_the_file_also_plans_with_no_nav2_and_no_ros():
    planner = Planner.from_config(find_config("nav2.yaml"), beam_width=16)
    assert planner.step([0, 0, 1, 0, 0, 0, 0, 0], path=[[0, 0], [1, 0]]).commands[:, 0].max() > 0.1


def obstacles_of(**values):
    return Obstacles(Configuration.from_values(SHIPPED | values), Frames(lambda: 0))


def blocked(obstacles):
    """Of a map of one row of four cells, each a metre wide."""
    return [not obstacles.map.is_free(np.array([x + 0.5, 0.5]), False) for x in range(4)]


@pytest.mark.parametrize(
    ("values", "walls"),
    [
        ({}, 1),
        ({"nav2": False, "map_topic": "global_costmap/costmap"}, 1),
        ({"map_topic": "grid", "map_kind": "costmap"}, 1),
        ({"map_topic": "map"}, 3),
    ],
)
def test_a_costmaps_inflation_is_no_wall(values, walls):
    obstacles = obstacles_of(**values)
    obstacles.receive_map(grid([[100, 99, 65, 64]], 1.0), 0)
    assert blocked(obstacles) == [True] * walls + [False] * (4 - walls)


def test_an_update_changes_its_cells_unless_it_is_older_than_the_map_or_does_not_fit():
    def update(seconds, x, data):
        header = SimpleNamespace(stamp=Time(seconds=seconds).to_msg())
        patch = SimpleNamespace(header=header, x=x, y=0, width=len(data), height=1, data=data)
        obstacles.receive_map_update(patch, 0)

    obstacles = obstacles_of()
    update(1, 0, [100])  # Before any map.
    whole = grid([[0, 0, 0, 100]], 1.0)
    whole.header.stamp.sec = 5
    obstacles.receive_map(whole, 0)
    before, _ = obstacles.map.outline(np.full(2, 0.5), True)
    update(4, 0, [100])
    update(6, 2, [100, 0])
    obstacles.receive_map(whole, 0)  # Its second copy.
    for x in (-4, 3):
        with pytest.raises(InputError, match="does not fit"):
            update(7, x, [100, 100])
    assert blocked(obstacles) == [False, False, True, False]
    assert obstacles.map.outline(np.full(2, 0.5), True)[0] == pytest.approx(before - [1, 0])


def test_a_footprint_is_read_in_the_robots_frame_and_changes_only_with_the_robots_shape():
    def publish(corners, *, speed=1.0, lag=0.0):
        for _ in range(3):
            clock.ns += TICK_NS
            clock.place += speed * (0.1 + 0.05j)
            link = transform("odom", "base_link", clock.place.real, clock.place.imag, 1.0, z=0.3)
            link.header.stamp = Time(nanoseconds=clock.ns).to_msg()
            message = PolygonStamped(header=link.header)
            placed = clock.place + lag + corners * cmath.rect(1, 1.0)
            message.polygon.points = [Point32(x=it.real, y=it.imag) for it in placed]
            footprint.receive(message, clock.ns)  # Before its transform.
            links = SimpleNamespace(transforms=[link])
            frames.receive(links, clock.ns, static=False, namespaced=False)
        return footprint.outline

    clock = SimpleNamespace(ns=0, place=0j)
    frames = Frames(lambda: clock.ns)
    frames.timeout_ns = 10 * TICK_NS
    footprint = PublishedFootprint(frames)
    rectangle = tuple((it.real, it.imag) for it in RECTANGLE)
    assert publish(RECTANGLE) == publish(RECTANGLE, lag=0.03) == rectangle
    assert publish(RECTANGLE + 0.1, speed=0)[0] == (0.4, 0.2)
    assert publish(0.22 * np.exp(1j * np.arange(16) * math.tau / 16)) == 0.22
    for wrong, cause in ((RECTANGLE[:2], "not 2"), (RECTANGLE[[0, 2, 1, 3]], "in order")):
        assert publish(wrong) == 0.22 and cause in footprint.refusal
