"""The planner's own runs, as CSV files, which a spreadsheet may have saved again.

A row is a tick: the state that was sensed, the command that was really sent, and the reward that
followed. The columns say which is which, so a run needs no mapping.
"""

import io
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from beamplan_ros.control.run_recorder import ACTION_PREFIX, FIRST_COLUMNS, STATE_PREFIX
from beamplan_ros.data.episodes import Episode, Logs, stored_states
from beamplan_ros.data.errors import EmptyRunError, check_size
from beamplan_ros.data.options import ReadOptions, SignalNames
from beamplan_ros.data.recording import usual_interval
from beamplan_ros.data.tables.cells import Cells
from beamplan_ros.data.tables.header import ENCODING, Header, find_header, plain
from beamplan_ros.data.tables.times import MOST_DISORDER
from beamplan_ros.errors import InputError
from beamplan_ros.expressions import Expression
from beamplan_ros.names import listed

_HEADER_BYTES = 100_000
_EPISODE, _FLAGS = FIRST_COLUMNS[0], ("planned", "terminal")
_SIGNAL = re.compile(rf"({STATE_PREFIX}|{ACTION_PREFIX})\s*(.+)", re.IGNORECASE)
_RECORDED_HEADER = re.compile(
    rf'{",".join(FIRST_COLUMNS)},"?{STATE_PREFIX}[^\r\n]*,"?{ACTION_PREFIX}[^\r\n]*\r\n'.encode()
)


def is_run(path: Path) -> bool:
    return _EPISODE in plain(_start(path).decode(ENCODING, "replace"))


def is_as_recorded(path: Path) -> bool:
    """Whether its header is laid out as the recorder writes it, to the line's end."""
    return bool(_RECORDED_HEADER.match(_start(path)))


def read_run(paths: list[Path], _: ReadOptions) -> Logs:
    [path] = paths
    notes: list[str] = []
    table = _read_table(path, notes)
    state_names, action_names = (_names(table, it) for it in (STATE_PREFIX, ACTION_PREFIX))
    states, actions = (
        table[[prefix + name for name in names]].to_numpy(float)
        for prefix, names in ((STATE_PREFIX, state_names), (ACTION_PREFIX, action_names))
    )
    states, actions = stored_states(states), actions.astype(np.float32)
    for row, column in np.argwhere(~np.isfinite(np.hstack([states, actions])))[:1]:
        name = [*state_names, *action_names][column]
        raise InputError(f"Line {table.index[row]} has no finite value of '{name}'.")
    rewards = table["reward"].where(np.isfinite(table["reward"])).ffill().bfill()
    rewards = None if rewards.isna().any() else rewards.to_numpy(np.float32)
    planned, terminal = (_flag(table[name]) for name in _FLAGS)
    time_step, starts = _time_step_and_starts(table, notes)
    whole = Episode(states, actions, rewards, False, planned)
    parts = np.split(np.arange(len(table)), starts)
    episodes = [whole.take(rows, terminal[rows[-1]]) for rows in parts if len(rows) > 1]
    if not episodes:
        raise EmptyRunError("It is a run with no episode of two or more ticks.")
    return Logs(episodes, state_names, action_names, time_step, notes)


def expected_signals(options: ReadOptions, run: Logs) -> list[SignalNames]:
    """Return the names that the model, the flags and the mapping give."""
    given, formulas = options.columns, options.mapping.formulas
    flags = list(map(_as_a_model_has_it, given.state)), list(given.action)
    state_dim, action_dim = len(run.state_names), len(run.action_names)
    mapped = formulas.state_names(state_dim), formulas.action_names(action_dim)
    return [it for it in (options.model_signals, flags, mapped) if it]


def restore_signals(run: Logs, path: Path, standards: list[SignalNames]) -> Logs:
    """Order and spell its signals as the first standard that has the same ones does."""
    for state_names, action_names in standards:
        states = _places(state_names, run.state_names)
        actions = _places(action_names, run.action_names)
        if states and actions:
            episodes = [
                replace(it, states=it.states.take(states, 1), actions=it.actions.take(actions, 1))
                for it in run.episodes
            ]
            return Logs(episodes, state_names, action_names, run.time_step, run.notes)
    note = (
        "Its columns have been moved, so the model's signals will be in the file's new order. To "
        "restore theirs, give --config, --from, or the logs that its model was trained on."
    )
    return replace(run, notes=run.notes + [note] * _has_moved_columns(path))


