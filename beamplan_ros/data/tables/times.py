"""A table's time column: its name, its unit, and its rows in nanoseconds."""

import re

import numpy as np

from beamplan_ros.data.options import MIN_RATE, TIME_UNITS, ReadOptions
from beamplan_ros.data.recording import SECOND, usual_interval
from beamplan_ros.data.tables.header import plain
from beamplan_ros.errors import InputError

_UNITS = {**TIME_UNITS, "sec": SECOND, "seconds": SECOND, "\N{GREEK SMALL LETTER MU}s": 1000}
_UNIT = rf"[\W_]+({'|'.join(_UNITS)})\W*"
_TIME_NAME = rf"(t|[_%]?time|time_?stamp)({_UNIT})?"
_MOST_SECONDS = 1e11  # Later than the year 5000.
_LEAST_NANOSECONDS = 1e17  # Since 1970. As microseconds, this too is later than the year 5000.
_SECONDS_SINCE_1970 = 1e9
_USUAL_STEP = 1.5  # Seconds. Robots' logs are seldom slower.
_DOUBTFUL_STEP = 10  # Whole numbers this far apart are likelier milliseconds.
MOST_DISORDER = 0.2  # Of the rows.


def usual_time_name(names: list[str]) -> str:
    return next((name for name in names if re.fullmatch(_TIME_NAME, plain(name))), "")


def time_unit(name: str, stamps: np.ndarray, options: ReadOptions, notes: list[str]) -> int:
    """Return the nanoseconds in one unit of `stamps`: a second, unless that is in doubt."""
    if options.columns.time_unit:
        return TIME_UNITS[options.columns.time_unit]
    if named := re.search(f"{_UNIT}$", plain(name)):
        return _UNITS[named[1]]
    size, step = float(np.median(np.abs(stamps))), usual_interval(stamps)
    if size >= _LEAST_NANOSECONDS:
        return 1
    are_whole = not (stamps % 1).any()
    is_odd = are_whole or step > _USUAL_STEP
    if options.rate:
        in_doubt = is_odd and step * options.rate > 1.5
    else:
        in_doubt = are_whole and step >= _DOUBTFUL_STEP and size < _SECONDS_SINCE_1970
    if in_doubt or size > _MOST_SECONDS or step > 1 / MIN_RATE:
        against = f" at {options.rate:g} Hz" if options.rate else ""
        raise InputError(
            f"Its times under '{name}' are near {size:.3g} and {step:g} apart, which may not be "
            f"seconds{against}. Give their unit with --time-unit: {', '.join(TIME_UNITS)}."
        )
    if is_odd and not options.rate:
        notes.append(f"'{name}' was read as seconds. If it is not, give its --time-unit.")
    return SECOND


def row_times(
    stamps: np.ndarray, unit: int, lines: np.ndarray, is_first: np.ndarray, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Return nanoseconds [rows] that never go back, and the rows at which the stamps did.

    At the rows that are known to start an episode, `is_first`, the time may do as it likes.
    """
    intervals = np.diff(stamps, prepend=stamps[0])
    usual = usual_interval(stamps)
    intervals[is_first & (intervals <= 0)] = usual
    restarts = intervals < 0
    _check_order(restarts, "goes back", "each starts an episode", lines, notes)
    check_repeats(intervals[1:], lines, notes)
    intervals[restarts] = usual
    # However long a gap is, it splits the same. Capping it keeps a wild stamp within int64.
    intervals = np.minimum(intervals, 1e6 * usual) * unit
    check_range(np.median(intervals[1:]) >= 1 and intervals.sum() < 1e18)
    return np.cumsum(np.rint(intervals).astype(np.int64)), restarts


def check_repeats(intervals: np.ndarray, lines: np.ndarray, notes: list[str]) -> None:
    """`intervals` [rows - 1] lie between the `lines` [rows]."""
    _check_order(np.append(False, intervals == 0), "repeats", "the later row counts", lines, notes)


def _check_order(
    odd: np.ndarray, what: str, result: str, lines: np.ndarray, notes: list[str]
) -> None:
    if odd.any():
        found = f"The time {what} on {odd.sum():,} rows, first on line {lines[odd][0]}"
        if odd.mean() > MOST_DISORDER:
            raise InputError(f"{found}. Save the rows oldest first, with all the time's digits.")
        notes.append(f"{found}: {result}.")


def check_range(fits: bool | np.bool_) -> None:
    if not fits:
        raise InputError("Its times are out of range. Correct them, or give their --time-unit.")
