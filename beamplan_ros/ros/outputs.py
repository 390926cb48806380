"""What the planner publishes for the robot and for onlookers."""

import json
import math
import time
from typing import Any

import numpy as np
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Path
from rclpy.duration import Duration
from rclpy.node import Node
from std_msgs.msg import Bool, Float64MultiArray, MultiArrayDimension, String

from beamplan_ros.control.configuration import Configuration
from beamplan_ros.control.follower import Request
from beamplan_ros.control.worker.protocol import Answer
from beamplan_ros.ros import heartbeat
from beamplan_ros.ros.heartbeat import Heartbeat
from beamplan_ros.ros.node_utils import flush, message_class, resolved


class CommandOutput:
    """Commands, and the heartbeats that tell the watchdog what to send in their place."""

    def __init__(self, node: Node, configuration: Configuration) -> None:
        self._node, self._command = node, configuration.mapping.command
        self._class = message_class(self._command.type)
        self._topic = resolved(node, self._command.topic)
        self._period_s = configuration.period_ns / 1e9
        self._commands = node.create_publisher(self._class, self._command.topic, 1)
        self._heartbeats = node.create_publisher(String, heartbeat.TOPIC, 10)
        self._beaten_s = -math.inf
        self._fallback: np.ndarray | None = None

    def send(self, action: np.ndarray) -> None:
        self._commands.publish(self._message(action))

    def beat(self, fallback: np.ndarray | None) -> None:
        now_s = time.monotonic()
        if fallback is self._fallback and now_s - self._beaten_s < heartbeat.INTERVAL_S:
            return
        self._beaten_s, self._fallback = now_s, fallback
        packed = None if fallback is None else Heartbeat.pack(self._message(fallback))
        beat = Heartbeat(True, self._period_s, self._topic, self._command.type, packed)
        self._heartbeats.publish(beat.to_message())

    def disarm(self) -> None:
        self._beaten_s = -math.inf
        self._heartbeats.publish(Heartbeat(active=False).to_message())

    def close(self) -> None:
        flush(self._commands, self._heartbeats)
        self._node.destroy_publisher(self._commands)
        self._node.destroy_publisher(self._heartbeats)

    def _message(self, action: np.ndarray) -> Any:
        message = self._class()
        stamp = self._node.get_clock().now().to_msg() if hasattr(message, "header") else None
        return self._command.fill(message, action, stamp)


class Displays:
    """The state and the plan, each built only while somebody subscribes."""

    def __init__(self, node: Node, configuration: Configuration) -> None:
        self._node, self._configuration = node, configuration
        kinds = {
            "state": Float64MultiArray,
            "plan/states": Float64MultiArray,
            "plan/actions": Float64MultiArray,
            "reached": Bool,
            "view": String,
        }
        if configuration.path_columns:
            kinds["plan/path"] = Path
        self._publishers = {
            name: node.create_publisher(kind, f"~/{name}", 10) for name, kind in kinds.items()
        }
        self._watched: set[str] = set()

    def look_for_subscribers(self) -> bool:
        """Return whether any of them needs more of a plan than its actions."""
        publishers = self._publishers.items()
        self._watched = {name for name, it in publishers if it.get_subscription_count()}
        return bool(self._watched - {"state", "plan/actions", "reached"})

    def show_state(self, state: np.ndarray) -> None:
        if "state" in self._watched:
            self._publishers["state"].publish(Float64MultiArray(data=state.tolist()))

    def show_plan(self, answer: Answer, request: Request, command: np.ndarray | None) -> None:
        if "plan/actions" in self._watched:
            self._publishers["plan/actions"].publish(_matrix(answer.actions))
        if "reached" in self._watched:
            self._publishers["reached"].publish(Bool(data=answer.reached))
        if answer.details is None:
            return
        states = answer.details["states"]
        if "plan/states" in self._watched:
            self._publishers["plan/states"].publish(_matrix(np.array(states)))
        if "plan/path" in self._watched:
            self._publishers["plan/path"].publish(self._path(states, answer.stride))
        if "view" in self._watched:
            self._publishers["view"].publish(self._view(answer, request, command))

    def close(self) -> None:
        for publisher in self._publishers.values():
            self._node.destroy_publisher(publisher)

    def _view(self, answer: Answer, request: Request, command: np.ndarray | None) -> String:
        configuration = self._configuration
        view = {
            "tick": request.tick,
            "episode_start": request.first,
            "period_s": configuration.period_ns / 1e9,
            "stride": answer.stride,
            "state_names": configuration.info.state_names,
            "action_names": configuration.info.action_names,
            "command": command,
            "actions": answer.actions,
            **(answer.details or {}),
            "plan_ms": answer.plan_ms,
            "budget_ms": configuration.budget_ns / 1e6,
        }
        return String(data=json.dumps(view, default=np.ndarray.tolist))

    def _path(self, states: list[list[float]], stride: int) -> Path:
        configuration, path = self._configuration, Path()
        now = self._node.get_clock().now()
        path.header.frame_id, path.header.stamp = configuration.parameters.path_frame, now.to_msg()
        points = np.array(states)[:, configuration.path_columns]
        for step, (x, y) in enumerate(points.tolist()):
            pose = PoseStamped()
            pose.header.frame_id = path.header.frame_id
            pose.header.stamp = (
                now + Duration(nanoseconds=step * stride * configuration.period_ns)
            ).to_msg()
            pose.pose.position.x, pose.pose.position.y = x, y
            path.poses.append(pose)
        return path


def _matrix(values: np.ndarray) -> Float64MultiArray:
    message, (steps, size) = Float64MultiArray(data=values.ravel().tolist()), values.shape
    message.layout.dim = [
        MultiArrayDimension(label="step", size=steps, stride=steps * size),
        MultiArrayDimension(label="value", size=size, stride=size),
    ]
    return message
