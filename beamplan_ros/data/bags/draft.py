"""A first parameter file for a bag, guessed from its topics' names, types and values."""

import keyword
import re
from dataclasses import replace
from textwrap import fill
from typing import Any

import yaml

from beamplan_ros.data.bags.draft_fields import TF, Signal, find_signals
from beamplan_ros.data.bags.message_types import decoder, is_bulky
from beamplan_ros.data.bags.survey import Topic
from beamplan_ros.errors import InputError
from beamplan_ros.signals.expressions import CONSTANTS
from beamplan_ros.signals.fields import Field
from beamplan_ros.signals.names import listed
from beamplan_ros.signals.topics import ARRAY, TRAJECTORY, TWISTS

_COMMAND_NAME = re.compile(r"cmd|command")
_LIKELY_COMMAND = re.compile(
    r"setpoint|teleop|[/_](drive|ctrl|control|action|joy|reference|throttle|(key|nav|joy)_vel)$|"
    r"(Command|Cmd|Control|Drive|Setpoint|JointTrajectory|JointJog|/Joy)(Stamped)?$"
)
# What a controller's state repeats of its command.
_COMMAND_FIELD = re.compile(r"^[^\[]*(cmd|command|desired|reference|set_?point)|^(error|output)\b")
_PLUMBING = re.compile(
    r"/(reward|reset|tf_static|beamplan/.*|_action/.*)$|^(rcl_interfaces|rosgraph_msgs|gazebo_msgs|"
    r"diagnostic_msgs|lifecycle_msgs|rosbag2_interfaces|visualization_msgs)/|LaserScan|CameraInfo"
)
_ANGLE = re.compile(r"(^|_)(yaw|theta|heading)$")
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


def draft_parameters(topics: list[Topic]) -> tuple[str, list[str]]:
    """Return the file's text, and notes on what it lacks. The text has those as comments."""
    draft = _Draft()
    if images := [topic.name for topic in topics if is_bulky(topic.type)]:
        draft.notes.append(f"Images, point clouds and maps are left out: {listed(images)}.")
    usable = [it for it in topics if it.rate and not _matches(_PLUMBING, it)]
    commands = _commands(usable)
    commanded = next(filter(draft.add_command, commands), None)
    others = [topic for topic in usable if topic not in commands]
    # /tf mostly repeats what other topics say.
    measured = [it for it in others if it.type != TF and draft.add_input(it)]
    measured = measured or [it for it in others if it.type == TF and draft.add_input(it)]
    if unused := [topic.name for topic in commands if topic is not commanded]:
        draft.notes.append(f"These look like commands, and are left out: {listed(unused)}.")
    if commanded is None:
        draft.notes.append("No command was found. Name its topic, type and signals in `command`.")
    if not measured:
        draft.notes.append("No state was found. Name its topics and fields under `inputs`.")
    if draft.constant:
        draft.notes.append(f"These never change in this bag: {listed(draft.constant)}.")
    rate = min((topic.rate for topic in measured if topic.rate), default=10.0)
    if commanded and commanded.rate and commanded.rate > 5:  # Slower is likely a keyboard.
        rate = min(rate, commanded.rate)
    return draft.text(rate), draft.notes


def _matches(pattern: re.Pattern[str], topic: Topic) -> bool:
    return bool(pattern.search(topic.name) or pattern.search(topic.type))


def _commands(topics: list[Topic]) -> list[Topic]:
    """The likeliest first. In the state, any of them would give the action away."""
    found = [topic for topic in topics if _COMMAND_NAME.search(topic.name)]
    found += [it for it in topics if it not in found and _matches(_LIKELY_COMMAND, it)]
    found.sort(key=lambda topic: topic.type not in (*TWISTS, TRAJECTORY, ARRAY))
    twists = [topic for topic in topics if topic.type in TWISTS and topic not in found]
    if not found:
        found, twists = twists[:1], twists[1:]
    sent = {raw for topic in found for _, raw in topic.samples}
    # A multiplexer passes a command on unchanged.
    return found + [it for it in twists if {raw for _, raw in it.samples} <= sent]


