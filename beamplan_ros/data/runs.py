"""The planner's own runs, as CSV files.

A row is a tick: the state that was sensed, the command that was really sent, and the reward that
followed. The columns say which is which, so a run needs no mapping.
"""

import io
from pathlib import Path

import numpy as np
import pandas as pd

from beamplan_ros.control.run_recorder import ACTION_PREFIX, FIRST_COLUMNS, STATE_PREFIX
from beamplan_ros.data.episodes import Episode, Logs
from beamplan_ros.data.errors import EmptyRunError
from beamplan_ros.data.limits import check_size
from beamplan_ros.data.options import ReadOptions
from beamplan_ros.data.tables.header import find_header
from beamplan_ros.errors import InputError


def is_run(path: Path) -> bool:
    with path.open("rb") as file:
        return FIRST_COLUMNS[0].encode() in file.read(100)


def read_run(paths: list[Path], _: ReadOptions) -> Logs:
    [path] = paths
    notes: list[str] = []
    table = _read_table(path, notes)
    state_names, action_names = (
        [name.removeprefix(prefix) for name in table if name.startswith(prefix)]
        for prefix in (STATE_PREFIX, ACTION_PREFIX)
    )
    if not (state_names and action_names and {*FIRST_COLUMNS} <= {*table}):
        raise InputError(
            f"A run has the columns {', '.join(FIRST_COLUMNS)}, {STATE_PREFIX}NAME and "
            f"{ACTION_PREFIX}NAME, and some of them are missing."
        )
    states, actions = (
        table[[prefix + name for name in names]].to_numpy(np.float32)
        for prefix, names in ((STATE_PREFIX, state_names), (ACTION_PREFIX, action_names))
    )
    for row in np.flatnonzero(~np.isfinite(np.hstack([states, actions])).all(axis=1)):
        raise InputError(f"Row {row + 1} has a state or an action that is empty or not finite.")
    rewards = table["reward"].where(np.isfinite(table["reward"])).ffill().bfill()
    rewards = None if rewards.isna().any() else rewards.to_numpy(np.float32)
    planned, terminal = (table[name].to_numpy() == 1 for name in ("planned", "terminal"))
    starts = np.flatnonzero(np.diff(table[FIRST_COLUMNS[0]])) + 1
    episodes = [
        Episode(
            states[rows],
            actions[rows],
            None if rewards is None else rewards[rows],
            bool(terminal[rows[-1]]),
            planned[rows],
        )
        for rows in np.split(np.arange(len(table)), starts)
        if len(rows) > 1
    ]
    if not episodes:
        raise EmptyRunError("It is a run with no episode of two or more ticks.")
    time_step = float(table["time"].diff().median())
    return Logs(episodes, state_names, action_names, time_step if time_step > 0 else None, notes)


def _is_ours(column: str) -> bool:
    """A user may have added others, such as remarks."""
    name = column.strip()
    return name in FIRST_COLUMNS or name.startswith((STATE_PREFIX, ACTION_PREFIX))


def _read_table(path: Path, notes: list[str]) -> pd.DataFrame:
    header = find_header(path, list(FIRST_COLUMNS))
    check_size("By its size, the run", path.stat().st_size // (20 * len(header.names)), 1)
    whole, _, last = path.read_text("utf-8", "replace").rpartition("\n")
    if last.strip():
        notes.append("Left out its last row, which may have been cut short.")
    try:
        table = pd.read_csv(
            io.StringIO(whole),
            sep=header.delimiter,
            skiprows=header.line - 1,
            index_col=False,
            usecols=_is_ours,
            dtype=float,
        )
    except pd.errors.EmptyDataError:
        raise EmptyRunError("It is a run with no ticks.") from None
    except ValueError as error:
        raise InputError(
            f"It is a run that has been changed, and cannot be read: {error}"
        ) from None
    return table.rename(columns=str.strip).dropna(how="all")
