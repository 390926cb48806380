"""The topics of a mapping: those that signals are read from, and the one that is commanded."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from beamplan_ros.config.fields import Field, read_array
from beamplan_ros.config.indexed_names import IndexedNames
from beamplan_ros.errors import InputError
from beamplan_ros.names import numbered

ARRAY = "std_msgs/msg/Float64MultiArray"
TWISTS = ("geometry_msgs/msg/Twist", "geometry_msgs/msg/TwistStamped")
TRAJECTORY = "trajectory_msgs/msg/JointTrajectory"
TIME_FROM_START = 0.1  # Seconds to a trajectory's point, where no control rate is given.


@dataclass(frozen=True, eq=False)
class Input:
    """A topic that signals come from. With no `signals`, its whole `data` array is the state."""

    topic: str = "state"
    type: str = ARRAY
    signals: dict[str, Field] = field(default_factory=dict)
    may_be_infinite: frozenset[str] = field(default=frozenset(), kw_only=True)
    # What `read` has seen so far. `dataclasses.replace` makes a copy that has seen nothing.
    indexed: IndexedNames = field(default_factory=IndexedNames, init=False, repr=False)

    def names(self, size: int) -> list[str]:
        return list(self.signals) or numbered("state", size)

    def read(self, message: Any, size: int | None = None) -> np.ndarray:
        """Return a value for each of `names`, with NaN for joints that the message leaves out.

        `size` is the length expected of a whole array. An unusable message raises InputError.
        """
        with _naming(self.topic):
            if not self.signals:
                return read_array(message, size, self.may_be_infinite)
            values = [
                path.read(message, may_be_infinite=it in self.may_be_infinite, indexed=self.indexed)
                for it, path in self.signals.items()
            ]
            return np.array(values, dtype=float)


@dataclass(frozen=True, eq=False)
class Command(Input):
    """The topic that actions go to. `signals` is in the action's order; with none, so is `data`."""

    topic: str = "command"
    frame_id: str = ""
    timeout: float | None = None  # Seconds after which the robot itself zeroes a command.
    time_from_start: float = TIME_FROM_START

    def read(self, message: Any, size: int | None = None) -> np.ndarray:
        """Return the action [M] in a command."""
        action = super().read(self._body(message), size)
        for path, value in zip(self.signals.values(), action, strict=False):
            if np.isnan(value):
                raise InputError(f"{self.topic}: '{path.text}': the command has no such joint.")
        return action

    def fill(self, message: Any, action: Iterable[float], stamp: Any = None) -> Any:
        """Write the action [M] into a fresh rclpy message, and return that."""
        in_trajectory = [path for path in self.signals.values() if path.is_in_trajectory]
        if hasattr(message, "header"):
            message.header.frame_id = self.frame_id
            # A trajectory's stamp is its start. Zero means on receipt, so it is never in the past.
            if stamp is not None and not in_trajectory:
                message.header.stamp = stamp
        if not self.signals:
            message.data = [float(value) for value in action]
            return message
        with _naming(self.topic):
            for path, value in zip(self.signals.values(), action, strict=True):
                path.write(self._body(message), value)
            if in_trajectory:
                in_trajectory[0].write_duration(message, self.time_from_start)
            if self.type == TRAJECTORY and in_trajectory:
                _check_point(message)
        return message

    def _body(self, message: Any) -> Any:
        # Both twists take the same paths, so a file for one also reads bags of the other.
        return getattr(message, "twist", message) if self.type in TWISTS else message


def _check_point(trajectory: Any) -> None:
    """joint_trajectory_controller rejects a point that has a value for only some joints."""
    for name in ("positions", "velocities", "accelerations", "effort"):
        values = getattr(trajectory.points[0], name)
        if values and len(values) != len(trajectory.joint_names):
            raise InputError(f"'{name}' must be commanded for every joint, in the same order.")


@contextmanager
def _naming(topic: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(f"{topic}: {error}") from None
