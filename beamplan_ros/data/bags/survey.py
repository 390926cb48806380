"""A bag's topics at a glance, for someone who has no mapping yet."""

from array import array
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from beamplan_ros.config.topics import TWISTS
from beamplan_ros.data.bags.files import open_bag
from beamplan_ros.data.bags.message_types import Channel, is_bulky
from beamplan_ros.data.recording import SECOND, usual_interval
from beamplan_ros.data.restarts import reversals

_LARGEST_SAMPLE = 64 * 1024  # Bytes. An image inside a custom type stays undecoded too.
_SAMPLE_BYTES = 128 * 1024  # Of each topic.
_TWIST_SAMPLE_BYTES = 4 * 2**20  # A key may be pressed only once.


@dataclass(frozen=True)
class Topic:
    name: str
    type: str
    messages: int
    rate: float | None  # Hz, while it is not silent.
    longest_gap: float | None  # Seconds.
    samples: list[tuple[Channel, bytes]]  # Different messages from all over the bag, undecoded.


def survey_bag(files: list[Path]) -> tuple[list[Topic], list[str]]:
    """Return the topics, and notes on any damage."""
    with open_bag(files) as bag:
        types = {channel.topic: channel.type for channel in bag.channels}
        counts = Counter[str]()
        for channel in bag.channels:
            counts[channel.topic] += channel.count
        times = {name: array("q") for name, kind in types.items() if not is_bulky(kind)}
        samples: dict[str, dict[tuple[Channel, bytes], None]] = defaultdict(dict)
        random = Random(0)  # Every n-th message could always be the same publisher's.
        for channel, time, raw in bag.messages(times):
            times[name := channel.topic].append(time)
            budget = _TWIST_SAMPLE_BYTES if channel.type in TWISTS else _SAMPLE_BYTES
            is_drawn = not samples[name] or random.random() * counts[name] * len(raw) < budget
            if is_drawn and len(raw) <= _LARGEST_SAMPLE:
                samples[name][channel, raw] = None
    topics = [
        Topic(name, types[name], counts[name], *_pace(times.get(name, [])), list(samples[name]))
        for name in sorted(types)
    ]
    return topics, bag.notes


def _pace(received: Any) -> tuple[float | None, float | None]:
    times = np.array(received, np.int64)
    if not len(reversals(times)):  # Sorted, the runs of a clock that starts again would interleave.
        times.sort()
    if not (interval := usual_interval(times)):
        return None, None
    return SECOND / interval, float(np.diff(times).max()) / SECOND
