"""CSV logs: which files and columns they have, and those with a row for each moment."""

from contextlib import nullcontext
from pathlib import Path

import numpy as np

from beamplan_ros.config.formulas import Formulas
from beamplan_ros.data.ends import find_ends
from beamplan_ros.data.errors import naming
from beamplan_ros.data.options import ReadOptions
from beamplan_ros.data.recording import Recording, Stream
from beamplan_ros.data.tables.columns import index_columns
from beamplan_ros.data.tables.sparse import hold_columns
from beamplan_ros.data.tables.table import (
    Table,
    join_rows,
    only_labels_rows,
    read_table,
    time_name_in,
)
from beamplan_ros.data.tables.times import row_times, time_unit
from beamplan_ros.errors import InputError
from beamplan_ros.names import listed


def read_tables(paths: list[Path], options: ReadOptions) -> Recording:
    """Read one table, or several that each have some of the columns."""
    index = index_columns(paths, options)
    formulas = index.formulas(options)
    places = {name: index.find(name) for name in (*formulas.signals, *formulas.action)}
    notes: list[str] = []
    given = options.columns
    if given.time:
        index.need(given.time)

    def read(path: Path) -> Table:
        signals = {name: column for name, (file, column) in places.items() if file == path}
        with naming(path.name) if len(paths) > 1 else nullcontext():
            return read_table(path, index.headers[path], signals, formulas, given, notes)

    used = list(dict.fromkeys(path for path, _ in places.values()))
    tables = list(map(read, used))
    if by_row := not all(table.time_name for table in tables):
        others = {path: it for path, it in index.headers.items() if path not in used}
        tables += [read(path) for path, it in others.items() if only_labels_rows(it, given)]
        if not any(table.time_name for table in tables):
            tables += [read(path) for path, it in others.items() if time_name_in(path, it, given)]
    if options.columns.episode and all(table.episodes is None for table in tables):
        raise InputError(f"There is no column '{options.columns.episode}' beside its signals.")
    if unused := [path.name for path in paths if all(path != it.path for it in tables)]:
        notes.append(f"Left out, for having none of the columns: {listed(unused)}.")
    if by_row and len(tables) > 1:
        tables = [join_rows(tables, notes)]
    if len(tables) > 1 or _is_sparse(tables[0]):
        return hold_columns(tables, formulas, options, notes)
    return _by_rows(tables[0], formulas, options, notes)


def has_time(path: Path, options: ReadOptions) -> bool:
    header = index_columns([path], options).headers[path]
    return bool(time_name_in(path, header, options.columns))


def _is_sparse(table: Table) -> bool:
    """Whether its rows are messages of several topics, and not moments with a few holes."""
    is_whole = ~np.any([np.isnan(column) for column in table.signals.values()], axis=0)
    if is_whole.all() or not table.time_name:
        return False
    rows = np.flatnonzero(is_whole)
    skips, intervals = np.diff(rows) > 1, np.diff(table.stamps[rows])
    if np.count_nonzero(~skips) <= len(rows) / 2:
        return True
    # A hole takes a whole row's place in time, where another topic's row comes in between.
    return bool(
        skips.sum() > 1 and np.median(intervals[skips]) < 1.5 * np.median(intervals[~skips])
    )


def _by_rows(table: Table, formulas: Formulas, options: ReadOptions, notes: list[str]) -> Recording:
    rows = _whole_rows(table, notes)
    flags = {name: flag == 1 for name, flag in table.flags.items()}
    stops, are_endings = find_ends(len(table.lines), flags, table.episodes, notes)
    episodes = np.searchsorted(stops, rows, "right")
    is_first = np.diff(episodes, prepend=episodes[0]) > 0
    # An episode's last row often has no action, so the ending goes to the row before it.
    is_last = np.append(is_first[1:], True) & (rows >= stops[episodes] - 2)
    is_reset = is_first | (np.diff(rows, prepend=rows[0]) > 1)
    if not table.time_name:
        notes.append("It has no time column, so each row is one step. Name one with --time.")
        times = np.arange(len(rows))
    else:
        stamps = table.stamps[rows]
        unit = time_unit(table.time_name, stamps, options, notes)
        times, restarts = row_times(stamps, unit, table.lines[rows], is_first, notes)
        is_reset |= restarts

    def stream(names: list[str]) -> Stream:
        values = np.empty((len(rows), len(names)))
        for column, name in enumerate(names):
            values[:, column] = table.signals[name][rows]
        return Stream(names, times, values)

    return Recording(
        formulas,
        inputs=[stream(formulas.signals)],
        commands=stream(list(formulas.action)),
        resets=times[is_reset],
        endings=times[is_last & are_endings[episodes]],
        is_table=True,
        is_timed=bool(table.time_name),
        notes=notes,
    )


def _whole_rows(table: Table, notes: list[str]) -> np.ndarray:
    columns = {**table.signals, table.time_name: table.stamps}
    is_empty = {name: np.isnan(column) for name, column in columns.items()}
    has_hole = np.any(list(is_empty.values()), axis=0)
    if has_hole.any():
        row = np.argmax(has_hole)
        name = next(name for name, column in is_empty.items() if column[row])
        notes.append(
            f"Dropped {has_hole.sum():,} of {len(has_hole):,} rows for an empty, NaN or infinite "
            f"cell, first on line {table.lines[row]} under '{name}'."
        )
    if np.count_nonzero(~has_hole) < 2:
        advice = (
            "" if table.time_name else " If its rows are messages, name their time with --time."
        )
        raise InputError(f"It has fewer than two whole rows. {' '.join(notes)}{advice}")
    return np.flatnonzero(~has_hole)
