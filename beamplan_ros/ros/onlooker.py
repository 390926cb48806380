"""Listening to a running planner's plans, from another process."""

from rclpy.node import Node
from std_msgs.msg import String

from beamplan_ros.ros.running import best_effort, resolved
from beamplan_ros.ros.spinning import waiting

_DEPTH = 1000  # Plans that may come while one picture is drawn.


class Inbox:
    """A planner's `~/view` messages, as `node` hears them."""

    def __init__(self, node: Node, planner: str) -> None:
        self._heard: list[String] = []
        # Best effort, so that a slow viewer never holds the planner's publisher back.
        topic, qos = resolved(node, f"{planner.rstrip('/')}/view"), best_effort(_DEPTH)
        self._subscription = node.create_subscription(String, topic, self._heard.append, qos)

    def take(self) -> list[str]:
        texts = [message.data for message in (*self._heard, *waiting(self._subscription))]
        self._heard.clear()
        return texts
