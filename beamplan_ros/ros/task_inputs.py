"""Goals, paths, scans and maps, from their topics to the controller's task."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import OccupancyGrid, Path
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import JointState, LaserScan
from std_msgs.msg import Empty, Float64MultiArray

from beamplan_ros.control import geometry, goals
from beamplan_ros.control.controller import Controller
from beamplan_ros.control.geometry import Transform
from beamplan_ros.control.parameters.nodes import AUTO
from beamplan_ros.errors import InputError
from beamplan_ros.ros.frames import Frames
from beamplan_ros.ros.inputs import NEWEST, Inputs
from beamplan_ros.ros.node_utils import resolved
from beamplan_ros.search.costs.scene import checked_points

_RELIABLE = QoSProfile(depth=1)
_LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


def sensor_topics(parameters: Any) -> dict[str, str]:
    chosen = {"scan": parameters.scan_topic, "map": parameters.map_topic}
    return {name: name if topic == AUTO else topic for name, topic in chosen.items() if topic}


class TaskInputs:
    def __init__(self, node: Node, inputs: Inputs, controller: Controller) -> None:
        self._controller, self._task, self._log = controller, controller.task, inputs.log
        configuration = controller.configuration
        self._frames = Frames(node, configuration.parameters.path_frame)
        self._grid: OccupancyGrid | None = None
        # A scan that the robot's pose has placed, its receipt, and how far in time that pose was.
        self._scan_by_pose: tuple[LaserScan, int, int] | None = None
        if configuration.path_columns:
            self._frames.listen()

        mapping = configuration.mapping
        taken = {resolved(node, it.topic) for it in (*mapping.inputs, mapping.command)}
        topics = sensor_topics(configuration.parameters)
        # What is sent once is heard twice over: reliably, and from a best-effort publisher too.
        once = (_RELIABLE, NEWEST)
        wanted: list[tuple[Any, str | None, Callable[[Any, int], None], tuple[QoSProfile, ...]]] = [
            (Float64MultiArray, "goal", self._on_goal, once),
            (PoseStamped, "goal_pose", self._on_pose, once),
            (JointState, "goal_joints", self._on_joints, once),
            (Path, "path", self._on_path, once),
            (Empty, "cancel", lambda *_: self._task.cancel(), once),
            (LaserScan, topics.get("scan"), self._on_scan, (NEWEST,)),
            (OccupancyGrid, topics.get("map"), self._on_map, (_LATCHED, _RELIABLE)),
        ]
        mapped_scans = {
            resolved(node, it.topic) for it in mapping.inputs if it.type.endswith("/LaserScan")
        }
        for kind, topic, handle, profiles in wanted:
            # A mapping may have given one of these names to a topic of another type.
            if topic and resolved(node, topic) not in taken - (
                mapped_scans if kind is LaserScan else set()
            ):
                for qos in profiles:
                    inputs.add(kind, topic, handle, qos)

    def refresh(self) -> None:
        """Try again what could not be placed, and follow the drift of the map's frame."""
        if self._grid is not None:
            self._warn_if_needed(self._place_map)

    def note_state(self) -> None:
        """Place the last scan again, if the newest pose came nearer to it in time."""
        if self._scan_by_pose and (sample := self._controller.observations.newest_sample()):
            scan, received_ns, apart_ns = self._scan_by_pose
            self._scan_by_pose = None
            if abs(sample.received_ns - received_ns) < apart_ns:
                self._on_scan(scan, received_ns)
            elif sample.received_ns <= received_ns:  # Some of its signals have yet to come.
                self._scan_by_pose = scan, received_ns, apart_ns

    def close(self) -> None:
        self._frames.close()

    def _on_goal(self, message: Float64MultiArray, _: int) -> None:
        size = self._controller.configuration.info.layout.state_dim
        self._task.set_goal(goals.goal_of_array(message.data, size))

    def _on_pose(self, message: PoseStamped, _: int) -> None:
        pose = Transform.of(message.pose.position, message.pose.orientation)
        pose = self._frames.to_ours(message.header.frame_id, "goal").after(pose)
        sample = self._controller.observations.sample
        state = sample.state if sample else None
        self._task.set_goal(goals.goal_of_pose(pose, self._controller.configuration, state))

    def _on_joints(self, message: JointState, _: int) -> None:
        self._task.set_goal(goals.goal_of_joints(message, self._controller.configuration))

    def _on_path(self, message: Path, _: int) -> None:
        points = geometry.path_points(message)
        for frame in {
            message.header.frame_id or pose.header.frame_id for pose in message.poses[:1]
        }:
            points = checked_points(self._frames.to_ours(frame, "path").apply(points), "path")
        self._task.set_path(points)

    def _on_map(self, message: OccupancyGrid, _: int) -> None:
        geometry.Map.check(message)
        self._grid = message
        self._warn_if_needed(self._place_map)

    def _place_map(self) -> None:
        assert self._grid is not None
        self._task.grid_transform = self._frames.to_ours(self._grid.header.frame_id, "map")
        self._task.grid = self._grid

    def _on_scan(self, scan: LaserScan, received_ns: int) -> None:
        self._warn_if_needed(lambda: self._place_scan(scan, received_ns))

    def _place_scan(self, scan: LaserScan, received_ns: int) -> None:
        parameters, points = self._controller.configuration.parameters, geometry.scan_points(scan)
        sample, self._scan_by_pose = self._controller.observations.newest_sample(), None
        robot, placement = self._pose_in(sample.state) if sample else None, None
        with suppress(InputError):
            if scan.header.frame_id:
                placement = self._frames.to_ours(scan.header.frame_id, "scan", scan.header.stamp)
        if placement is None:
            if not self._controller.configuration.heading_columns:
                raise InputError(
                    f"A scan in the frame '{scan.header.frame_id[:80]}' cannot be placed in "
                    f"'{parameters.path_frame}' without tf2. Set path_x, path_y, path_heading "
                    "and scan_mount."
                )
            if robot is None or sample is None:
                return
            self._scan_by_pose = scan, received_ns, abs(sample.received_ns - received_ns)
            placement = robot.after(Transform.planar(*parameters.scan_mount))
        points = placement.apply(points)
        centre = (robot or placement).translation
        outside_body = np.hypot(*(points - centre).T) >= parameters.scan_ignore_radius
        self._task.set_scan(points[outside_body], received_ns)

    def _pose_in(self, state: np.ndarray) -> Transform | None:
        configuration = self._controller.configuration
        if not configuration.path_columns:
            return None
        heading = state[configuration.heading_columns]
        yaw = math.atan2(*heading[::-1]) if len(heading) == 2 else heading.sum()
        x, y = state[configuration.path_columns]
        return Transform.planar(x, y, yaw)

    def _warn_if_needed(self, place: Callable[[], None]) -> None:
        """Many robots have a scan and a map that their planner has no use for."""
        try:
            place()
        except InputError as error:
            configuration = self._controller.configuration
            formula = configuration.settings.formula_for(configuration.info)
            if formula and formula.first("clearance") is not None:
                self._log.warning(f"Ignoring a message. {error}")
