"""The topics of a mapping: those that signals are read from, and the one that is commanded."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from beamplan_ros.errors import InputError
from beamplan_ros.signals.fields import Field, read_array
from beamplan_ros.signals.names import numbered

ARRAY = "std_msgs/msg/Float64MultiArray"
TWISTS = ("geometry_msgs/msg/Twist", "geometry_msgs/msg/TwistStamped")


@dataclass(frozen=True, eq=False)
class Input:
    """A topic that signals come from. With no `signals`, its whole `data` array is the state."""

    topic: str = "state"
    type: str = ARRAY
    signals: dict[str, Field] = field(default_factory=dict)

    def names(self, size: int) -> list[str]:
        return list(self.signals) or numbered("state", size)

    def read(self, message: Any, size: int | None = None) -> np.ndarray:
        """Return a value for each of `names`, with NaN for joints that the message leaves out.

        `size` is the length expected of a whole array. An unusable message raises InputError.
        """
        with _naming(self.topic):
            if not self.signals:
                return read_array(message, size)
            return np.array([path.read(message) for path in self.signals.values()], dtype=float)


@dataclass(frozen=True, eq=False)
class Command(Input):
    """The topic that actions go to. `signals` is in the action's order; with none, so is `data`."""

    topic: str = "command"
    frame_id: str = ""
    timeout: float | None = None  # Seconds after which the robot itself zeroes a command.

    def read(self, message: Any, size: int | None = None) -> np.ndarray:
        """Return the action [M] in a command."""
        action = super().read(self._body(message), size)
        for path, value in zip(self.signals.values(), action, strict=False):
            if np.isnan(value):
                raise InputError(f"{self.topic}: '{path.text}': the command has no such joint.")
        return action

    def fill(self, message: Any, action: Iterable[float], stamp: Any = None) -> Any:
        """Write the action [M] into a fresh rclpy message, and return that."""
        if hasattr(message, "header"):
            message.header.frame_id = self.frame_id
            if stamp is not None:
                message.header.stamp = stamp
        if not self.signals:
            message.data = [float(value) for value in action]
            return message
        with _naming(self.topic):
            for path, value in zip(self.signals.values(), action, strict=True):
                path.write(self._body(message), value)
        return message

    def _body(self, message: Any) -> Any:
        # Both twists take the same paths, so a file for one also reads bags of the other.
        return getattr(message, "twist", message) if self.type in TWISTS else message


@contextmanager
def _naming(topic: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{topic}: {error}") from None
