"""A planner in a namespace hears its robot's /tf, with no tf2_ros."""

import json
import math

import pytest
from base_rig import transform
from geometry_msgs.msg import PoseStamped
from rclpy.qos import DurabilityPolicy, QoSProfile
from scenarios.stage import Scenario
from scenarios.tasks import PLACED, hits, pose
from sensor_msgs.msg import LaserScan
from std_msgs.msg import Float64MultiArray, String

from beamplan_ros.ros.local_launch import run_nodes

TFMessage = pytest.importorskip("tf2_msgs.msg", reason="`make test` generates it").TFMessage


def test_scans_and_goals_are_placed_by_the_namespaces_transforms_until_those_cease():
    values = {**PLACED, "objective": "auto", "constraints": ["clearance(state_0, state_1) > 0.01"]}
    values |= {"scan_timeout": 2.0, "transform_timeout": 2.0}
    with (
        Scenario(None, values, False, 0).stage() as (values, robot),
        run_nodes(values, "planner", namespace="/r1"),
    ):
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        mount = transform("base_link", "laser", 0.5, 0, math.pi / 2)
        robot.create_publisher(TFMessage, "/r1/tf_static", latched).publish(
            TFMessage(transforms=[mount])
        )
        ours, others = (robot.create_publisher(TFMessage, it, 10) for it in ("/r1/tf", "/tf"))
        states = robot.create_publisher(Float64MultiArray, "/r1/state", 1)
        scans = robot.create_publisher(LaserScan, "/r1/scan", 1)
        goals = robot.publisher(PoseStamped, "/r1/goal_pose")
        views, drift = robot.listen(String, "/r1/beamplan/view"), [0.25]

        def publish():
            now = robot.get_clock().now()
            scan = LaserScan(ranges=[2.0], angle_increment=1.0, range_max=3.0)
            scan.header.frame_id, scan.header.stamp = "laser", now.to_msg()
            links = [("odom", "base_link", 1.0), *(("map", "odom", it) for it in drift)]
            moving = [transform(*link, stamp_ns=now.nanoseconds) for link in links]
            if drift:
                ours.publish(TFMessage(transforms=moving))
            others.publish(TFMessage(transforms=[transform("odom", "base_link", 1.0)]))
            states.publish(Float64MultiArray(data=[1.0, 0.0, 0.0]))
            scans.publish(scan)

        def shows(goal):
            floor = json.loads(views[-1].data)["floor"] if views else {}
            return (hits(floor.get("obstacles")), floor.get("goal")) == ({(1.5, 2)}, [goal])

        robot.create_timer(0.05, publish)
        robot.await_diagnostics("Active, and stopped")
        robot.until(lambda: goals.publish(pose(1.0, 0.5, "map")) or shows([0.75, 0.5]))
        drift[0] = 0.5
        robot.until(lambda: shows([0.5, 0.5]))
        drift.clear()
        assert robot.await_diagnostics("is stale")["level"] == 2
