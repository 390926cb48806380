"""Signals as they arrived, before they are sampled: what bags and tables are read into."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from beamplan_ros.config.formulas import Formulas
from beamplan_ros.config.indexed_names import IndexedNames

SECOND = 1_000_000_000
INSTANT = 1_000  # Nanoseconds: enough to put a message before or after another of its stamp.
SAME_MOMENT = 0.1  # Of a period: messages published together reach a recorder in any order.
_GAP_PERIODS = 3  # A longer silence is a gap. Through a shorter one, a signal is held.
_no_times = partial(np.zeros, 0, np.int64)


@dataclass(frozen=True)
class Stream:
    """Values that always came together."""

    names: list[str]
    times: np.ndarray  # [messages] int64 nanoseconds of receipt, in order; at least one.
    values: np.ndarray  # [messages, names]. Never NaN, and infinite only on the way into a formula.

    @staticmethod
    def in_order(names: list[str], times: np.ndarray, values: np.ndarray) -> "Stream":
        order = slice(None) if (np.diff(times) >= 0).all() else np.argsort(times, kind="stable")
        return Stream(names, times[order], values[order])

    @cached_property
    def interval(self) -> float:
        """The usual nanoseconds between messages."""
        return usual_interval(self.times)

    def longest_hold(self, period: int) -> float:
        return _GAP_PERIODS * max(period, self.interval)

    def newest(self, times: np.ndarray) -> np.ndarray:
        """Return the row held at each of `times`, or -1 before the first."""
        return np.searchsorted(self.times, times, side="right") - 1


@dataclass(frozen=True)
class Recording:
    formulas: Formulas
    inputs: list[Stream]
    commands: Stream
    rewards: Stream | None = None
    resets: np.ndarray = field(default_factory=_no_times)  # Times at which an episode starts.
    restarts: np.ndarray = field(default_factory=_no_times)  # Those at which a new run does.
    endings: np.ndarray = field(default_factory=_no_times)  # Those of terminal states.
    indexed: list[IndexedNames] = field(default_factory=list)  # What each topic's indices meant.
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


def by_presence(
    names: list[str], keys: np.ndarray, values: np.ndarray
) -> list[tuple[list[str], np.ndarray, np.ndarray]]:
    """Part `values` [rows, names] into columns that are NaN together, and drop those rows.

    Return each part's names, its rows' `keys` and its values.
    """
    present = ~np.isnan(values)
    if present.all():
        return [(names, keys, values)]
    groups = defaultdict(list)
    for column in range(len(names)):
        groups[present[:, column].tobytes()].append(column)
    return [
        ([names[column] for column in group], keys[rows], values[np.ix_(rows, group)])
        for group in groups.values()
        for rows in [present[:, group[0]]]
    ]
