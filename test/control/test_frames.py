"""Transforms, and what is placed by them."""

import math

import numpy as np
import pytest
from base_rig import TICK_NS, BaseRig, grid, transform
from builtin_interfaces.msg import Time
from geometry_msgs.msg import Point, Quaternion

from beamplan_ros.control.frames import Moment
from beamplan_ros.control.geometry import Transform
from beamplan_ros.control.laser import Sweep
from beamplan_ros.errors import InputError

POST = [(0.7, 0.08, 0.15)]


def with_tf(posts=POST, **values):
    """Its laser looks to the left, which only /tf says."""
    rig = BaseRig(posts, **values)
    rig.offset_ns, rig.correction = 0, (0.0, 0.0, 0.0)
    rig.laser = lambda: rig.scan(yaw=math.pi / 2)
    rig.publish(transform("base_link", "laser", yaw=math.pi / 2), static=True)
    rig.each_tick = lambda: rig.publish(
        transform("odom", "base_link", *rig.base.pose, stamp_ns=rig.now_ns + rig.offset_ns),
        transform("map", "odom", *rig.correction, stamp_ns=rig.now_ns),
    )
    return rig


def test_a_chain_is_composed_and_interpolated_at_the_stamp():
    rig = BaseRig()
    rig.publish(transform("base_link", "laser", 1, z=0.5), transform("map", "odom", 5), static=True)
    for stamp, yaw in ((10, math.pi - 0.1), (20, 0.1 - math.pi)):
        rig.publish(transform("/odom", "base_link", stamp, 0, yaw, stamp_ns=stamp * TICK_NS))
    found = rig.controller.frames.lookup("laser", "scan", "map", Moment(15 * TICK_NS, rig.now_ns))
    np.testing.assert_allclose(found.apply(np.array([0.0, 1, 0])), [19, -1, 0.5], atol=1e-9)
    with pytest.raises(InputError, match="in the frame 'dock', and the planner works in 'odom'"):
        rig.controller.frames.lookup("dock", "goal")


def test_the_namespaces_own_transforms_win():
    rig = BaseRig()
    for x, namespaced in ((1, False), (2, True), (3, False)):
        rig.publish(transform("odom", "dock", x), namespaced=namespaced)
    assert rig.controller.frames.lookup("dock", "goal").translation[0] == 2


def test_a_laser_that_hangs_upside_down_is_mirrored():
    placed = Transform.of(Point(x=1.0), Quaternion(x=1.0, w=0.0))
    np.testing.assert_allclose(placed.apply(np.array([[2.0, 3.0]])), [[3, -3]])


@pytest.mark.parametrize("has_odometry", [True, False])
def test_tf_places_the_laser_whatever_scan_mount_says(has_odometry):
    rig = with_tf()
    if not has_odometry:
        rig.each_tick = lambda: None
    assert rig.started(1.4, 0).run(13).is_at(1.4, 0) and rig.gap > 0.06


@pytest.mark.parametrize(
    "pose", [lambda it: it + 0.2, lambda it: it * 0], ids=["drifted", "frozen"]
)
def test_hits_lie_where_the_states_own_pose_puts_them(pose):
    rig = with_tf()
    rig.each_tick = lambda: rig.publish(
        transform("odom", "base_link", *pose(rig.base.pose), stamp_ns=rig.now_ns)
    )
    assert rig.started(1.4, 0).run(13).is_at(1.4, 0) and rig.gap > 0.06


def test_a_scan_with_no_stamp_stays_where_the_robot_then_was():
    rig = BaseRig()
    for x in range(3):
        rig.run(0.1).publish(transform("odom", "base_link", x, stamp_ns=rig.now_ns))
    then = Moment(0, rig.now_ns - TICK_NS)
    assert rig.controller.frames.lookup("base_link", "scan", moment=then).translation[0] == 1


@pytest.mark.parametrize("fault", ["stops", "repeats", "jumps back"])
def test_a_stale_transform_is_a_fault(fault):
    rig = with_tf().started(1.4, 0).run(1)
    last = transform("odom", "base_link", *rig.base.pose, stamp_ns=rig.now_ns)
    if fault == "jumps back":
        rig.offset_ns = -50 * 10**9
    else:
        rig.each_tick = lambda: fault == "repeats" and rig.publish(last)
    assert rig.run(1.5).has_stopped("the transform from 'odom' to 'base_link' is stale")
    assert rig.run(2).gap > 0.06


@pytest.mark.parametrize("stamp", [Time(), Time(sec=-5)], ids=["zero", "negative"])
def test_a_scan_with_no_usable_stamp_is_placed_by_the_newest_transform(stamp):
    rig = with_tf()
    scan = rig.laser()
    scan.header.stamp, rig.laser = stamp, lambda: scan
    assert rig.started(1.4, 0).situation.scene.obstacles[:, 0].min() == pytest.approx(0.55, 0.01)


@pytest.mark.parametrize("by", ["goal", "path"])
def test_a_goal_and_a_path_follow_a_correction_of_the_map(by):
    rig = with_tf([]).run(0.2)
    if by == "goal":
        rig.goal(1, 0, 0.3, frame="map")
    else:
        rig.controller.task.set_path(np.array([[0.0, 0], [1, 0]]), "map")
    rig.started().run(1).correction = (0.3, -0.2, 0.0)
    assert rig.run(9).is_at(0.7, 0.2) and rig.has_reached
    rig.each_tick = lambda: rig.publish(transform("odom", "base_link", *rig.base.pose))
    assert rig.run(1.2).has_stopped("the transform from 'map' to 'odom' is stale")


def test_a_goal_and_a_map_in_the_robots_own_frame_stay_where_they_were():
    rig = with_tf([]).run(0.2)
    rig.controller.receive_map(grid(np.zeros((2, 2)), 1.0, (-1, -1), "base_link"))
    assert rig.started(0.5, 0, frame="base_link").run(5).is_at(0.5, 0)
    assert rig.situation.scene.obstacles[:, 0].max() == pytest.approx(1, abs=0.01)


def test_a_path_frame_that_is_not_the_states_is_a_fault():
    assert "comes in the frame 'odom'" in with_tf(path_frame="map").run(0.3).status


def test_a_tilted_laser_sees_a_box_and_not_the_floor():
    rig = BaseRig()
    scan, pitch = rig.scan(91), math.radians(15)
    ranges = 0.3 / math.sin(pitch) / np.cos(np.radians(np.arange(91) - 45))
    ranges[45] = 0.6
    scan.ranges = ranges.tolist()
    for height, slope, count in ((0.3, pitch, 1), (0.0, 0.0, 91)):
        mount = transform("", "", z=height, pitch=slope).transform
        placed = Sweep(scan).placed(
            Transform.of(mount.translation, mount.rotation), np.zeros(2), 0.0
        )
        assert len(placed.hits) == count


def test_a_hit_that_leaves_the_view_is_kept_until_the_laser_looks_again():
    rig = BaseRig(POST)
    rig.laser = lambda: rig.scan(90)
    surroundings = rig.started().controller.task.surroundings
    rig.base.pose[2], rig.posts = math.pi, []
    rig.run(0.2)
    assert len(surroundings.memory.hits) > 10
    rig.base.pose[2] = 0.0
    rig.run(0.2)
    assert len(surroundings.memory.hits) == 0
