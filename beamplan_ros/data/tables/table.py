"""The columns that a log needs from one CSV file, or from several whose rows match."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from beamplan_ros.config.formulas import Formulas
from beamplan_ros.data.ends import EPISODE_NAMES, FLAGS
from beamplan_ros.data.options import Columns
from beamplan_ros.data.tables.cells import Cells
from beamplan_ros.data.tables.columns import ColumnIndex
from beamplan_ros.data.tables.header import Header, plain
from beamplan_ros.data.tables.times import usual_time_name
from beamplan_ros.errors import InputError
from beamplan_ros.names import listed


@dataclass(frozen=True)
class Table:
    """Every array is [rows], with NaN where a cell holds no usable value."""

    path: Path
    lines: np.ndarray
    text_lines: list[int]  # Skipped, for holding text and no number.
    signals: dict[str, np.ndarray]  # By the names that the formulas use; the actions too.
    time_name: str  # Empty if it has none.
    stamps: np.ndarray  # With no time column, the numbers of the rows.
    flags: dict[str, np.ndarray]  # By their names in FLAGS.
    episodes: np.ndarray | None  # A number for each episode's name.


def time_name_in(path: Path, header: Header, given: Columns) -> str:
    """Empty if the file has no time."""
    if not given.time:
        return usual_time_name(header.names)
    return given.time if ColumnIndex({path: header}).has(given.time) else ""


def only_labels_rows(header: Header, given: Columns) -> bool:
    """Whether its columns only say where episodes end."""
    labels = {*FLAGS, *EPISODE_NAMES, plain(given.episode or "")}
    return labels.issuperset(map(plain, header.names))


def read_table(
    path: Path,
    header: Header,
    signals: dict[str, int],
    formulas: Formulas,
    given: Columns,
    notes: list[str],
) -> Table:
    """`signals` gives the column of each name."""
    index = ColumnIndex({path: header})
    time_name = time_name_in(path, header, given)
    if given.time and usual_time_name(header.names):
        index.need(given.time)  # Its rows have a time of their own, which may be another clock's.
    time = index.find(time_name)[1] if time_name else None
    numbers = list(dict.fromkeys([*signals.values(), *([] if time is None else [time])]))
    # A column that the user has given a job has no other.
    ends = [formulas.episode_end] if formulas.episode_end else []
    used = [*formulas.action, *(name for it in (*formulas.state, *ends) for name in it.names)]
    taken = {time, *(signals.get(name) for name in used)}
    free = {plain(name): column for column, name in enumerate(header.names) if column not in taken}
    flags = {name: column for name, column in free.items() if name in FLAGS}
    episode = [free[name] for name in EPISODE_NAMES if name in free][:1]
    if given.episode:
        episode = [index.find(given.episode)[1]] if index.has(given.episode) else []
    cells = Cells(path, header, numbers, [*flags.values(), *episode], time, notes)

    columns = dict(zip(numbers, cells.values.T, strict=True))
    values = {name: columns[column] for name, column in signals.items()}
    may_be_infinite = formulas.may_be_infinite.difference(formulas.action)
    for column in {time, *(it for name, it in signals.items() if name not in may_be_infinite)}:
        if column is not None:
            columns[column][np.isinf(columns[column])] = np.nan
    raised = {name: cells.labels[column] for name, column in flags.items()}
    for name, flag in list(raised.items()):
        if (flag == 1).all() or not np.isin(flag[~np.isnan(flag)], (0, 1)).all():
            notes.append(f"'{name}' does not mark some rows with 1 or true, and was not used.")
            del raised[name]
    stamps = np.arange(len(cells.lines)) if time is None else columns[time]
    # An episode's name may stand on its first row alone.
    episodes = pd.Series(cells.labels[episode[0]]).ffill().bfill() if episode else None
    episodes = None if episodes is None or episodes.isna().all() else episodes.to_numpy()
    return Table(path, cells.lines, cells.text_lines, values, time_name, stamps, raised, episodes)


def join_rows(tables: list[Table], notes: list[str]) -> Table:
    """Return as one table those that lack a time to join by, such as a file for each array."""
    timed = [table for table in tables if table.time_name]
    first = (timed or tables)[0]
    untimed = next(table.path.name for table in tables if not table.time_name)
    if any(len(table.lines) != len(first.lines) for table in tables):
        lengths = listed(f"{len(table.lines):,} in {table.path.name}" for table in tables)
        skipped = "".join(
            f"Line {table.text_lines[0]} of {table.path.name} has no plain number. "
            for table in tables
            if table.text_lines
        )
        raise InputError(
            f"{untimed} has no time to join by, and the files' rows differ in number: {lengths}. "
            f"{skipped}Give each file a column of the time, or the same rows, with nan for an "
            "empty cell."
        )
    for table in timed:
        if not np.array_equal(table.stamps, first.stamps, equal_nan=True):
            raise InputError(
                f"{untimed} has no time to join by, and {first.path.name} and {table.path.name} "
                "have different ones. Give it a column of the time."
            )
    notes.append(f"Joined by row: {listed(table.path.name for table in tables)}.")
    return replace(
        first,
        signals={name: column for table in tables for name, column in table.signals.items()},
        flags={name: column for table in tables for name, column in table.flags.items()},
        episodes=next((table.episodes for table in tables if table.episodes is not None), None),
    )
