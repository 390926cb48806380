"""A first parameter file for a bag, guessed from its topics' names and types."""

import keyword
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import yaml

from beamplan_ros.data.survey import Topic
from beamplan_ros.errors import InputError
from beamplan_ros.signals.expressions import CONSTANTS
from beamplan_ros.signals.fields import Field, field_names
from beamplan_ros.signals.topics import ARRAY, TWISTS

_COMMAND_NAME = re.compile(r"cmd|command")
_PLUMBING = re.compile(
    r"/(reward|reset|beamplan/.*)$|^(rcl_interfaces|rosgraph_msgs|tf2_msgs|diagnostic_msgs|"
    r"gazebo_msgs|lifecycle_msgs|rosbag2_interfaces|visualization_msgs)/|LaserScan|CameraInfo"
)
_ANGLE = re.compile(r"(^|_)(yaw|theta|heading)$")
_MOST_ELEMENTS = 64
_PLANAR_TWIST = {"forward": "linear.x", "turn": "angular.z"}
_USUAL_SIGNALS = {
    "nav_msgs/msg/Odometry": {
        "pos_x": "pose.pose.position.x",
        "pos_y": "pose.pose.position.y",
        "yaw": "yaw(pose.pose.orientation)",
        "speed": "twist.twist.linear.x",
        "yaw_rate": "twist.twist.angular.z",
    },
    "sensor_msgs/msg/Imu": {
        **{angle: f"{angle}(orientation)" for angle in ("roll", "pitch")},
        **{f"gyro_{axis}": f"angular_velocity.{axis}" for axis in "xyz"},
    },
}
_HEADING = """\
# A first mapping, guessed from names and types. Check `command`, keep in `state` only what the
# task needs, and choose the `fallback`. docs/your-robot.md explains every key.
"""


class _Dumper(yaml.SafeDumper):
    """Writes lists on one line, and maps as blocks."""

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=True)


_Dumper.add_representer(list, _Dumper.represent_list)
# ROS reads these as true and false, so they need quotes.
_Dumper.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile("^[yYnN]$"), list("yYnN"))


def draft_parameters(topics: list[Topic]) -> str:
    usable = [
        topic
        for topic in topics
        if topic.rate and not _PLUMBING.search(topic.name) and not _PLUMBING.search(topic.type)
    ]
    usable = [topic for topic in usable if _signals(topic)]
    commands = [topic for topic in usable if _COMMAND_NAME.search(topic.name)]
    commands += [topic for topic in usable if topic.type in TWISTS]
    taken: set[str] = set()
    command, action = _command(commands[0] if commands else None, taken)
    measured = [topic for topic in usable if topic not in commands[:1] and not _is_echo(topic)]
    inputs: dict[str, Any] = {}
    state = []
    for topic in measured:
        signals = {_unique(name, taken): path for name, path in _signals(topic).items()}
        name = _unique(topic.name, set(inputs))
        inputs[name] = {"topic": topic.name, "type": topic.type, "signals": signals}
        for name in signals:
            state += [f"cos({name})", f"sin({name})"] if _ANGLE.search(name) else [name]
    rate = min((topic.rate for topic in measured if topic.rate), default=10.0)
    if commands and commands[0].rate and commands[0].rate > 5:  # Slower is likely a keyboard.
        rate = min(rate, commands[0].rate)
    parameters = {
        "control_rate": float(f"{rate:.2g}"),
        "inputs": inputs,
        "state": state,
        "command": command,
        "action": action,
        "autostart": False,
        "fallback": 0.0 if command["type"] in TWISTS else "CHOOSE",
    }
    file = {"/**": {"ros__parameters": parameters}}
    return _HEADING + yaml.dump(file, Dumper=_Dumper, sort_keys=False, width=100)


def _is_echo(topic: Topic) -> bool:
    """A command on its way through a multiplexer would give the action away."""
    return bool(_COMMAND_NAME.search(topic.name))


def _command(topic: Topic | None, taken: set[str]) -> tuple[dict[str, Any], list[str]]:
    if topic is None:
        return {"topic": "/CHOOSE", "type": ARRAY}, ["joint_0"]
    command: dict[str, Any] = {"topic": topic.name, "type": topic.type}
    if topic.type == ARRAY:
        return command, [_unique(f"joint_{i}", taken) for i in range(len(topic.example.data))]
    paths = _PLANAR_TWIST if topic.type in TWISTS else _signals(topic)
    suffix = "" if topic.type in TWISTS else "_command"
    command["signals"] = {_unique(name + suffix, taken): path for name, path in paths.items()}
    return command, list(command["signals"])


def _signals(topic: Topic) -> dict[str, str]:
    """The fields that hold a usable number in the topic's first message, by a name for each."""
    message = topic.example
    if message is None:
        return {}
    if topic.type == "sensor_msgs/msg/JointState":
        kinds = ("position", "velocity", "effort")
        paths = {f"{joint}_{kind}": f"{kind}[{joint}]" for kind in kinds for joint in message.name}
    else:
        paths = _USUAL_SIGNALS.get(topic.type) or {
            "_".join(re.findall(r"\w+", path)[-2:]) if "(" not in path else "yaw": path
            for path in _paths(message, "")
        }
    return {name: path for name, path in paths.items() if _is_readable(path, message)}


def _paths(value: Any, path: str) -> Iterator[str]:
    if isinstance(value, float):
        yield path
    elif isinstance(value, np.ndarray):
        if value.dtype.kind == "f" and len(value) <= _MOST_ELEMENTS and "covariance" not in path:
            yield from (f"{path}[{index}]" for index in range(len(value)))
    elif field_names(value) == list("xyzw"):
        yield f"yaw({path})"
    else:
        for name in field_names(value):
            yield from _paths(getattr(value, name), f"{path}.{name}".lstrip("."))


def _is_readable(path: str, message: Any) -> bool:
    try:
        return Field(path).read(message) is not None
    except InputError:
        return False


def _unique(text: str, taken: set[str]) -> str:
    """Return a new name that expressions accept and that ROS reads as text, and take it."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")
    if len(name) < 2 or name[0].isdigit() or keyword.iskeyword(name) or name in CONSTANTS:
        name = f"value_{name}"
    while name in taken:
        name = f"other_{name}"
    taken.add(name)
    return name
