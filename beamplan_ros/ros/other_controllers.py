"""Hears the command topic, and tells others' messages from the planner's own."""

import os
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np
from action_msgs.msg import GoalStatus, GoalStatusArray
from rclpy.node import Node

from beamplan_ros.config.topics import TRAJECTORY
from beamplan_ros.control.controller import Controller
from beamplan_ros.errors import InputError
from beamplan_ros.ros.client import ClientNode
from beamplan_ros.ros.executor import take
from beamplan_ros.ros.inputs import Inputs
from beamplan_ros.ros.node_utils import best_effort, latched, message_class, resolved

_DEPTH = 100  # Commands. Ours must not push another controller's out of the queue.
_UNDER_WAY = (GoalStatus.STATUS_ACCEPTED, GoalStatus.STATUS_EXECUTING, GoalStatus.STATUS_CANCELING)


class OtherControllers:
    """Before Kilted a message does not name its publisher, so ours are known by their values."""

    def __init__(self, node: Node, inputs: Inputs, controller: Controller) -> None:
        self._node = node
        self._controller = controller
        self._log = inputs.log
        self._command = command = controller.configuration.mapping.command
        self._unheard: deque[np.ndarray] = deque(maxlen=_DEPTH)  # Ours, on their way back to us.
        self._subscription = inputs.add(
            message_class(command.type), command.topic, self._hear, best_effort(_DEPTH)
        )
        self._listeners: dict[str, ClientNode] = {}
        self._has_action_goal = False
        if command.type == TRAJECTORY:  # MoveIt commands the same controller through its action.
            controller_name = resolved(node, command.topic).rpartition("/")[0]
            self._status_topic = f"{controller_name}/follow_joint_trajectory/_action/status"
            inputs.add(GoalStatusArray, self._status_topic, self._hear_action, latched(10))

    def note_ours(self, action: np.ndarray) -> None:
        self._unheard.append(action)

    def poll(self) -> None:
        """Take what has come, also where the node is not spinning."""
        for received in take(self._subscription):
            self._hear(received.message, 0)
        if self._has_action_goal and self._node.count_publishers(self._status_topic):
            self._controller.overhear(None, replaces_ours=True)
        for listener in self._listeners.values():
            listener.spin_once(0)

    def look_for_other_types(self) -> None:
        """Hear a Twist beside our TwistStamped too. DDS needs another context for that."""
        topic = resolved(self._node, self._command.topic)
        kinds = {it.topic_type for it in self._node.get_publishers_info_by_topic(topic)}
        for kind in kinds - {self._command.type, *self._listeners}:
            with suppress(InputError, ValueError):  # The check of the topics names it anyway.
                message_type = message_class(kind)
                self._listeners[kind] = ClientNode(
                    f"_beamplan_{os.getpid()}_{len(self._listeners)}"
                )
                self._listeners[kind].create_subscription(
                    message_type,
                    topic,
                    lambda _: self._controller.overhear(None),
                    best_effort(1),
                    raw=True,
                )

    def close(self) -> None:
        for listener in self._listeners.values():
            listener.close()

    def _hear_action(self, statuses: GoalStatusArray, _: int) -> None:
        self._has_action_goal = any(it.status in _UNDER_WAY for it in statuses.status_list)
        if self._has_action_goal:
            self._controller.overhear(None, replaces_ours=True)

    def _hear(self, message: Any, _: int) -> None:
        size = self._controller.configuration.info.layout.action_dim
        try:
            action = self._command.read(message, size)
        except InputError as error:
            self._log.warning(f"Another controller's command cannot be read. {error}")
            self._controller.overhear(None)
            return
        for count, ours in enumerate(self._unheard, 1):
            if (np.abs(action - ours) <= 1e-6 * np.abs(ours) + 1e-30).all():  # It may be float32.
                for _ in range(count):  # Any before it were lost.
                    self._unheard.popleft()
                return
        self._controller.overhear(action)
