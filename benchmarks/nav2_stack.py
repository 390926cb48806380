"""A simulated base, and a stand-in for the parts of Nav2 that a controller talks to.

The topics, their QoS and the client's ways are those of Nav2's Jazzy and Kilted sources. The tests
and nav2.py use it.
"""

import cmath
import math
import time
from array import array
from typing import NamedTuple

import numpy as np
from geometry_msgs.msg import Point32, PolygonStamped, PoseStamped, TransformStamped, TwistStamped
from lifecycle_msgs.msg import State, Transition
from lifecycle_msgs.srv import ChangeState, GetState
from map_msgs.msg import OccupancyGridUpdate
from nav2_msgs.action import FollowPath
from nav_msgs.msg import OccupancyGrid, Path
from rclpy.action import ActionClient
from rclpy.qos import DurabilityPolicy, QoSProfile
from std_msgs.msg import Header
from tf2_msgs.msg import TFMessage

from beamplan_ros.config.mapping import Mapping
from beamplan_ros.config.parameter_file import read_parameters
from beamplan_ros.ros.demo_tasks import find_config
from beamplan_ros.ros.node_utils import message_class
from beamplan_ros.ros.simulated_robot import Sensors
from beamplan_ros.sim.base import RADIUS, Base

VALUES = {**read_parameters(find_config("nav2.yaml")), "device": "cpu"}
CELL = 0.05
INFLATION_M = 0.7
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
STATE_AFTER = {
    Transition.TRANSITION_CONFIGURE: State.PRIMARY_STATE_INACTIVE,
    Transition.TRANSITION_ACTIVATE: State.PRIMARY_STATE_ACTIVE,
    Transition.TRANSITION_DEACTIVATE: State.PRIMARY_STATE_INACTIVE,
    Transition.TRANSITION_CLEANUP: State.PRIMARY_STATE_UNCONFIGURED,
}


class Result(NamedTuple):
    status: int
    code: int
    message: str


