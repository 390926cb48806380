"""The fields of a topic that a first mapping should offer, judged by sampled messages."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from beamplan_ros.config.fields import Field, field_names
from beamplan_ros.config.topics import TRAJECTORY, TWISTS
from beamplan_ros.errors import InputError

TF = "tf2_msgs/msg/TFMessage"
ODOMETRY = "nav_msgs/msg/Odometry"
_MOST_ELEMENTS = 64
_MOST_LAYOUTS = 100  # The messages in which paths are looked for.
_NO_SIGNAL = re.compile(r"header|stamp|covariance|layout|time_from_start|(^|_)(seq|id)$")
_TWIST = {
    **{"forward": "linear.x", "sideways": "linear.y", "climb": "linear.z"},
    **{"roll_rate": "angular.x", "pitch_rate": "angular.y", "turn": "angular.z"},
}
_ODOMETRY = {
    **{f"pos_{axis}": f"pose.pose.position.{axis}" for axis in "xyz"},
    **{angle: f"{angle}(pose.pose.orientation)" for angle in ("roll", "pitch", "yaw")},
    "speed": "twist.twist.linear.x",
    **{f"speed_{axis}": f"twist.twist.linear.{axis}" for axis in "yz"},
    **{f"{angle}_rate": f"twist.twist.angular.{x}" for angle, x in (("roll", "x"), ("pitch", "y"))},
    "yaw_rate": "twist.twist.angular.z",
}
_IMU = {
    **{angle: f"{angle}(orientation)" for angle in ("roll", "pitch", "yaw")},
    **{f"gyro_{axis}": f"angular_velocity.{axis}" for axis in "xyz"},
    **{f"accel_{axis}": f"linear_acceleration.{axis}" for axis in "xyz"},
}
# Each type's fields, and those of them that are offered even if they stand still.
_KNOWN = {
    ODOMETRY: (_ODOMETRY, {"pos_x", "pos_y", "yaw", "speed", "yaw_rate"}),
    "sensor_msgs/msg/Imu": (_IMU, {"roll", "pitch", "gyro_x", "gyro_y", "gyro_z"}),
}
Candidate = tuple[str, str, bool]  # A name, a path, and whether it is offered if it stands still.


@dataclass(frozen=True)
class Signal:
    name: str
    path: str
    moves: bool


def find_signals(kind: str, messages: list[Any], *, is_command: bool = False) -> list[Signal]:
    """Return the fields that move, and those that such a type usually has."""
    layouts = messages[:: len(messages) // _MOST_LAYOUTS + 1]
    candidates = {it[1]: it for each in layouts for it in _candidates(kind, each, is_command)}
    if is_command and kind in TWISTS:
        messages = [getattr(message, "twist", message) for message in messages]
    signals = []
    for name, path, is_usual in candidates.values():
        values = _values(path, messages)
        # A command that is left out is sent as zero, so any other constant is kept.
        is_needed = is_command and kind in TWISTS and any(values)
        if len(values) > 1 or (values and (is_usual or is_needed)):
            signals.append(Signal(name, path, moves=len(values) > 1))
    return signals


def _candidates(kind: str, message: Any, is_command: bool) -> Iterator[Candidate]:
    if is_command and kind in TWISTS:
        yield from ((name, path, name in ("forward", "turn")) for name, path in _TWIST.items())
    elif kind in _KNOWN:
        paths, usual = _KNOWN[kind]
        yield from ((name, path, name in usual) for name, path in paths.items())
    elif kind == "sensor_msgs/msg/JointState":
        for part in ("position", "velocity", "effort"):
            yield from ((f"{it}_{part}", f"{part}[{_key(it)}]", True) for it in message.name)
    elif kind == TRAJECTORY:
        # joint_trajectory_controller refuses a last point whose velocity is not zero.
        yield from ((it, f"points[0].positions[{_key(it)}]", True) for it in message.joint_names)
    elif kind == TF:
        for each in message.transforms:
            root = f"transforms[{_key(each.child_frame_id)}].transform"
            for name, path, _ in _walk(each.transform, root):
                yield f"{each.child_frame_id}_{name.rpartition('_')[2]}", path, False
    else:
        yield from _walk(message, "")


def _walk(value: Any, path: str) -> Iterator[Candidate]:
    name = "_".join(re.findall(r"\w+", path)[-2:])
    if isinstance(value, float | int):
        yield name, path, isinstance(value, float)
    elif isinstance(value, np.ndarray):
        if value.dtype.itemsize > 1 and len(value) <= _MOST_ELEMENTS:
            for index, element in enumerate(value.tolist()):
                yield from _walk(element, f"{path}[{index}]")
    elif field_names(value) == list("xyzw") and path:
        yield from ((it, f"{it}({path})", it == "yaw") for it in ("roll", "pitch", "yaw"))
    else:
        for child in field_names(value):
            if not _NO_SIGNAL.search(child):
                yield from _walk(getattr(value, child), f"{path}.{child}".lstrip("."))


def _key(name: str) -> str:
    return f"'{name}'" if name.lstrip("-").isdigit() else name


def _values(path: str, messages: list[Any]) -> set[float]:
    """The first two different values. None, if the field would drop most of the messages."""
    values: set[float] = set()
    failures = 0
    with suppress(InputError):  # A name that no path can hold.
        field = Field(path)
        for tried, message in enumerate(messages, start=1):
            try:
                if (value := field.read(message)) is not None:
                    values.add(round(value, 9))
            except InputError:
                failures += 1
            if len(values) > 1 and failures <= tried / 2:
                return values
    return values if failures <= len(messages) / 2 else set()
