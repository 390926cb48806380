"""Decoding a bag's messages with no ROS: by its own definitions, or else by installed ones."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from rosbags.interfaces import Connection, MessageDefinitionFormat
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


def is_bulky(message_type: str) -> bool:
    """Images and the like, which are never decoded."""
    return bool(_BULKY.search(message_type))


def decoder(connection: Connection) -> Callable[[bytes], Any]:
    name, definition = connection.msgtype, connection.msgdef
    if is_bulky(name):
        raise InputError(f"{connection.topic} is a {name}, which is never decoded. Leave it out.")
    try:
        store = _store(name, definition.format, definition.data)
    except TypesysError as error:
        raise InputError(f"The definition of {name} cannot be read: {error}") from error
    return partial(_decode, store, name)


def _decode(store: Typestore, name: str, raw: bytes) -> Any:
    # rclpy's serialize_message leaves spare bytes for each empty array, which rosbags refuses.
    for spare in (0, 4, 8, 12):
        with suppress(SerdeError, KeyError, ValueError):
            return store.deserialize_cdr(raw[: len(raw) - spare], name)
    raise InputError(f"It does not fit the definition of {name}.")


@cache
def _store(name: str, form: MessageDefinitionFormat, text: str) -> Typestore:
    if not text.strip():
        # Bags hold definitions since Iron, so this one is from Humble or before.
        store = get_typestore(Stores.ROS2_HUMBLE)
        _add_installed(store, name)
        return store
    store = get_typestore(Stores.EMPTY)
    if form == MessageDefinitionFormat.MSG:
        types = get_types_from_msg(text, name)
    else:
        parts = filter(str.strip, re.split(r"={80}\nIDL: .*\n", text))
        types = {key: value for part in parts for key, value in get_types_from_idl(part).items()}
    store.register(types)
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
