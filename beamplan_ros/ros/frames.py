"""From other frames to the one that the planner's x and y are measured in."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from rclpy.node import Node
from rclpy.time import Time

from beamplan_ros.control.geometry import Transform
from beamplan_ros.errors import InputError


class Frames:
    """Uses tf2 where that is installed."""

    def __init__(self, node: Node, our_frame: str) -> None:
        self._node, self._ours = node, our_frame.lstrip("/")
        self._tf2: Any = None

    @property
    def has_tf2(self) -> bool:
        return self._tf2 is not None

    def listen(self) -> None:
        """Begin to hear /tf, which can be busy, and which most robots' planners never need."""
        if self._tf2 is None and find_spec("tf2_ros"):
            self._tf2 = import_module("tf2_ros")
            self._buffer = self._tf2.Buffer()
            self._listener = self._tf2.TransformListener(self._buffer, self._node)

    def close(self) -> None:
        if self._tf2:
            self._listener.unregister()

    def to_ours(self, frame: str, what: str, stamp: Any = None) -> Transform:
        """At the time `stamp` if tf2 knows that, and else the newest. No frame means ours."""
        if (frame := frame.lstrip("/")) in ("", self._ours):
            return Transform.planar()
        self.listen()
        reason = "tf2_ros is not installed"
        for time in [*([Time.from_msg(stamp)] if stamp else []), Time()] if self._tf2 else ():
            try:
                found = self._buffer.lookup_transform(self._ours, frame, time).transform
            except self._tf2.TransformException:
                reason = "tf2 has no transform between them"
            else:
                return Transform.of(found.translation, found.rotation)
        raise InputError(
            f"The {what} is in the frame '{frame[:80]}', and the planner works in '{self._ours}' "
            f"(path_frame), but {reason}."
        )
