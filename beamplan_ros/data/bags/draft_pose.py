"""Where a topic holds a base's pose, which a first mapping needs for goals and paths."""

import math
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from beamplan_ros.config.fields import Field
from beamplan_ros.data.bags.draft_fields import TF, Signal
from beamplan_ros.errors import InputError

# A pose's x, y and heading after a prefix, as in Pose, Transform and Pose2D.
_LAYOUTS = (
    ("{}position.x", "{}position.y", "yaw({}orientation)"),
    ("{}translation.x", "{}translation.y", "yaw({}rotation)"),
    *(("{}x", "{}y", f"{{}}{angle}") for angle in ("theta", "yaw", "heading")),
)
_BASE_FRAME = re.compile(r"transforms\[([^\]]*base[^\]]*)\]")  # REP 105 has base_link.


@dataclass(frozen=True)
class Pose:
    x: str  # These three are fields' paths.
    y: str
    heading: str
    prefix: str  # Of each.
    frame: str  # Empty where the messages name none.


def find_pose(kind: str, signals: list[Signal], messages: list[Any]) -> Pose | None:
    paths = [signal.path for signal in signals]
    for layout in _LAYOUTS:
        end = layout[0].format("")
        for prefix in (path.removesuffix(end) for path in paths if path.endswith(end)):
            x, y, heading = (part.format(prefix) for part in layout)
            child = _BASE_FRAME.match(prefix)
            if y in paths and heading in paths and (child or kind != TF):
                return Pose(x, y, heading, prefix, _frame(messages, child[1] if child else None))
    return None


def is_wheel_angle(signal: Signal, messages: list[Any]) -> bool:
    """Whether it is the position of a joint that turns on and on, and so leaves any range."""
    if not signal.path.startswith("position["):
        return False
    field, angles = Field(signal.path), []
    for message in messages:
        with suppress(InputError):
            angles.append(field.read(message))
    known = [angle for angle in angles if angle is not None]
    return max(known) - min(known) > math.tau


def _frame(messages: list[Any], child: str | None) -> str:
    if child:
        messages = [it for each in messages for it in each.transforms if it.child_frame_id == child]
    frames = Counter(getattr(getattr(it, "header", None), "frame_id", "") for it in messages)
    return max(frames, key=frames.__getitem__).lstrip("/")  # ROS 1 allowed that slash.
