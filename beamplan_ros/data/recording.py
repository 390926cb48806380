"""Signals as they arrived, before they are sampled: what bags and tables are read into."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from beamplan_ros.signals.formulas import Formulas

SECOND = 1_000_000_000


@dataclass(frozen=True)
class Stream:
    """Values that always came together."""

    names: list[str]
    times: np.ndarray  # [messages] int64 nanoseconds of receipt, in order; at least one.
    values: np.ndarray  # [messages, names], finite.

    @cached_property
    def interval(self) -> float:
        """The usual nanoseconds between messages."""
        return usual_interval(self.times)

    def newest(self, times: np.ndarray) -> np.ndarray:
        """Return the row held at each of `times`, or -1 before the first."""
        return np.searchsorted(self.times, times, side="right") - 1


@dataclass(frozen=True)
class Recording:
    formulas: Formulas
    inputs: list[Stream]
    commands: Stream
    rewards: Stream | None = None
    resets: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # Their times.
    is_table: bool = False  # Each command shares a row with the state that it answered.
    is_timed: bool = True  # If not, rows are steps, and their times are made up.
    notes: list[str] = field(default_factory=list)

    @property
    def slowest(self) -> Stream:
        return max(self.inputs, key=lambda stream: stream.interval)


def usual_interval(times: np.ndarray) -> float:
    """The mean interval apart from gaps. A median would mistake bursts and rounded times."""
    intervals = np.diff(times)
    intervals = intervals[intervals > 0]
    if len(intervals) == 0:
        return 0.0
    return float(intervals[intervals <= 1.5 * np.quantile(intervals, 0.75, method="lower")].mean())
