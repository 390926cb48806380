"""Goals, paths, scans and maps, from real messages to what the search is told."""

import math

import numpy as np
import pytest
from base_rig import grid
from control_rig import FALLBACK, MS, Rig, configuration
from geometry_msgs.msg import Quaternion
from sensor_msgs.msg import JointState, LaserScan
from toys import random_model

from beamplan_ros.config.parameter_file import read_parameters
from beamplan_ros.control.configuration import Configuration
from beamplan_ros.control.diagnostics import Level, status_of
from beamplan_ros.control.geometry import Transform
from beamplan_ros.control.laser import Sweep
from beamplan_ros.control.occupancy import OccupancyMap
from beamplan_ros.control.references import goal_of_joints, goal_of_pose
from beamplan_ros.errors import InputError
from beamplan_ros.ros.demo_tasks import find_config

BASE = random_model(state_dim=2, width=4).info
CLEAR = {"info": BASE, "constraints": ["clearance(state_0, state_1) > 0.2"], "autostart": False}
ORIGIN = [0.0, 0.0]


def shipped(name):
    return Configuration.from_values(read_parameters(find_config(name)))


def scan(*ranges):
    message = LaserScan(ranges=ranges, angle_increment=math.pi / 2, range_min=0.125, range_max=3.0)
    message.header.frame_id = "odom"
    return message


def hits(*ranges):
    return Sweep(scan(*ranges)).placed(Transform.planar(), np.zeros(2), 0.0).hits[:, :2]


def test_a_scan_is_read_as_rep_117_says():
    points = hits(1.0, -math.inf, math.inf, math.nan, 0.0, 2.0, 9.0)
    np.testing.assert_allclose(points, [[1, 0], [0, 0.125], [0, 2]], atol=1e-6)
    assert len(hits(math.inf)) == 0
    with pytest.raises(InputError, match="no valid range"):
        hits(math.nan)


@pytest.mark.parametrize("unknown", ["occupied", "free"])
@pytest.mark.parametrize("resolution", [0.01, 0.05, 1.0])
def test_the_clearance_on_a_map_is_that_of_its_squares(unknown, resolution):
    random = np.random.default_rng(0)
    cells = random.choice([0, 50, 100, -1], (60, 90), p=[0.5, 0.4, 0.05, 0.05])
    occupancy, unknown_is_free = OccupancyMap(grid(cells, resolution)), unknown == "free"
    framed = np.pad(cells, 1, constant_values=-1)
    blocked = (framed == 100) | ((framed < 0) & (not unknown_is_free))
    centres = (np.argwhere(blocked.T) - 0.5) * resolution
    for position in random.uniform(0, (90 * resolution, 60 * resolution), (20, 2)):
        exact = np.hypot(*(np.abs(centres - position) - resolution / 2).clip(0).T).min()
        assert occupancy.is_free(position, unknown_is_free) == (exact > 0)
        points, radius = occupancy.outline(position, unknown_is_free)
        found = np.hypot(*(points - position).T).min()
        assert not 0 < exact < radius or exact - 1e-6 <= found <= math.hypot(exact, 0.0126)


def test_a_maps_cells_are_placed_by_its_origin():
    rig, message = Rig(map_unknown="free", **CLEAR), grid([[0, 100]], origin=(10, 0))
    message.info.origin.orientation = Quaternion(z=0.5**0.5, w=0.5**0.5)
    rig.controller.receive_map(message)
    points = rig.started(ORIGIN).situations[-1].scene.obstacles
    np.testing.assert_allclose([points.min(axis=0), points.max(axis=0)], [[9.5, 0.5], [10, 1]])


def test_a_bad_map_is_refused():
    huge = grid([[0]])
    huge.info.width = huge.info.height = 2001
    for message, cause in ((huge, "4,000,000 cells"), (grid([[0]], 0.0), "resolution")):
        with pytest.raises(InputError, match=cause):
            OccupancyMap(message)


def test_a_pose_sets_the_position_and_perhaps_the_heading():
    pose = Transform.planar(1, 2, math.pi / 2)
    assert goal_of_pose(pose, shipped("turtlebot3.yaml"), None) == [1, 2, *[None] * 6]
    with_heading = goal_of_pose(pose, shipped("navigation.yaml"), None)
    assert with_heading[:4] == pytest.approx([1, 2, 0, 1]) and with_heading[4:] == [None] * 4
    with pytest.raises(InputError, match="set path_x"):
        goal_of_pose(pose, configuration(), None)


def test_joints_are_matched_by_name():
    arm = shipped("arm.yaml")
    message = JointState(
        name=["elbow_joint", "other", "shoulder_pan_joint"], position=[1.0, 2.0, 3.0]
    )
    assert goal_of_joints(message, arm) == [3, None, 1, None, None, None]
    with pytest.raises(InputError, match=r"names other.*elbow_joint"):
        goal_of_joints(JointState(name=["other"], position=[1.0]), arm)


def test_clearance_needs_a_scan_and_a_stale_one_is_a_fault():
    rig = Rig(scan_timeout=0.3, **CLEAR)
    rig.run(ORIGIN)
    assert "needs a scan or a map" in rig.controller.activation_blocker()
    rig.controller.receive_scan(scan(1.0, *[math.inf] * 3), rig.now_ms * MS)
    rig.started(ORIGIN).run(*[ORIGIN] * 5)
    assert rig.situations[-1].scene.obstacles.tolist() == [[1, 0]] and rig.machine.is_active
    rig.run(*[ORIGIN] * 2)
    assert "scan is stale" in rig.machine.fault and rig.values[-1] == FALLBACK


def test_a_map_never_times_out():
    rig = Rig(scan_timeout=0.1, **CLEAR)
    rig.controller.receive_map(grid([[0, 0]], origin=(-0.5, -0.25)))
    rig.started(ORIGIN).run(*[ORIGIN] * 30)
    assert (
        rig.situations[-1].scene.obstacles.max(axis=0).tolist() == [0.5, 0.25]
        and rig.machine.is_active
    )


@pytest.mark.parametrize(("choice", "sent"), [("fallback", FALLBACK), ("least_violation", 0.5)])
def test_with_no_feasible_plan_it_warns_and_stays_active(choice, sent):
    rig = Rig(info=BASE, constraints=["state_0 < 0"], on_infeasible=choice, autostart=False)
    rig.started(ORIGIN).feasible = False
    rig.run([0.5, 0.0])
    level, message = status_of(rig.controller)
    assert (rig.values, level) == ([sent], Level.WARN) and "no plan meets" in message
    rig.feasible = True
    rig.run([-0.5, 0.0])
    assert rig.values[-1] == -0.5


def test_a_cancelled_goal_stops_the_robot_and_is_no_fault():
    rig = Rig(objective="goal", autostart=False, fallback=0.0)
    rig.controller.task.set_goal([9.0])
    rig.started().run(3.0)
    rig.controller.task.cancel()
    rig.run(3.0, 3.0)
    assert rig.values == [3, 0, 0] and rig.machine.is_active
    assert status_of(rig.controller).level == Level.OK


@pytest.mark.parametrize(
    ("step", "goal", "stuck"), [(0, 900, True), (20, 900, False), (0, 0, False)]
)
def test_it_is_stuck_if_it_neither_nears_the_goal_nor_is_there(step, goal, stuck):
    rig = Rig(objective="goal", progress_timeout=0.5)
    rig.controller.task.set_goal([float(goal)])
    rig.started().run(*np.arange(20.0) * step)
    assert (
        rig.controller.task.is_stuck
        == stuck
        == ("no progress" in status_of(rig.controller).message)
    )