class _Draft:
    def __init__(self) -> None:
        self.notes: list[str] = []
        self.constant: list[str] = []
        self._taken: set[str] = set()
        self._inputs: dict[str, Any] = {}
        self._state: list[str] = []
        self._command: dict[str, Any] = {"topic": "/CHOOSE", "type": ARRAY}
        self._action = ["joint_0"]

    def add_command(self, topic: Topic) -> bool:
        messages = self._decode(topic)
        command: dict[str, Any] = {"topic": topic.name, "type": topic.type}
        if topic.type == ARRAY:
            size = max((len(message.data) for message in messages), default=0)
            action = [_unique(f"joint_{index}", self._taken) for index in range(size)]
        else:
            signals = find_signals(topic.type, messages, is_command=True)
            signals = [signal for signal in signals if Field(signal.path).is_settable]
            command["signals"] = self._name(signals, "" if topic.type in TWISTS else "_command")
            action = list(command["signals"])
        if action:
            self._command, self._action = command, action
        elif messages:
            self.notes.append(f"{topic.name} has no field that a command can set.")
        return bool(action)

    def add_input(self, topic: Topic) -> bool:
        found = find_signals(topic.type, self._decode(topic))
        if echoes := [signal.path for signal in found if _COMMAND_FIELD.search(signal.path)]:
            self.notes.append(f"Left out of {topic.name}, as commands: {listed(echoes, most=3)}.")
        found = [replace(it, name=topic.name) if it.path == "data" else it for it in found]
        signals = self._name([signal for signal in found if signal.path not in echoes], "")
        if signals:
            key = _unique(topic.name, set(self._inputs))
            self._inputs[key] = {"topic": topic.name, "type": topic.type, "signals": signals}
        for name in signals:
            self._state += [f"cos({name})", f"sin({name})"] if _ANGLE.search(name) else [name]
        return bool(signals)

    def text(self, rate: float) -> str:
        parameters = {
            "control_rate": float(f"{rate:.2g}"),
            "inputs": self._inputs or {"sensor": {"topic": "/CHOOSE"}},
            **({"state": self._state} if self._state else {}),
            "command": self._command,
            "action": self._action,
            "autostart": False,
            "fallback": 0.0 if self._command["type"] in TWISTS else "CHOOSE",
        }
        file = {"/**": {"ros__parameters": parameters}}
        comments = (fill(it, 100, initial_indent="# ", subsequent_indent="# ") for it in self.notes)
        body = yaml.dump(file, Dumper=_Dumper, sort_keys=False, width=100)
        return _HEADING + "\n".join([*comments, body])

    def _name(self, signals: list[Signal], suffix: str) -> dict[str, str]:
        named = {_unique(signal.name + suffix, self._taken): signal for signal in signals}
        self.constant += [name for name, signal in named.items() if not signal.moves]
        return {name: signal.path for name, signal in named.items()}

    def _decode(self, topic: Topic) -> list[Any]:
        samples = [(channel, raw) for channel, raw in topic.samples if channel.type == topic.type]
        decoders = {channel: decoder(channel) for channel in dict(samples)}
        messages, reason = [], "Its messages are too large."
        for channel, raw in samples:
            try:
                messages.append(decoders[channel](raw))
            except InputError as error:
                reason = str(error)
        if not messages:
            self.notes.append(f"{topic.name} is left out. {reason}")
        return messages


def _unique(text: str, taken: set[str]) -> str:
    """Return a new name that expressions accept and that ROS reads as text, and take it."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")
    if len(name) < 2 or name[0].isdigit() or keyword.iskeyword(name) or name in CONSTANTS:
        name = f"value_{name}"
    while name in taken:
        name = f"other_{name}"
    taken.add(name)
    return name
