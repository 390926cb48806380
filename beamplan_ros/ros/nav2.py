"""What the planner is to Nav2's behaviour tree: a FollowPath server that heeds `speed_limit`."""

import math
from collections.abc import Callable
from typing import Any

from rclpy.node import Node

from beamplan_ros.control.limits import SpeedLimit
from beamplan_ros.control.path_goals import CANCELLED, INACTIVE
from beamplan_ros.ros.follow_path import FollowPathServer
from beamplan_ros.ros.node_utils import message_class
from beamplan_ros.ros.session import Session


class Nav2Server:
    """It lasts as long as the node.

    The tree looks for its action only at its own start, and a speed limit is sent only once.
    """

    def __init__(self, node: Node, wake: Callable[[], None]) -> None:
        self._logger = node.get_logger()
        self._action = FollowPathServer(node, wake)
        self._speed_limit: SpeedLimit | None = None
        node.create_subscription(
            message_class("nav2_msgs/msg/SpeedLimit"), "speed_limit", self._on_speed_limit, 10
        )

    def serve(self, session: Session | None) -> None:
        """`session` is None unless the lifecycle is active."""
        for goal, is_cancelled in self._action.take():
            if is_cancelled:
                if session and session.goals.goal is goal:
                    session.goals.end(CANCELLED)
            elif session:
                session.goals.begin(goal)
            else:
                goal.finish(INACTIVE)
        if session:
            session.controller.speed_limit = self._speed_limit
            session.goals.update(is_warming_up=session.worker.is_warming_up)

    def close(self) -> None:
        self._action.close()

    def _on_speed_limit(self, message: Any) -> None:
        if not 0 <= message.speed_limit < math.inf:
            self._logger.warning(
                f"Ignoring a speed limit of {message.speed_limit:g}: it must be 0 or more.",
                throttle_duration_sec=5,
            )
        elif message.speed_limit == 0:  # Nav2's word for no limit.
            self._speed_limit = None
        else:
            self._speed_limit = SpeedLimit(message.speed_limit, message.percentage)