def _places(wanted: list[str], names: list[str]) -> list[int]:
    """Return where each wanted name is, or nothing unless both lists name the same signals."""
    for spell in (str, plain):
        ours, theirs = [*map(spell, names)], [*map(spell, wanted)]
        if sorted(ours) == sorted(theirs) and len({*ours}) == len(ours):
            return [ours.index(name) for name in theirs]
    return []


def _as_a_model_has_it(text: str) -> str:
    try:
        return Expression(text).text
    except InputError:  # A column's name, such as `pose.x`.
        return text


def _has_moved_columns(path: Path) -> bool:
    names = list(_columns(find_header(path, list(FIRST_COLUMNS))))
    first, signals = tuple(names[: len(FIRST_COLUMNS)]), names[len(FIRST_COLUMNS) :]
    is_action = [name.startswith(ACTION_PREFIX) for name in signals]
    return first != FIRST_COLUMNS or is_action != sorted(is_action)


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEADER_BYTES)


def _names(columns: pd.DataFrame | dict[str, int], prefix: str) -> list[str]:
    return [name.removeprefix(prefix) for name in columns if name.startswith(prefix)]


def _columns(header: Header) -> dict[str, int]:
    """The run's own columns, by the names that the recorder gave them. A user may add others."""
    columns: dict[str, int] = {}
    for column, written in enumerate(header.names):
        name = plain(written)
        if signal := _SIGNAL.fullmatch(written):
            # What changed the prefix's case changed the signal's too.
            name = signal[1] + signal[2] if signal[1].islower() else (signal[1] + signal[2]).lower()
        elif name not in FIRST_COLUMNS:
            continue
        if columns.setdefault(name, column) != column:
            raise InputError(f"Several columns are named '{name}'. Remove all but one.")
    return columns


def _read_table(path: Path, notes: list[str]) -> pd.DataFrame:
    """Return its own columns, with the lines' numbers as the index."""
    header = find_header(path, list(FIRST_COLUMNS))
    check_size("By its size, the run", path.stat().st_size // (20 * len(header.names)), 1)
    text, is_cut = path.read_text(ENCODING, "replace"), False
    if is_as_recorded(path):  # The recorder ends every row, so one with no end may lack digits.
        text, _, last = text.rpartition("\n")
        is_cut = bool(last.strip())
    if not "".join(text.split("\n", header.line)[header.line :]).strip():
        raise EmptyRunError("It is a run with no ticks.")
    columns = _columns(header)
    missing = [name for name in FIRST_COLUMNS if name not in columns]
    missing += [f"{it}NAME" for it in (STATE_PREFIX, ACTION_PREFIX) if not _names(columns, it)]
    if missing:
        raise InputError(f"It is a run that lacks these columns: {listed(missing)}.")
    labels = {name: columns.pop(name) for name in (_EPISODE, *_FLAGS)}
    cells = Cells(io.StringIO(text), header, [*columns.values()], [*labels.values()], None, notes)
    table = pd.DataFrame(cells.values, cells.lines, list(columns)).assign(
        **{name: cells.labels[column] for name, column in labels.items()}
    )
    table = table.dropna(how="all", subset=list(columns))
    if table.tail(1).filter(regex=f"^{ACTION_PREFIX}").isna().any(axis=None):
        table, is_cut = table[:-1], True  # It was cut before it was saved again.
    if is_cut:
        notes.append("Left out its last row, which may have been cut short.")
    return table


def _flag(column: pd.Series) -> np.ndarray:
    for line in column.index[~column.fillna(0).isin([0, 1])][:1]:
        raise InputError(f"Line {line} must have 1, 0, true or false under '{column.name}'.")
    return column.to_numpy() == 1


def _time_step_and_starts(table: pd.DataFrame, notes: list[str]) -> tuple[float | None, np.ndarray]:
    """Return the seconds in a tick, and the rows that do not follow from the row before."""
    is_start = np.diff(table[_EPISODE].ffill().fillna(0)) != 0
    times = table["time"].to_numpy()
    intervals, time_step = np.diff(times), usual_interval(times)
    stalls = table.index[1:][(intervals <= 0) & ~is_start]
    if (intervals[~is_start] == 0).any() or len(stalls) > MOST_DISORDER * len(table):
        raise InputError(
            f"The time does not advance on line {stalls[0]}. Save the rows oldest first, each "
            "once, with all the time's digits."
        )
    gaps = ((intervals < 0) | (intervals > 1.5 * time_step)) & ~is_start
    if gaps.any():
        notes.append(f"Rows are missing or out of order at {gaps.sum():,} places, which split it.")
    return round(time_step, 9) or None, np.flatnonzero(is_start | gaps) + 1
