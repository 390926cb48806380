"""What all three nodes share: their life as a process, and their ways with topics."""

import gc
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

import rclpy
from rclpy.clock import Clock, ClockType
from rclpy.duration import Duration
from rclpy.exceptions import InvalidTopicNameException
from rclpy.executors import Executor, SingleThreadedExecutor
from rclpy.logging import get_logger
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions
from rclpy.validate_topic_name import validate_topic_name

from beamplan_ros.errors import InputError

STEADY = Clock(clock_type=ClockType.STEADY_TIME)
BAD_INPUT = 2  # The exit code for a user's mistake.


class StandaloneNode(Node):
    """A node that has a process to itself."""

    def spin_once(self, executor: Executor) -> None:
        """Wait for work and do it. Each node has a steady timer, so this always returns."""
        executor.spin_once()

    def is_ready_to_end(self) -> bool:
        """Asked after each round, once the process has been told to end."""
        return True


def run(make_node: Callable[[], StandaloneNode], is_signalled: Callable[[], bool]) -> int:
    """Spin a node until a signal comes, and return the exit code."""
    node = None
    try:
        _start_ros()
        node = make_node()
        executor = SingleThreadedExecutor()
        executor.add_node(node)
        gc.freeze()  # Full collections then skip the imports' objects, and stay short.
        while not (is_signalled() and node.is_ready_to_end()):
            node.spin_once(executor)
    except InputError as error:
        get_logger(node.get_name() if node else "beamplan").fatal(str(error))
        return BAD_INPUT
    finally:
        if node is not None:
            node.destroy_node()
        rclpy.try_shutdown()
    return 0


def _start_ros() -> None:
    try:
        rclpy.init(args=sys.argv, signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        raise InputError(
            f"ROS cannot read the arguments or a parameter file: {' '.join(str(error).split())}. "
            "In a list, give every number a decimal point and put names in quotes."
        ) from error


def message_class(name: str) -> Any:
    """The class of a type such as sensor_msgs/msg/JointState."""
    package, _, kind = name.split("/")
    try:
        return getattr(import_module(f"{package}.msg"), kind)
    except (ImportError, AttributeError):
        raise InputError(
            f"There is no message type {name}. Check its spelling, and source its workspace."
        ) from None


def resolved(node: Node, topic: str) -> str:
    """The full name of a topic that the user chose."""
    try:
        validate_topic_name(topic)
        return node.resolve_topic_name(topic)
    except (InvalidTopicNameException, RuntimeError) as error:
        reason = str(error).splitlines()[0].rstrip(":")
        raise InputError(f"'{topic}' cannot be a topic. {reason}.") from None


def best_effort(depth: int) -> QoSProfile:
    """For a subscription that hears reliable and best-effort publishers alike."""
    return QoSProfile(depth=depth, reliability=ReliabilityPolicy.BEST_EFFORT)


def latched(depth: int) -> QoSProfile:
    """For a subscription that also hears what was sent before it began."""
    return QoSProfile(depth=depth, durability=DurabilityPolicy.TRANSIENT_LOCAL)


def flush(*publishers: Any) -> None:
    """Give last messages the time to arrive before the process ends."""
    for publisher in publishers:
        publisher.wait_for_all_acked(Duration(seconds=1))
