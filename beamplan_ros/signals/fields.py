"""One number's place in a message. Messages of rclpy and of rosbags are read alike."""

import math
import re
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from beamplan_ros.errors import InputError
from beamplan_ros.signals.names import suggest

# Euler angles about fixed axes, as tf2's getRPY gives them.
_ANGLES: dict[str, Callable[[Any], float]] = {
    "roll": lambda q: math.atan2(2 * (q.w * q.x + q.y * q.z), q.w**2 - q.x**2 - q.y**2 + q.z**2),
    "pitch": lambda q: math.asin(max(-1.0, min(1.0, 2 * (q.w * q.y - q.z * q.x)))),
    "yaw": lambda q: math.atan2(2 * (q.w * q.z + q.x * q.y), q.w**2 + q.x**2 - q.y**2 - q.z**2),
}
_STEP = r"([A-Za-z]\w*)(?:\[([^\[\]]+)\])?"


class Field:
    """A path such as `twist.linear.x`, `ranges[90]`, `position[elbow]` or `yaw(orientation)`."""

    def __init__(self, text: str) -> None:
        self.text = text
        call = re.fullmatch(rf"({'|'.join(_ANGLES)})\((.*)\)", text)
        self._angle = _ANGLES[call[1]] if call else None
        path = call[2].strip() if call else text
        if not re.fullmatch(rf"{_STEP}(\.{_STEP})*", path):
            raise InputError(
                f"'{text}' is not a field. Write it like twist.linear.x, ranges[90], "
                "position[elbow] or yaw(orientation). Arithmetic belongs in `state`."
            )
        self._steps = [(name, _index(index)) for name, index in re.findall(_STEP, path)]

    @property
    def is_settable(self) -> bool:
        """Whether `write` can fill it: a plain field, or a joint's entry as in JointState."""
        (_, first), *rest = self._steps
        plain = all(index is None for _, index in self._steps)
        return self._angle is None and (plain or (isinstance(first, str) and not rest))

    def read(self, message: Any) -> float | None:
        """Return the finite value, or None if this message is about other joints."""
        value = message
        for name, index in self._steps:
            parent, value = value, self._child(value, name)
            if isinstance(index, str):
                joints = list(self._child(parent, _joint_list(parent)))
                if index not in joints:
                    return None
                index = joints.index(index)
            if index is not None:
                value = self._element(value, name, index)
        if self._angle:
            value = self._angle_of(value, self._angle)
        if not isinstance(value, Real | np.bool_):
            raise InputError(f"'{self.text}' is not one number. Name a field or an element of it.")
        if not math.isfinite(value):
            raise InputError(f"'{self.text}' is {'NaN' if math.isnan(value) else value}.")
        return float(value)

    def write(self, message: Any, value: float) -> None:
        """Set the field of an rclpy message. A joint is added to those that it already names."""
        *parents, (name, joint) = self._steps
        for parent, _ in parents:
            message = self._child(message, parent)
        old = self._child(message, name)
        if joint is None:
            if not isinstance(old, float):
                raise InputError(f"'{self.text}' is not a floating-point field.")
            setattr(message, name, float(value))  # rclpy corrupts ints and numpy scalars.
            return
        joints = self._child(message, _joint_list(message))
        if joint not in joints:
            joints.append(joint)
        if joints.index(joint) != len(old):
            raise InputError(f"'{name}' must be commanded for every joint, in the same order.")
        old.append(float(value))

    def _child(self, parent: Any, name: str) -> Any:
        try:
            return getattr(parent, name)
        except AttributeError:
            known = suggest(name, field_names(parent))
            raise InputError(f"'{self.text}': there is no field '{name}'. {known}") from None

    def _element(self, array: Any, name: str, index: int) -> Any:
        try:
            return array[index]
        except TypeError:
            raise InputError(f"'{self.text}': '{name}' is not an array.") from None
        except IndexError:
            size = f"has only {len(array)} values" if len(array) else "is empty"
            raise InputError(f"'{self.text}': '{name}' {size}.") from None

    def _angle_of(self, quaternion: Any, angle: Callable[[Any], float]) -> float:
        norm = math.hypot(*(self._child(quaternion, part) for part in "xyzw"))
        if not 0.9 < norm < 1.1:  # Drivers send zeros for "unknown", which would read as 0 rad.
            raise InputError(f"'{self.text}': the quaternion is not of unit length.")
        return angle(quaternion)


def field_names(message: Any) -> list[str]:
    """The fields of an rclpy message or of a rosbags dataclass, without its constants."""
    if hasattr(message, "get_fields_and_field_types"):
        return list(message.get_fields_and_field_types())
    return [name for name in getattr(message, "__dataclass_fields__", ()) if name[0].islower()]


def read_array(message: Any, size: int | None) -> np.ndarray:
    """Return the whole `data` field as [size] finite values; of any size if that is None."""
    try:
        values = np.array(message.data, dtype=np.float64, ndmin=1)
    except (AttributeError, TypeError, ValueError):
        raise InputError("There is no `data` array of numbers. List its `signals`.") from None
    if len(values) == 0 or size not in (None, len(values)):
        raise InputError(f"The array has {len(values)} values, and {size or 'some'} are expected.")
    if not np.isfinite(values).all():
        index = np.argmin(np.isfinite(values))
        raise InputError(f"'data[{index}]' is {'NaN' if np.isnan(values[index]) else 'infinite'}.")
    return values


def _index(text: str) -> int | str | None:
    """A position, or a joint's name. Quotes make a name of digits."""
    text = text.strip()
    return int(text) if re.fullmatch(r"-?[0-9]{1,9}", text) else text.strip("'\"") or None


def _joint_list(message: Any) -> str:
    return "joint_names" if hasattr(message, "joint_names") else "name"
