"""A first parameter file for a bag, guessed from its topics' names, types and values."""

import keyword
import re
from dataclasses import replace
from textwrap import fill
from typing import Any

import yaml

from beamplan_ros.config.fields import Field
from beamplan_ros.config.topics import ARRAY, TRAJECTORY, TWISTS
from beamplan_ros.data.bags.draft_fields import ODOMETRY, TF, Signal, find_signals
from beamplan_ros.data.bags.draft_pose import Pose, find_pose, is_wheel_angle
from beamplan_ros.data.bags.message_types import is_bulky
from beamplan_ros.data.bags.survey import Topic
from beamplan_ros.errors import InputError
from beamplan_ros.expressions import CONSTANTS
from beamplan_ros.names import listed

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
# What the robot is asked to do. These come seldom, and would set the control rate.
_TASK = re.compile(
    r"/(goal_pose|goal_joints|initialpose|clicked_point|move_base_simple/goal)$|^nav_msgs/msg/Path$"
)
# Nav2's controller sends its commands here, before the velocity smoother and the collision monitor.
_NAV2_COMMAND = re.compile(r"/cmd_vel_nav$")
_NAV2 = re.compile(
    r"/(local|global)_costmap/|/(lookahead|curvature_lookahead)_\w+$|^(nav2_msgs|dwb_msgs|bond)/"
)
_SMOOTHER_TIMEOUT_S = 1.0  # Nav2's stock velocity smoother stops the base after so long.
_NOT_THE_ROBOT = re.compile(r"goal|target|object|obstacle|marker")
_POSITION, _RATE = re.compile("position"), re.compile("vel|speed|effort|torque|force")
_ANGLE = re.compile(r"(^|_)(yaw|theta|heading)$")
_HEADING = """\
# A first mapping, guessed from names and types. Check `command`, keep in `state` only what the
# task needs, and check the `fallback`. docs/your-robot.md explains every key.
"""
_COMMENTS = {
    "model": "What `beamplan train --out` writes. The node needs it; training does not.",
    "autostart": "It starts in shadow mode, and commands only once it is activated.",
    "fallback": "Sent on a fault: 0.0 for velocities and efforts, hold for positions.",
    "path_x": "These make it a base, which follows goals and paths and otherwise stands still.",
    "nav2": "It takes the place of Nav2's controller, with the local costmap: see docs/nav2.md.",
}
# No bag says how large the robot is, and a guess that is too small would look like protection.
_FOOTPRINT = """\
    # To keep clear of what the laser sees, give the robot's radius in metres, or each corner's x
    # and y: [0.3, 0.2, -0.3, 0.2, -0.3, -0.2, 0.3, -0.2]. Until then it avoids nothing.
    # footprint: 0.2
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
    usable = [it for it in usable if not (_matches(_TASK, it) or _matches(_NAV2, it))]
    commands = _commands(usable)
    commanded = next(filter(draft.add_command, commands), None)
    others = [topic for topic in usable if topic not in commands]
    base = draft.add_base(others)
    measured = [base] if base else []
    # /tf mostly repeats what other topics say.
    measured += [it for it in others if it is not base and it.type != TF and draft.add_input(it)]
    measured = measured or [it for it in others if it.type == TF and draft.add_input(it)]
    if unused := [topic.name for topic in commands if topic is not commanded]:
        draft.notes.append(f"These look like commands, and are left out: {listed(unused)}.")
    if commanded is None:
        draft.notes.append("No command was found. Name its topic, type and signals in `command`.")
    if not measured:
        draft.notes.append("No state was found. Name its topics and fields under `inputs`.")
    if commanded and draft.fallback == "CHOOSE":
        draft.notes.append(f"Choose the `fallback`: nothing says what {commanded.name} commands.")
    runs_nav2 = any(_matches(_NAV2, it) or _matches(_NAV2_COMMAND, it) for it in topics)
    if base and runs_nav2 and commanded and commanded.type in TWISTS:
        draft.add_nav2(commanded)
    lasers = [it for it in topics if it.type == "sensor_msgs/msg/LaserScan" and it.messages]
    if base and lasers:
        draft.add_laser(max(lasers, key=lambda it: (it.name.endswith("/scan"), it.messages)))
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
    usual = (*TWISTS, TRAJECTORY, ARRAY)
    found.sort(key=lambda it: (it.type not in usual, not _matches(_NAV2_COMMAND, it)))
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
        self._path: dict[str, str] = {}
        self._scene: dict[str, Any] = {}
        self._messages: dict[str, list[Any]] = {}

    @property
    def fallback(self) -> float | str:
        """Zero throws a position to its origin, and holding keeps a velocity going."""
        if self._command["type"] in TWISTS:
            return 0.0
        fields = " ".join(self._command.get("signals", {}).values())
        words = re.sub(r"\[.*?\]", "", fields)
        words = self._command["topic"] if words in ("", "data") else words
        is_position, is_rate = bool(_POSITION.search(words)), bool(_RATE.search(words))
        return "CHOOSE" if is_position == is_rate else "hold" if is_position else 0.0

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
            self._command = command
            self._action = action
        elif messages:
            self.notes.append(f"{topic.name} has no field that a command can set.")
        return bool(action)

    def add_base(self, topics: list[Topic]) -> Topic | None:
        """Add the topic that has a base's pose, if there is one, and return it."""
        if self.fallback == "hold":  # An arm, whose tip has a pose too.
            return None
        # Odometry is steady and never jumps, unlike a localisation's pose.
        for topic in sorted(
            topics, key=lambda it: (it.type != ODOMETRY, it.type == TF, -it.messages)
        ):
            if _NOT_THE_ROBOT.search(topic.name) or not (pose := self._pose(topic)):
                continue
            found = self._signals(topic)
            if topic.type == TF:
                found = [signal for signal in found if pose.prefix in signal.path]
            usual = {pose.x: "pos_x", pose.y: "pos_y", pose.heading: "yaw"}
            named = self._add(
                topic, [replace(it, name=usual.get(it.path, it.name)) for it in found]
            )
            names = {path: name for name, path in named.items()}
            self._path = {
                "path_x": names[pose.x],
                "path_y": names[pose.y],
                "path_heading": names[pose.heading],
                "path_frame": pose.frame or "odom",
            }
            if not pose.frame:
                self.notes.append(f"{topic.name} names no frame. Check `path_frame`.")
            return topic
        return None

    def add_nav2(self, commanded: Topic) -> None:
        self._scene["nav2"] = True
        if _matches(_NAV2_COMMAND, commanded):
            self._command["timeout"] = _SMOOTHER_TIMEOUT_S
        else:
            self.notes.append(
                "The robot runs Nav2, and the bag has no commands on cmd_vel_nav. Unless "
                f"{commanded.name} is what Nav2's controller publishes, record that topic too."
            )

    def add_laser(self, topic: Topic) -> None:
        self._scene["scan_topic"] = topic.name
        if self._lacks_footprint:
            self.notes.append(
                "It does not avoid obstacles yet. For that, set `footprint`, and also `scan_mount` "
                "unless /tf places the laser."
            )

    @property
    def _lacks_footprint(self) -> bool:
        return "scan_topic" in self._scene and "nav2" not in self._scene

    def add_input(self, topic: Topic) -> bool:
        if self._path and self._pose(topic):
            self.notes.append(f"{topic.name} is left out, as a second pose.")
            return False
        return bool(self._add(topic, self._signals(topic)))

    def _without_unfit(self, topic: Topic, found: list[Signal]) -> list[Signal]:
        if echoes := [signal.path for signal in found if _COMMAND_FIELD.search(signal.path)]:
            self.notes.append(f"Left out of {topic.name}, as commands: {listed(echoes, most=3)}.")
        messages = self._decode(topic)
        if wheels := [it.path for it in found if self._path and is_wheel_angle(it, messages)]:
            self.notes.append(
                f"Left out of {topic.name}, as growing without end: {listed(wheels)}."
            )
        return [it for it in found if it.path not in (*echoes, *wheels)]

    def _signals(self, topic: Topic) -> list[Signal]:
        return find_signals(topic.type, self._decode(topic))

    def _pose(self, topic: Topic) -> Pose | None:
        measured = [it for it in self._signals(topic) if not _COMMAND_FIELD.search(it.path)]
        return find_pose(topic.type, measured, self._decode(topic))

    def _add(self, topic: Topic, found: list[Signal]) -> dict[str, str]:
        """Make these signals part of the state, and return their paths by name."""
        found = [replace(it, name=topic.name) if it.path == "data" else it for it in found]
        signals = self._name(self._without_unfit(topic, found), "")
        if signals:
            key = _unique(topic.name, set(self._inputs))
            self._inputs[key] = {"topic": topic.name, "type": topic.type, "signals": signals}
        for name in signals:
            self._state += [f"cos({name})", f"sin({name})"] if _ANGLE.search(name) else [name]
        return signals

    def text(self, rate: float) -> str:
        parameters = {
            "model": "robot.safetensors",
            "control_rate": float(f"{rate:.2g}"),
            "inputs": self._inputs or {"sensor": {"topic": "/CHOOSE"}},
            **({"state": self._state} if self._state else {}),
            "command": self._command,
            "action": self._action,
            "autostart": False,
            "fallback": self.fallback,
            **self._path,
            **self._scene,
        }
        file = {"/**": {"ros__parameters": parameters}}
        comments = (fill(it, 100, initial_indent="# ", subsequent_indent="# ") for it in self.notes)
        body = yaml.dump(file, Dumper=_Dumper, sort_keys=False, width=100)
        for key, comment in _COMMENTS.items():
            body = body.replace(f"\n    {key}:", f"\n    # {comment}\n    {key}:")
        return _HEADING + "\n".join([*comments, body]) + _FOOTPRINT * self._lacks_footprint

    def _name(self, signals: list[Signal], suffix: str) -> dict[str, str]:
        named = {_unique(signal.name + suffix, self._taken): signal for signal in signals}
        self.constant += [name for name, signal in named.items() if not signal.moves]
        return {name: signal.path for name, signal in named.items()}

    def _decode(self, topic: Topic) -> list[Any]:
        if topic.name in self._messages:
            return self._messages[topic.name]
        samples = [(channel, raw) for channel, raw in topic.samples if channel.type == topic.type]
        messages, reason = [], "Its messages are too large."
        for channel, raw in samples:
            try:
                messages.append(channel.decode(raw))
            except InputError as error:
                reason = str(error)
        if not messages:
            self.notes.append(f"{topic.name} is left out. {reason}")
        self._messages[topic.name] = messages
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
