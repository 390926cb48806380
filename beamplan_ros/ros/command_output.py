"""Commands, and the heartbeats that tell the watchdog what to send in their place."""

import math
import time
from typing import Any

import numpy as np
from rclpy.node import Node
from std_msgs.msg import String

from beamplan_ros.control.configuration import Configuration
from beamplan_ros.ros import heartbeat
from beamplan_ros.ros.heartbeat import Heartbeat
from beamplan_ros.ros.node_utils import flush, message_class, resolved


class CommandOutput:
    def __init__(self, node: Node, configuration: Configuration) -> None:
        self._node = node
        self._command = configuration.mapping.command
        self._class = message_class(self._command.type)
        self._topic = resolved(node, self._command.topic)
        self._period_s = configuration.period_ns / 1e9
        self._commands = node.create_publisher(self._class, self._command.topic, 1)
        self._heartbeats = node.create_publisher(String, heartbeat.TOPIC, 10)
        self._armed_s = -math.inf
        self._fallback: np.ndarray | None = None

    def send(self, action: np.ndarray) -> None:
        self._commands.publish(self._message(action))

    def arm(self, fallback: np.ndarray | None) -> None:
        now_s = time.monotonic()
        if fallback is self._fallback and now_s - self._armed_s < heartbeat.INTERVAL_S:
            return
        self._armed_s = now_s
        self._fallback = fallback
        packed = None if fallback is None else Heartbeat.pack(self._message(fallback))
        beat = Heartbeat(True, self._period_s, self._topic, self._command.type, packed)
        self._heartbeats.publish(beat.to_message())

    def disarm(self) -> None:
        self._armed_s = -math.inf
        self._heartbeats.publish(Heartbeat(active=False).to_message())

    def close(self) -> None:
        flush(self._commands, self._heartbeats)
        self._node.destroy_publisher(self._commands)
        self._node.destroy_publisher(self._heartbeats)

    def _message(self, action: np.ndarray) -> Any:
        message = self._class()
        stamp = self._node.get_clock().now().to_msg() if hasattr(message, "header") else None
        return self._command.fill(message, action, stamp)
