"""A node for a program that is no ROS node itself, such as a command or a test."""

from typing import TypeVar

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

_Self = TypeVar("_Self", bound="Outsider")


class Outsider(Node):
    """Has a context of its own, and leaves signals alone. Use it in a `with`."""

    def __init__(self, name: str) -> None:
        context = rclpy.Context()
        rclpy.init(args=[], context=context, signal_handler_options=SignalHandlerOptions.NO)
        super().__init__(name, context=context, start_parameter_services=False)
        self._spinner = SingleThreadedExecutor(context=context)
        self._spinner.add_node(self)

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._spinner.shutdown()
        self.destroy_node()
        self.context.try_shutdown()

    def spin_once(self, seconds: float) -> None:
        self._spinner.spin_once(seconds)
