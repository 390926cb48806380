"""Listening to a running planner's plans, from another process."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions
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


@contextmanager
def plans_of(planner: str) -> Iterator[Callable[[float], list[str]]]:
    """Yield a function that waits up to so many seconds, and returns the new `~/view` messages."""
    context = rclpy.Context()
    rclpy.init(args=[], context=context, signal_handler_options=SignalHandlerOptions.NO)
    node = Node("beamplan_view", context=context, start_parameter_services=False)
    executor = SingleThreadedExecutor(context=context)
    executor.add_node(node)

    def take(seconds: float) -> list[str]:
        executor.spin_once(seconds)
        return inbox.take()

    try:
        inbox = Inbox(node, planner)
        yield take
    finally:
        executor.shutdown()
        node.destroy_node()
        context.try_shutdown()
