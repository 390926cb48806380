"""A bag's topics, read through the mapping into streams of signals."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from beamplan_ros.data.bag_files import Bag, open_bag
from beamplan_ros.data.limits import check_size
from beamplan_ros.data.message_types import decoder
from beamplan_ros.data.options import ReadOptions
from beamplan_ros.data.recording import SECOND, Recording, Stream
from beamplan_ros.errors import InputError
from beamplan_ros.signals.fields import Field
from beamplan_ros.signals.names import listed, suggest
from beamplan_ros.signals.topics import Input

_CLOCK = "/clock"
_MOST_REASONS = 5


class MissingTopicError(InputError):
    """The bag has no messages on a topic that the mapping needs."""


class _Collector:
    """The values of one topic's usable messages, packed as tightly as an array."""

    def __init__(self, source: Input, topic: str, size: int | None = None) -> None:
        self.source, self.topic, self.size = source, topic, size
        self.times, self.values = array("q"), array("d")
        self.dropped = Counter[str]()

    def add(self, message: Any, time: int) -> None:
        try:
            row = self.source.read(message, self.size)
        except InputError as error:
            self.drop(str(error))
        else:
            self.size = len(row)
            self.times.append(time)
            self.values.frombytes(row.tobytes())

    def drop(self, reason: str) -> None:
        known = reason in self.dropped or len(self.dropped) < _MOST_REASONS
        self.dropped[reason if known else f"{self.topic}: Other faults."] += 1

    def table(self) -> tuple[np.ndarray, np.ndarray]:
        """Return times [messages] and values [messages, size], in order of time."""
        if not self.times:
            reason = next(iter(self.dropped), "They were lost.")
            raise InputError(f"No message on {self.topic} is usable. {reason}")
        times = np.frombuffer(self.times, np.int64)
        values = np.frombuffer(self.values).reshape(len(times), -1)
        order = slice(None) if (np.diff(times) >= 0).all() else np.argsort(times, kind="stable")
        return times[order], values[order]


def read_bag(files: list[Path], options: ReadOptions) -> Recording:
    mapping = options.mapping
    with open_bag(files) as bag:
        inputs = [_Collector(source, _need(bag, source.topic)) for source in mapping.inputs]
        action_dim = len(mapping.formulas.action) or None
        commands = _Collector(mapping.command, _need(bag, mapping.command.topic), action_dim)
        rewards = _optional(bag, Input(mapping.reward_topic or ""), size=1)
        clock_fields = {"sec": Field("clock.sec"), "nanosec": Field("clock.nanosec")}
        clock = _optional(bag, Input(_CLOCK, signals=clock_fields))
        collectors = [*inputs, commands, *filter(None, [rewards, clock])]
        resets = _collect(bag, collectors)
    notes = bag.notes + [
        f"Dropped {count:,} messages. {reason}"
        for collector in collectors
        for reason, count in collector.dropped.items()
    ]
    if rewards is None and mapping.reward_topic not in (None, "reward"):
        notes.append(f"It has no messages on {mapping.reward_topic}, and so no rewards.")
    node_time, jumps = _node_clock(clock, options.use_sim_time, notes)

    def stream(collector: _Collector, names: Callable[[int], list[str]]) -> Stream:
        times, values = collector.table()
        return Stream(names(values.shape[1]), node_time(times), values)

    measured = [stream(collector, collector.source.names) for collector in inputs]
    commanded = stream(commands, mapping.formulas.action_names)
    mapping.check_names(len(measured[0].names), len(commanded.names))
    return Recording(
        mapping.formulas,
        [part for whole in measured for part in _by_presence(whole)],
        commanded,
        stream(rewards, lambda _: ["reward"]) if rewards else None,
        resets=np.union1d(node_time(resets), jumps),
        notes=notes,
    )


