"""One number's place in a message. Messages of rclpy and of rosbags are read alike."""

import math
import re
from collections.abc import Callable, Collection, Sized
from importlib import import_module
from numbers import Real
from typing import Any

import numpy as np

from beamplan_ros.config.indexed_names import IndexedNames
from beamplan_ros.errors import InputError
from beamplan_ros.names import suggest

# Euler angles about fixed axes, as tf2's getRPY gives them.
_ANGLES: dict[str, Callable[[Any], float]] = {
    "roll": lambda q: math.atan2(2 * (q.w * q.x + q.y * q.z), q.w**2 - q.x**2 - q.y**2 + q.z**2),
    "pitch": lambda q: math.asin(max(-1.0, min(1.0, 2 * (q.w * q.y - q.z * q.x)))),
    "yaw": lambda q: math.atan2(2 * (q.w * q.z + q.x * q.y), q.w**2 + q.x**2 - q.y**2 - q.z**2),
}
_STEP = r"([A-Za-z]\w*)(?:\[([^\[\]]+)\])?"
_NAME_LISTS = ("joint_names", "name", "names", "interface_names")
_POINTS = "points"  # A trajectory's. They are moments, so its `joint_names` are not their names.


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
        """Whether a command may hold it: a plain field, a joint's entry, or a trajectory's."""
        *parents, (_, last) = self._steps
        indexed = [step for step in parents if step[1] is not None]
        if self._angle:
            return False
        return last is not None if indexed == [(_POINTS, 0)] else not (indexed or type(last) is int)

    @property
    def is_in_trajectory(self) -> bool:
        return (_POINTS, 0) in self._steps[:-1]

    def read(
        self, message: Any, *, may_be_infinite: bool = False, indexed: IndexedNames | None = None
    ) -> float | None:
        """Return the value, or None if this message is about other joints or frames."""
        value, parents = message, []
        for step, (name, index) in enumerate(self._steps):
            parents.append(value)
            value = self._child(value, name)
            if isinstance(index, str):
                names = self._names_to_choose_from(value, name, parents)
                if index not in names and (index := index.lstrip("/")) not in names:
                    return None
                value = self._element(value, name, names.index(index))
            elif index is not None:
                array, value = value, self._element(value, name, index)
                if indexed is not None and name != _POINTS:
                    names = _element_names(array, parents) or []
                    if len(names) == len(array):
                        indexed.check((self.text, step), names, index)
        if self._angle:
            value = self._angle_of(value, self._angle)
        if not isinstance(value, Real | np.bool_):
            raise InputError(f"'{self.text}' is not one number. Name a field or an element of it.")
        if math.isnan(value):
            raise InputError(f"'{self.text}' is NaN.")
        if math.isinf(value) and not may_be_infinite:
            raise InputError(f"'{self.text}' is {value}.")
        return float(value)

    def write(self, message: Any, value: float) -> None:
        """Set the field of an rclpy message. A joint is added to those that it already names."""
        *steps, (name, joint) = self._steps
        parents = [message]
        for step, index in steps:
            child = self._child(parents[-1], step)
            if index is not None and isinstance(child, list) and not child:
                child.append(self._new_element(parents[-1], step))
            parents.append(child if index is None else self._element(child, step, 0))
        old = self._child(parents[-1], name)
        if joint is None:
            if not isinstance(old, float):
                raise InputError(f"'{self.text}' is not a floating-point field.")
            setattr(parents[-1], name, float(value))  # rclpy corrupts ints and numpy scalars.
            return
        if isinstance(joint, int):
            raise InputError(
                f"'{self.text}' can be read from logs, but a command must name its joints. "
                f"Write the joint's name in place of {joint}."
            )
        joints = _name_list(parents)
        if joints is None or getattr(old, "typecode", None) not in ("d", "f"):
            raise InputError(f"'{self.text}': '{name}' is not an array of the joints' numbers.")
        if joint not in joints:
            joints.append(joint)
        if joints.index(joint) != len(old):
            raise InputError(f"'{name}' must be commanded for every joint, in the same order.")
        old.append(float(value))

    def write_duration(self, message: Any, seconds: float) -> None:
        """Set when the trajectory's point that holds this field is to be reached."""
        for name, index in self._steps[: self._steps.index((_POINTS, 0)) + 1]:
            message = self._child(message, name) if index is None else self._child(message, name)[0]
        duration = self._child(message, "time_from_start")
        duration.sec, duration.nanosec = divmod(round(seconds * 1e9), 10**9)

    def _new_element(self, parent: Any, name: str) -> Any:
        kind = re.search(r"<(\w+)/(\w+)", parent.get_fields_and_field_types()[name])
        if kind is None:
            raise InputError(f"'{self.text}': '{name}' is not an array of messages.")
        return getattr(import_module(f"{kind[1]}.msg"), kind[2])()

    def _names_to_choose_from(self, array: Any, name: str, parents: list[Any]) -> list[str]:
        if not isinstance(array, Sized):
            raise InputError(f"'{self.text}': '{name}' is not an array.")
        names = _element_names(array, parents)
        if names is None and len(array):
            raise InputError(
                f"'{self.text}': the message has no names for the elements of '{name}', such as "
                "a list `name` or `joint_names`. Choose one by its number."
            )
        return names or []

    def _child(self, parent: Any, name: str) -> Any:
        if isinstance(parent, np.ndarray | np.generic):  # Whose attributes are not fields.
            raise InputError(f"'{self.text}': '{name}' follows numbers, which have no fields.")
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


