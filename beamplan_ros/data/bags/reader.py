"""A bag's topics, read through the mapping into streams of signals."""

from array import array
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from beamplan_ros.config.fields import Field
from beamplan_ros.config.indexed_names import ChangingIndexError
from beamplan_ros.config.topics import Input
from beamplan_ros.data.bags.clock import Arrivals, node_times
from beamplan_ros.data.bags.files import Bag, open_bag
from beamplan_ros.data.bags.namespaces import resolve_topics
from beamplan_ros.data.errors import check_size
from beamplan_ros.data.options import ReadOptions
from beamplan_ros.data.recording import SECOND, Recording, Stream, by_presence
from beamplan_ros.errors import InputError

_CLOCK = Input("/clock", signals={"sec": Field("clock.sec"), "nanosec": Field("clock.nanosec")})
_MOST_REASONS = 5


class _Collector:
    """The values of one topic's usable messages, packed as tightly as an array."""

    def __init__(self, source: Input, topic: str | None, size: int | None = None) -> None:
        self.source = replace(source)  # A copy, which has seen no other bag's names.
        self.topic = topic
        self.size = size
        self._positions = array("q")
        self._values = array("d")
        self.dropped = Counter[str]()

    def add(self, message: Any, position: int) -> None:
        try:
            row = self.source.read(message, self.size)
        except ChangingIndexError:
            raise
        except InputError as error:
            self.drop(str(error))
        else:
            self.size = len(row)
            self._positions.append(position)
            self._values.frombytes(row.tobytes())

    def drop(self, reason: str) -> None:
        known = reason in self.dropped or len(self.dropped) < _MOST_REASONS
        self.dropped[reason if known else f"{self.topic}: Other faults."] += 1

    def check_any(self) -> None:
        if not self._positions:
            reason = next(iter(self.dropped), "They were lost.")
            raise InputError(f"No message on {self.topic} is usable. {reason}")

    @property
    def positions(self) -> np.ndarray:
        """The places [messages] of its messages among all that were read."""
        return np.frombuffer(self._positions, np.int64)

    @property
    def values(self) -> np.ndarray:
        """[messages, size]"""
        return np.frombuffer(self._values).reshape(-1, self.size or 1)


def read_bag(files: list[Path], options: ReadOptions) -> Recording:
    mapping, formulas = options.mapping, options.mapping.formulas
    reward_topic = mapping.reward_topic or ""
    with open_bag(files) as bag:
        recorded = sorted({channel.topic for channel in bag.channels if channel.count})
        needed = [source.topic for source in (*mapping.inputs, mapping.command)]
        topics = resolve_topics(recorded, needed, [reward_topic, _CLOCK.topic])
        inputs = [_Collector(source, topics[source.topic]) for source in mapping.inputs]
        command_topic = topics[mapping.command.topic]
        commands = _Collector(mapping.command, command_topic, len(formulas.action) or None)
        rewards = _Collector(Input(reward_topic), topics.get(reward_topic), size=1)
        clock = _Collector(_CLOCK, topics.get(_CLOCK.topic), size=2)
        collectors = [*inputs, commands, rewards, clock]
        stamps, resets = _collect(bag, collectors)
    wants_rewards = reward_topic not in ("", "reward")
    for collector in [*inputs, commands, *[rewards] * (wants_rewards and bool(rewards.topic))]:
        collector.check_any()
    notes = bag.notes + [
        f"Dropped {count:,} messages. {reason}"
        for collector in collectors
        for reason, count in collector.dropped.items()
    ]
    if wants_rewards and not rewards.topic:
        notes.append(f"It has no messages on {reward_topic}, and so no rewards.")
    mapping.check_names(inputs[0].values.shape[1], commands.values.shape[1])

    parts = [part for collector in inputs for part in _parts(collector)]
    simulated = clock.values.astype(np.int64) @ [SECOND, 1]
    others = commands.positions, rewards.positions, clock.positions
    arrivals = Arrivals(stamps, [positions for _, positions, _ in parts], *others, simulated)
    times, restarts = node_times(arrivals, options.use_sim_time, notes)

    def stream(names: list[str], collector: _Collector) -> Stream:
        return Stream.in_order(names, times[collector.positions], collector.values)

    return Recording(
        formulas,
        [Stream.in_order(names, times[positions], values) for names, positions, values in parts],
        stream(formulas.action_names(commands.values.shape[1]), commands),
        stream(["reward"], rewards) if len(rewards.positions) else None,
        resets=times[resets],
        restarts=restarts,
        indexed=[collector.source.indexed for collector in [*inputs, commands]],
        notes=notes,
    )


def _collect(bag: Bag, collectors: list[_Collector]) -> tuple[np.ndarray, list[int]]:
    """Give each collector its topic's messages, and decode no others.

    Return the stamps [positions] of all that were read, and the positions of the resets.
    """
    listeners = defaultdict(list)
    for collector in collectors:
        if collector.topic:
            listeners[collector.topic].append(collector)
    for channel in bag.channels:
        if channel.topic in listeners:
            check_size(channel.topic, channel.count, 1)
    empties = (it.topic for it in bag.channels if it.type == "std_msgs/msg/Empty")
    reset_topics = {topic for topic in empties if topic.endswith("/reset")}
    stamps, resets = array("q"), []
    for position, (channel, time, raw) in enumerate(bag.messages({*listeners, *reset_topics})):
        stamps.append(time)
        if channel.topic in reset_topics:
            resets.append(position)
            continue
        try:
            message = channel.decode(raw)
        except InputError as error:
            for collector in listeners[channel.topic]:
                collector.drop(f"{channel.topic}: {error}")
            continue
        for collector in listeners[channel.topic]:
            collector.add(message, position)
    return np.frombuffer(stamps, np.int64), resets


def _parts(collector: _Collector) -> list[tuple[list[str], np.ndarray, np.ndarray]]:
    """A topic's signals by the messages that carry them: joints may be published apart."""
    values = collector.values
    names = collector.source.names(values.shape[1])
    for column in np.flatnonzero(np.isnan(values).all(axis=0))[:1]:
        raise InputError(
            f"No message names the joint of '{names[column]}', or its frame. Check the spelling "
            f"in '{collector.source.signals[names[column]].text}'."
        )
    return by_presence(names, collector.positions, values)