class Robot:
    """The base, its localisation and its rolling local costmap. Points are complex numbers."""

    def __init__(self, node, namespace="", cells=60):
        self.base = Base()
        self.observation, _ = self.base.reset(seed=0)
        self.posts = []  # Each a centre in `odom`, and a radius.
        self.odom_in_map = 0j, 0.0  # Its origin and its yaw.
        self.commands = [(0.0, 0.0)]
        self.gap = math.inf  # The least so far, between the base and a post.
        self.grids = 0
        self._cells = cells
        self._corner = None
        mapping = Mapping.from_parameters(VALUES)
        self._sensors = Sensors(mapping, self.observation)

        def publisher(kind, topic, qos=10):
            return node.create_publisher(kind, f"{namespace}/{topic}", qos)

        self._states = [publisher(message_class(it.type), it.topic) for it in mapping.inputs]
        self._tf = publisher(TFMessage, "tf")
        self._grid = publisher(OccupancyGrid, "local_costmap/costmap", LATCHED)
        self._updates = publisher(OccupancyGridUpdate, "local_costmap/costmap_updates", LATCHED)
        self._footprint = publisher(PolygonStamped, "local_costmap/published_footprint")
        node.create_subscription(TwistStamped, f"{namespace}/cmd_vel_nav", self._on_command, 100)

    @property
    def position(self):
        return complex(*self.base.pose[:2])

    def in_map(self, point):
        origin, yaw = self.odom_in_map
        return origin + point * cmath.rect(1, yaw)

    def step(self, stamp):
        self.observation, *_ = self.base.step(np.array(self.commands[-1]))
        gaps = (abs(self.position - centre) - radius - RADIUS for centre, radius in self.posts)
        self.gap = min([self.gap, *gaps])
        links = [
            _transform(stamp, "map", "odom", *self.odom_in_map),
            _transform(stamp, "odom", "base_link", self.position, self.base.pose[2]),
        ]
        self._tf.publish(TFMessage(transforms=links))
        messages = self._sensors.messages(self.observation, stamp)
        for publisher, message in zip(self._states, messages, strict=True):
            publisher.publish(message)

    def publish_costmap(self, stamp, *, always_whole=False):
        """The whole grid if the window has moved, and else an update."""
        header = Header(stamp=stamp, frame_id="odom")
        footprint = PolygonStamped(header=header)
        for angle in np.arange(16) * math.tau / 16 + self.base.pose[2]:
            corner = self.position + cmath.rect(RADIUS, angle)
            footprint.polygon.points.append(Point32(x=corner.real, y=corner.imag))
        self._footprint.publish(footprint)

        size = self._cells
        corner = complex(np.round(self.position / CELL) - size // 2 * (1 + 1j)) * CELL
        line = (np.arange(size) + 0.5) * CELL
        centres = corner + line + 1j * line[:, None]  # [y, x]
        distances = np.full(centres.shape, np.inf)
        for centre, radius in self.posts:
            distances = np.minimum(distances, np.abs(centres - centre) - radius)
        inflated = 98 * np.exp(-3 * (distances - RADIUS))
        limits = [distances <= it for it in (0, RADIUS, INFLATION_M)]
        data = array("b", np.select(limits, [100, 99, inflated]).astype(np.int8).tobytes())
        if corner == self._corner and not always_whole:
            self._updates.publish(
                OccupancyGridUpdate(header=header, width=size, height=size, data=data)
            )
            return
        grid = OccupancyGrid(header=header, data=data)
        grid.info.resolution = CELL
        grid.info.width = grid.info.height = size
        grid.info.origin.position.x = corner.real
        grid.info.origin.position.y = corner.imag
        self._grid.publish(grid)
        self._corner = corner
        self.grids += 1

    def _on_command(self, message):
        self.commands.append((message.twist.linear.x, message.twist.angular.z))


class Tree:
    """The tree's FollowPath node. A new goal replaces the last, whose result it then ignores."""

    def __init__(self, node, namespace=""):
        self.client = ActionClient(node, FollowPath, f"{namespace}/beamplan/follow_path")
        self.result = None  # Of the newest goal.
        self.replaced = []  # The results of the others.
        self.feedback = []
        self.acknowledged_s = []
        self.handle = None
        self._sent = 0

    def send(self, goal):
        self._sent += 1
        self.result = self.handle = None
        number = self._sent

        def on_result(future):
            reply = future.result()
            result = Result(reply.status, reply.result.error_code, reply.result.error_msg)
            if number == self._sent:
                self.result = result
            else:
                self.replaced.append(result)

        def on_response(future):
            self.acknowledged_s.append(time.monotonic() - sent_s)
            self.handle = future.result()
            self.handle.get_result_async().add_done_callback(on_result)

        sent_s = time.monotonic()
        future = self.client.send_goal_async(goal, lambda it: self.feedback.append(it.feedback))
        future.add_done_callback(on_response)


class Manager:
    """The lifecycle manager, with no bond. It names a transition by its number."""

    def __init__(self, node, namespace=""):
        self._node = node
        self._change = node.create_client(ChangeState, f"{namespace}/beamplan/change_state")
        self._get = node.create_client(GetState, f"{namespace}/beamplan/get_state")

    def state(self):
        return self._node.call(self._get, GetState.Request()).current_state.id

    def request(self, number):
        self._node.until(self._change.service_is_ready)
        return self._change.call_async(ChangeState.Request(transition=Transition(id=number)))

    def change(self, number):
        future = self.request(number)
        self._node.until(future.done)
        return future.result().success and self.state() == STATE_AFTER[number]


def goal_along(points, end_yaw=0.0, frame="map"):
    """As from NavFn: only the path names its frame, and only the last pose has a heading."""
    path = Path(header=Header(frame_id=frame))
    for point in points:
        path.poses.append(PoseStamped())
        path.poses[-1].pose.position.x = float(point.real)
        path.poses[-1].pose.position.y = float(point.imag)
    for last in path.poses[-1:]:
        last.pose.orientation.z = math.sin(end_yaw / 2)
        last.pose.orientation.w = math.cos(end_yaw / 2)
    return FollowPath.Goal(path=path, controller_id="FollowPath")


def _transform(stamp, parent, child, origin, yaw):
    link = TransformStamped(header=Header(stamp=stamp, frame_id=parent), child_frame_id=child)
    link.transform.translation.x = float(origin.real)
    link.transform.translation.y = float(origin.imag)
    link.transform.rotation.z = math.sin(yaw / 2)
    link.transform.rotation.w = math.cos(yaw / 2)
    return link