def stamp_ns(message: Any) -> int:
    """A message's stamp, or its first transform's. 0 stands for none, and for a negative one."""
    stamped = next(iter(getattr(message, "transforms", ())), message)
    stamp = getattr(getattr(stamped, "header", None), "stamp", None)
    return 0 if stamp is None else max(stamp.sec * 10**9 + stamp.nanosec, 0)


def field_names(message: Any) -> list[str]:
    """The fields of an rclpy message or of a rosbags dataclass, without its constants."""
    if hasattr(message, "get_fields_and_field_types"):
        return list(message.get_fields_and_field_types())
    return [name for name in getattr(message, "__dataclass_fields__", ()) if name[0].islower()]


def read_array(message: Any, size: int | None, may_be_infinite: Collection[str] = ()) -> np.ndarray:
    """Return the whole `data` field as [size] values; of any size if that is None."""
    try:
        values = np.array(message.data, dtype=np.float64, ndmin=1)
    except (AttributeError, TypeError, ValueError):
        raise InputError("There is no `data` array of numbers. List its `signals`.") from None
    if len(values) == 0 or size not in (None, len(values)):
        raise InputError(f"The array has {len(values)} values, and {size or 'some'} are expected.")
    for index in () if np.isfinite(values).all() else np.flatnonzero(~np.isfinite(values)):
        if np.isnan(values[index]):
            raise InputError(f"'data[{index}]' is NaN.")
        if f"state_{index}" not in may_be_infinite:
            raise InputError(f"'data[{index}]' is infinite.")
    return values


def _index(text: str) -> int | str | None:
    """A position, or a joint's name. Quotes make a name of digits."""
    text = text.strip()
    return int(text) if re.fullmatch(r"-?[0-9]{1,9}", text) else text.strip("'\"") or None


def _element_names(array: Any, parents: list[Any]) -> list[str] | None:
    """The names of an array's elements: their own, or else those of the nearest list of names."""
    if isinstance(array, list) and array:
        if hasattr(array[0], "child_frame_id"):
            return [element.child_frame_id.lstrip("/") for element in array]  # As tf2 does.
        for key in ("name", "joint_name"):
            if isinstance(getattr(array[0], key, None), str):
                return [getattr(element, key) for element in array]
    return _name_list(parents)


def _name_list(parents: list[Any]) -> list[str] | None:
    for parent in reversed(parents):
        for key in _NAME_LISTS:
            if isinstance(names := getattr(parent, key, None), list):
                return names
    return None