def _find(bag: Bag, topic: str) -> str | None:
    """The bag's name for a topic. A relative name matches in whichever namespace has it."""
    recorded = sorted({connection.topic for connection in bag.connections if connection.msgcount})
    found = [name for name in recorded if name in (topic, f"/{topic}")]
    found = found or [name for name in recorded if topic and name.endswith(f"/{topic}")]
    if len(found) > 1:
        raise MissingTopicError(f"'{topic}' could be any of {listed(found)}. Give its full name.")
    return found[0] if found else None


def _need(bag: Bag, topic: str) -> str:
    if found := _find(bag, topic):
        return found
    recorded = sorted({connection.topic for connection in bag.connections if connection.msgcount})
    raise MissingTopicError(
        f"It has no messages on '{topic}'. {suggest(topic, recorded)} Name its topics with "
        "--config; without that, `beamplan inspect` prints a first mapping to edit."
    )


def _optional(bag: Bag, source: Input, size: int | None = None) -> _Collector | None:
    topic = _find(bag, source.topic)
    return _Collector(source, topic, size) if topic else None


def _collect(bag: Bag, collectors: list[_Collector]) -> np.ndarray:
    """Give each collector its topic's messages, decoding no others. Return the resets' times."""
    listeners = defaultdict(list)
    for collector in collectors:
        listeners[collector.topic].append(collector)
    decoders = {}
    for connection in bag.connections:
        if connection.topic in listeners:
            check_size(connection.topic, connection.msgcount, 1)
            decoders[id(connection)] = decoder(connection)
    empties = (it.topic for it in bag.connections if it.msgtype == "std_msgs/msg/Empty")
    reset_topics, resets = {topic for topic in empties if topic.endswith("/reset")}, []
    for connection, time, raw in bag.messages({*listeners, *reset_topics}):
        if connection.topic in reset_topics:
            resets.append(time)
            continue
        try:
            message = decoders[id(connection)](raw)
        except InputError as error:
            for collector in listeners[connection.topic]:
                collector.drop(f"{connection.topic}: {error}")
            continue
        for collector in listeners[connection.topic]:
            collector.add(message, time)
    return np.array(resets, np.int64)


def _by_presence(stream: Stream) -> list[Stream]:
    """Part a topic's signals by the messages that carry them: joints may be published apart."""
    present = ~np.isnan(stream.values)
    if present.all():
        return [stream]
    groups = defaultdict(list)
    for column, name in enumerate(stream.names):
        if not present[:, column].any():
            raise InputError(f"No message names the joint of '{name}'. Check its spelling.")
        groups[present[:, column].tobytes()].append(column)
    return [
        Stream([stream.names[c] for c in group], stream.times[rows], stream.values[rows][:, group])
        for group in groups.values()
        for rows in [present[:, group[0]]]
    ]


def _node_clock(
    clock: _Collector | None, use_sim_time: bool, notes: list[str]
) -> tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]:
    """Return a map from the bag's times to those of the node's clock, and when that jumped back."""
    unchanged = (lambda times: times), np.zeros(0, np.int64)
    if clock is None or len(set(clock.times[:: max(len(clock.times) - 1, 1)])) < 2:
        return unchanged
    received, values = clock.table()
    advances = np.diff(values, axis=0, prepend=values[:1]) @ [SECOND, 1]
    simulated = np.cumsum(np.maximum(advances, 0))
    elapsed = received - received[0]
    if not use_sim_time:
        if abs((speed := simulated[-1] / elapsed[-1]) - 1) > 0.02:
            notes.append(
                f"Its {_CLOCK} ran at {speed:.2f} of real time. If the node will follow that "
                "clock, set `use_sim_time: true` in the configuration."
            )
        return unchanged

    def node_time(times: np.ndarray) -> np.ndarray:
        since = times - received[0]
        beyond = since - since.clip(0, elapsed[-1])  # Before and after the clock: at real speed.
        return np.interp(since, elapsed, simulated).astype(np.int64) + beyond

    return node_time, simulated[advances < 0].astype(np.int64)
