"""CSV logs: a row a moment, with columns for the time, the signals and the actions."""

import csv
import re
from pathlib import Path

import numpy as np
import pandas as pd

from beamplan_ros.data.cells import Cells, Header, find_header, plain
from beamplan_ros.data.options import ReadOptions
from beamplan_ros.data.recording import SECOND, Recording, Stream, usual_interval
from beamplan_ros.errors import InputError
from beamplan_ros.signals.expressions import Expression
from beamplan_ros.signals.formulas import Formulas
from beamplan_ros.signals.names import listed

_UNITS = {"s": SECOND, "sec": SECOND, "seconds": SECOND, "ms": 10**6, "us": 10**3, "ns": 1}
_UNITS["\N{GREEK SMALL LETTER MU}s"] = _UNITS["us"]
_UNIT = rf"[\W_]+({'|'.join(_UNITS)})\W*"
_TIME_NAME = rf"(t|_?time|time_?stamp)({_UNIT})?"
_LONGEST_STEP = 1.5  # Seconds. Beyond it, a time with no stated unit is likelier in milliseconds.
_MOST_DISORDER = 0.2  # Of the rows.


def read_table(path: Path, options: ReadOptions) -> Recording:
    given, mapped = options.columns, options.mapping.formulas
    wanted = [*(given.state or mapped.signals), *(given.action or mapped.action), given.time or ""]
    try:
        header = find_header(path, [name for name in wanted if name])
        formulas = _formulas(header, options)
        time = _time_column(header, given.time)
        signals = [header.index(name) for name in formulas.signals]
        actions = [header.index(name) for name in formulas.action]
        columns = list(dict.fromkeys([*signals, *actions, *([] if time is None else [time])]))
        cells = Cells(path, header, columns, time)
    except (csv.Error, pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        raise InputError(f"It is not a table of equal rows ({str(error).strip()}).") from error

    notes = []
    if cells.text_lines:
        notes.append(f"Skipped lines without numbers: {listed(map(str, cells.text_lines), 5)}.")
    rows = _whole_rows(cells, [header.names[column] for column in columns], notes)
    is_reset = np.diff(rows, prepend=rows[0]) > 1
    if time is None:
        notes.append("It has no time column, so each row is one step. Name one with --time.")
        times = np.arange(len(rows))
    else:
        stamps = cells.values[rows, columns.index(time)]
        times, restarts = _times(stamps, header.names[time], cells.lines[rows], notes)
        is_reset |= restarts

    def stream(names: list[str], which: list[int]) -> Stream:
        places = [columns.index(column) for column in which]
        return Stream(names, times, cells.values[rows[:, None], places])

    return Recording(
        formulas,
        inputs=[stream(formulas.signals, signals)],
        commands=stream(list(formulas.action), actions),
        resets=times[is_reset],
        is_table=True,
        is_timed=time is not None,
        notes=notes,
    )


def _formulas(header: Header, options: ReadOptions) -> Formulas:
    def formula(text: str) -> Expression:
        if header.has(text):
            return Expression(text, is_name=True)
        try:
            return Expression(text)
        except InputError as error:
            columns = listed(header.names)
            raise InputError(f"There is no column '{text}' among {columns}, and {error}") from None

    given, mapped = options.columns, options.mapping.formulas
    formulas = Formulas(
        tuple(map(formula, given.state)) or mapped.state,
        given.action or mapped.action,
        formula(given.reward) if given.reward else mapped.reward,
        mapped.episode_end,
    )
    if not formulas.state or not formulas.action:
        raise InputError(
            f"Name its columns with --time, --state a,b and --action u. It has: "
            f"{listed(header.names)}."
        )
    return formulas


def _time_column(header: Header, name: str | None) -> int | None:
    usual = (column for column in header.names if re.fullmatch(_TIME_NAME, plain(column)))
    name = name or next(usual, None)
    return None if name is None else header.index(name)


def _whole_rows(cells: Cells, names: list[str], notes: list[str]) -> np.ndarray:
    finite = np.isfinite(cells.values)
    rows = np.flatnonzero(finite.all(axis=1))
    if dropped := len(finite) - len(rows):
        row, column = np.unravel_index(np.argmin(finite), finite.shape)
        notes.append(
            f"Dropped {dropped:,} of {len(finite):,} rows for an empty, NaN or infinite cell, "
            f"first on line {cells.lines[row]} under '{names[column]}'."
        )
    if len(rows) < 2:
        raise InputError(f"It has fewer than two whole rows. {' '.join(notes)}")
    return rows


def _times(
    stamps: np.ndarray, name: str, lines: np.ndarray, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Return nanoseconds [rows] that never go back, and the rows at which the stamps did."""
    unit = re.search(f"{_UNIT}$", plain(name))
    intervals = np.diff(stamps, prepend=stamps[0])
    usual = usual_interval(stamps)
    if not unit and usual > _LONGEST_STEP:
        raise InputError(
            f"Its rows are {usual:g} apart under '{name}', which may not be seconds. End that "
            "column's name with its unit: _s, _ms, _us or _ns."
        )
    restarts, repeats = intervals < 0, np.append(False, intervals[1:] == 0)
    for odd, what, result in (
        (restarts, "goes back", "each starts an episode"),
        (repeats, "repeats", "the later row counts"),
    ):
        if odd.any():
            found = f"The time {what} on {odd.sum():,} rows, first on line {lines[odd][0]}"
            if odd.mean() > _MOST_DISORDER:
                raise InputError(
                    f"{found}. Save the rows oldest first, with all the time's digits."
                )
            notes.append(f"{found}: {result}.")
    intervals[restarts] = usual
    # However long a gap is, it splits the same. Capping it keeps a wild stamp within int64.
    intervals = np.minimum(intervals, 1e6 * usual) * (_UNITS[unit[1]] if unit else SECOND)
    if np.median(intervals[1:]) < 1 or intervals.sum() > 1e18:
        raise InputError(f"The times under '{name}' are out of range. Give them in seconds.")
    return np.cumsum(np.rint(intervals).astype(np.int64)), restarts
