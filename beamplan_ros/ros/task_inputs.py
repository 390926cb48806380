"""Goals, paths, scans, maps and transforms, from their topics to the controller."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

from geometry_msgs.msg import PolygonStamped, PoseStamped
from nav_msgs.msg import OccupancyGrid, Path
from rclpy.node import Node
from rclpy.qos import QoSProfile
from sensor_msgs.msg import JointState, LaserScan, PointCloud2
from std_msgs.msg import Empty, Float64MultiArray
from trajectory_msgs.msg import JointTrajectory, MultiDOFJointTrajectory

from beamplan_ros.control.controller import Controller
from beamplan_ros.control.geometry import Transform
from beamplan_ros.control.paths import read_path
from beamplan_ros.control.references import goal_of_array, goal_of_joints
from beamplan_ros.errors import InputError, as_clause
from beamplan_ros.ros.inputs import Inputs
from beamplan_ros.ros.node_utils import best_effort, latched, message_class, resolved
from beamplan_ros.ros.orders import Orders, OrderTopic

_TRANSFORMS = {"tf": best_effort(100), "tf_static": latched(100)}  # Many publishers share each.
_UPDATES = QoSProfile(depth=100)  # Reliable, since none is sent again.


class TaskInputs:
    def __init__(self, node: Node, inputs: Inputs, controller: Controller) -> None:
        self._node = node
        self._inputs = inputs
        self._controller = controller
        self._hears_transforms = False
        self._scan_topic: str | None = None
        self._unheard_updates: str | None = None
        self.refresh()

        # A mapping may have given one of our names to a topic of another type.
        mapping = controller.configuration.mapping
        mapped = {resolved(node, it.topic): it.type for it in (*mapping.inputs, mapping.command)}
        # DDS allows a topic only one type in a node.
        is_base = bool(controller.configuration.path_columns)
        reference = MultiDOFJointTrajectory if is_base else JointTrajectory
        orders = [
            OrderTopic(Float64MultiArray, "goal", self._refusing(self._on_goal)),
            OrderTopic(PoseStamped, "goal_pose", self._refusing(self._on_pose)),
            OrderTopic(JointState, "goal_joints", self._refusing(self._on_joints)),
            OrderTopic(reference, "reference", self._refusing(self._on_reference)),
            OrderTopic(Path, "path", self._refusing(self._on_path), raw=True),
        ]
        if controller.configuration.parameters.nav2:
            orders = []  # Nav2's navigator takes `goal_pose`, and sends its path to the action.
        orders += [
            OrderTopic(Empty, it, self._on_cancel, cancels=True) for it in ("cancel", "stop")
        ]
        Orders(inputs, [it for it in orders if resolved(node, it.name) not in mapped])
        topics = controller.configuration.parameters.sensor_topics
        scan, grid = (topics.get(it) and resolved(node, topics[it]) for it in ("scan", "map"))
        if scan and mapped.get(scan, "/LaserScan").endswith("/LaserScan"):
            self._scan_topic = scan
            inputs.add(LaserScan, topics["scan"], controller.receive_scan)
        if "cloud" in topics and resolved(node, topics["cloud"]) not in mapped:
            inputs.add(PointCloud2, topics["cloud"], controller.obstacles.cloud.receive)
        if grid and grid not in mapped:
            for qos in (latched(1), QoSProfile(depth=1)):
                inputs.add(
                    OccupancyGrid, topics["map"], lambda it, _: controller.receive_map(it), qos
                )
            self._subscribe_to_updates(f"{grid}_updates")
        if "footprint" in topics:
            inputs.add(PolygonStamped, topics["footprint"], controller.footprint.receive)

    def _subscribe_to_updates(self, topic: str) -> None:
        if not find_spec("map_msgs"):
            self._unheard_updates = topic
            return
        self._inputs.add(
            message_class("map_msgs/msg/OccupancyGridUpdate"),
            topic,
            lambda it, _: self._controller.receive_map_update(it),
            _UPDATES,
        )

    def _subscribe_to_transforms(self) -> None:
        """Hear the global topics, and those in the node's namespace, as Nav2 remaps them."""
        self._hears_transforms = True
        frames = self._controller.frames
        if not find_spec("tf2_msgs"):
            frames.why_unknown = "tf2_msgs is not installed, so /tf cannot give a transform"
            return
        for name, qos in _TRANSFORMS.items():
            topics = {resolved(self._node, f"/{name}"): False, resolved(self._node, name): True}
            for topic, namespaced in topics.items():
                handle = partial(frames.receive, static=name == "tf_static", namespaced=namespaced)
                self._inputs.add(message_class("tf2_msgs/msg/TFMessage"), topic, handle, qos)

    def refresh(self) -> None:
        controller = self._controller
        obstacles = controller.obstacles
        is_base = bool(controller.configuration.path_columns)
        avoids = controller.task.uses("clearance")
        # /tf can be busy, and most arms' planners never need it.
        needs_frames = is_base or avoids or controller.task.uses("project")
        if needs_frames and not self._hears_transforms:
            self._subscribe_to_transforms()
        if self._scan_topic and not obstacles.laser.is_expected:
            obstacles.laser.is_expected = self._node.count_publishers(self._scan_topic) > 0
        if avoids and obstacles.guessed_frame:
            self._inputs.log.warning(
                f"Scans in the frame '{obstacles.guessed_frame[:80]}' are placed by scan_mount, "
                f"since {controller.frames.why_unknown}."
            )
        if avoids and self._unheard_updates and self._node.count_publishers(self._unheard_updates):
            self._inputs.log.warning(
                f"The map's changes on {self._unheard_updates} are not heard. Install map_msgs."
            )
        will_avoid = avoids or controller.configuration.lacks_footprint
        if is_base and obstacles.laser.is_expected and not will_avoid:
            self._inputs.log.warning(
                "Obstacles are not avoided: a laser publishes, and there is no footprint and no "
                "expression that reads `clearance`."
            )

    def _refusing(self, handle: Callable[[Any], None]) -> Callable[[Any], None]:
        def guarded(message: Any) -> None:
            try:
                handle(message)
            except InputError as error:
                self._controller.task.refusal = as_clause(error)
                self._inputs.log.warning(f"Ignoring a message. {error}")

        return guarded

    def _on_cancel(self, _: Empty) -> None:
        self._controller.task.cancel()

    def _on_goal(self, message: Float64MultiArray) -> None:
        size = self._controller.configuration.info.layout.state_dim
        self._controller.task.set_goal(goal_of_array(message.data, size))

    def _on_pose(self, message: PoseStamped) -> None:
        controller = self._controller
        pose = Transform.of(message.pose.position, message.pose.orientation)
        anchor = controller.frames.anchor(message.header.frame_id, "goal")
        goal = anchor._replace(pose=anchor.pose.after(pose))
        controller.task.set_pose(goal, controller.observations.state)

    def _on_joints(self, message: JointState) -> None:
        self._controller.task.set_goal(goal_of_joints(message, self._controller.configuration))

    def _on_reference(self, message: JointTrajectory | MultiDOFJointTrajectory) -> None:
        self._controller.receive_reference(message, self._node.get_clock().now().nanoseconds)

    def _on_path(self, serialized: bytes) -> None:
        task = self._controller.task
        frame, points, end_heading = read_path(serialized, task.dimensions("project"))
        task.set_path(points, frame, end_heading)
