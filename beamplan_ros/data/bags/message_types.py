"""Decoding a bag's messages with no ROS: by its own definitions, or else by installed ones."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from rosbags.serde import SerdeError
from rosbags.typesys import (
    Stores,
    TypesysError,
    get_types_from_idl,
    get_types_from_msg,
    get_typestore,
)
from rosbags.typesys.store import Typestore

from beamplan_ros.errors import InputError

_BULKY = re.compile(r"Image|Video|PointCloud|OccupancyGrid|Costmap|Octomap")


@dataclass(eq=False)
class Channel:
    """One topic's messages of one type, in one file."""

    topic: str
    type: str
    encoding: str  # Of the messages: "cdr" in ROS 2.
    language: str  # Of the definition, such as "ros2msg" or "ros2idl".
    definition: str
    count: int = 0

    def decode(self, raw: bytes) -> Any:
        if isinstance(self._types, str):
            raise InputError(self._types)
        # rclpy's serialize_message leaves spare bytes for each empty array, which rosbags refuses.
        for spare in (0, 4, 8, 12):
            with suppress(SerdeError, KeyError, ValueError):
                return self._types.deserialize_cdr(raw[: len(raw) - spare], self.type)
        raise InputError(f"It does not fit the definition of {self.type}.")

    @cached_property
    def _types(self) -> Typestore | str:
        """The definitions that its messages need, or else why they cannot be decoded."""
        if is_bulky(self.type):
            return f"A {self.type} is never decoded. Leave it out."
        if self.encoding not in ("cdr", ""):
            return f"It is encoded as {self.encoding}. Convert it to ROS 2's CDR."
        try:
            return _store(self.type, self.language, self.definition)
        except InputError as error:
            return str(error)
        except (TypesysError, LookupError, RecursionError, SyntaxError, ValueError) as error:
            reason = " ".join(str(error).split())[:80]
            return f"The definition of {self.type} cannot be read ({reason})."


def is_bulky(message_type: str) -> bool:
    """Images and the like, which are never decoded."""
    return bool(_BULKY.search(message_type))


@cache
def _store(name: str, language: str, text: str) -> Typestore:
    if not text.strip() or language not in ("ros2msg", "ros2idl", "omgidl"):
        # Bags hold definitions since Iron, so this one is likely from Humble or before.
        store = get_typestore(Stores.ROS2_HUMBLE)
        _add_installed(store, name)
        return store
    store = get_typestore(Stores.EMPTY)
    if language == "ros2msg":
        types = get_types_from_msg(text, name)
    else:
        # What a part includes follows it as a part of its own.
        text = re.sub(r"(?m)^[ \t]*#.*$", "", text)
        parts = filter(str.strip, re.split(r"={80}\s+IDL: .*\n", text))
        types = {key: value for part in parts for key, value in get_types_from_idl(part).items()}
    store.register(types)
    store.get_msgdef(name)  # Which fails now if a type inside it is not defined.
    return store


def _add_installed(store: Typestore, name: str) -> None:
    """Register a type, and those inside it, from the .msg files of a sourced workspace."""
    if name in store.types:
        return
    prefixes = filter(None, os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep))
    files = (Path(prefix, "share", f"{name}.msg") for prefix in prefixes)
    file = next(filter(Path.is_file, files), None) if re.fullmatch(r"\w+/msg/\w+", name) else None
    if file is None:
        raise InputError(
            f"The bag does not define {name}. Source the ROS workspace that has this type, "
            "and try again."
        )
    types = get_types_from_msg(file.read_text(encoding="utf-8"), name)
    store.register(types)
    for inner in re.findall(r"\w+/msg/\w+", repr(types[name][1])):
        _add_installed(store, inner)
