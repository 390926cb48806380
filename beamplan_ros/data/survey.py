"""A bag's topics at a glance, for someone who has no mapping yet."""

from array import array
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from beamplan_ros.data.bag_files import open_bag
from beamplan_ros.data.message_types import decoder, is_bulky
from beamplan_ros.data.recording import SECOND, usual_interval
from beamplan_ros.errors import InputError

_LARGEST_EXAMPLE = 64 * 1024  # Bytes. An image inside a custom type stays undecoded too.


@dataclass(frozen=True)
class Topic:
    name: str
    type: str
    messages: int
    rate: float | None  # Hz, while it is not silent.
    longest_gap: float | None  # Seconds.
    example: Any  # Its first message, or None if that cannot or should not be decoded.


def survey_bag(files: list[Path]) -> tuple[list[Topic], list[str]]:
    """Return the topics, and notes on any damage."""
    with open_bag(files) as bag:
        types = {connection.topic: connection.msgtype for connection in bag.connections}
        counts = dict.fromkeys(types, 0)
        for connection in bag.connections:
            counts[connection.topic] += connection.msgcount
        times = {name: array("q") for name, kind in types.items() if not is_bulky(kind)}
        examples = {}
        for connection, time, raw in bag.messages(set(times)):
            if not times[connection.topic] and len(raw) <= _LARGEST_EXAMPLE:
                with suppress(InputError):
                    examples[connection.topic] = decoder(connection)(raw)
            times[connection.topic].append(time)
    topics = [
        Topic(name, types[name], counts[name], *_pace(times.get(name, [])), examples.get(name))
        for name in sorted(types)
    ]
    return topics, bag.notes


def _pace(received: Any) -> tuple[float | None, float | None]:
    times = np.sort(np.array(received, np.int64))
    if not (interval := usual_interval(times)):
        return None, None
    return SECOND / interval, float(np.diff(times).max()) / SECOND
