"""An arm's planner hears a reference, a cloud, and a path in three dimensions."""

from clouds import cloud
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Path
from scenarios.stage import Scenario
from sensor_msgs.msg import JointState, PointCloud2
from std_msgs.msg import Bool
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from beamplan_ros.ros.local_launch import run_nodes

NAMES = ["state_0", "state_1", "state_2"]
POINT = f"({', '.join(NAMES)})"
VALUES = {
    "objective": "auto",
    "cost": f"path_remaining{POINT} + 10 * path_distance{POINT}",
    "constraints": [f"clearance{POINT} > 0.01"],
    "scan_timeout": 5.0,
    "inputs.joints.topic": "joint_states",
    "inputs.joints.type": "sensor_msgs/msg/JointState",
    **{f"inputs.joints.signals.{name}": f"position[{name}]" for name in NAMES},
    "state": NAMES,
}
HERE = [0.1, 0.2, 0.3]


def test_it_reaches_the_end_of_a_reference_on_time_and_of_a_path_by_its_height():
    with Scenario(None, VALUES, False, 0).stage() as (values, robot), run_nodes(values, "planner"):
        joints = robot.create_publisher(JointState, "joint_states", 1)
        robot.create_timer(0.05, lambda: joints.publish(JointState(name=NAMES, position=HERE)))
        robot.await_diagnostics("no usable cloud has come")
        clouds = robot.publisher(PointCloud2, "cloud")
        robot.create_timer(0.2, lambda: clouds.publish(cloud([[50, 50, 50]])))
        reached = robot.listen(Bool, "beamplan/reached")
        references = robot.publisher(JointTrajectory, "reference")

        point = JointTrajectoryPoint(positions=HERE)
        point.time_from_start.sec = 2
        message = JointTrajectory(joint_names=NAMES, points=[point])
        message.header.stamp.sec = 1
        references.publish(message)
        robot.await_diagnostics("reference: it is stale")
        message.header.stamp = (sent := robot.get_clock().now()).to_msg()
        references.publish(message)
        robot.until(lambda: reached and reached[-1].data)
        assert (robot.get_clock().now() - sent).nanoseconds > 1.8e9

        paths, pose = robot.publisher(Path, "path"), PoseStamped()
        at = pose.pose.position
        for height, is_there in ((0.9, False), (HERE[2], True)):
            at.x, at.y, at.z = *HERE[:2], height
            paths.publish(Path(poses=[pose]))
            robot.until(lambda: [it.data for it in reached[-10:]] == [is_there] * 10)  # noqa: B023
