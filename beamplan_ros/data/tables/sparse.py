"""Tables whose columns come on different rows or in different files, as a bag's topics do."""

from dataclasses import replace

import numpy as np

from beamplan_ros.config.formulas import Formulas
from beamplan_ros.data.ends import find_ends
from beamplan_ros.data.options import ReadOptions
from beamplan_ros.data.recording import INSTANT, SAME_MOMENT, Recording, Stream, by_presence
from beamplan_ros.data.restarts import find_restarts, separate_runs
from beamplan_ros.data.tables.table import Table
from beamplan_ros.data.tables.times import check_range, check_repeats, time_unit
from beamplan_ros.errors import InputError
from beamplan_ros.names import listed


def hold_columns(
    tables: list[Table], formulas: Formulas, options: ReadOptions, notes: list[str]
) -> Recording:
    joined = f"Joined by time: {listed(table.path.name for table in tables)}"
    found = joined if len(tables) > 1 else "Its columns come on different rows"
    notes.append(f"{found}. Each value is held until the next, as a topic's is.")
    tables, restarts = _in_nanoseconds(tables, options, notes)
    rewards, without = None, replace(formulas, reward=None)
    if formulas.reward and formulas.reward.is_name and formulas.reward.text not in without.signals:
        rewards, formulas = _streams(tables, [formulas.reward.text])[0], without
    inputs = _streams(tables, formulas.signals, notes)
    commands = _merge(_streams(tables, list(formulas.action)), list(formulas.action))
    if rewards:  # In a command's own row, a reward follows that command.
        in_row = np.isin(rewards.times, commands.times)
        rewards = replace(rewards, times=rewards.times + INSTANT * in_row)
    is_table = all(np.array_equal(stream.times, commands.times) for stream in inputs)
    recording = Recording(formulas, inputs, commands, rewards, is_table=is_table, notes=notes)
    resets, endings = _ends(tables, recording.slowest, notes)
    return replace(recording, resets=resets, restarts=restarts, endings=endings)


def _in_nanoseconds(
    tables: list[Table], options: ReadOptions, notes: list[str]
) -> tuple[list[Table], np.ndarray]:
    """Return the tables on one clock that never starts again, and the times at which it did."""
    tables = [_timed_rows(table) for table in tables]
    units = {}
    for name in dict.fromkeys(table.time_name for table in tables):
        stamps = np.concatenate([table.stamps for table in tables if table.time_name == name])
        units[name] = time_unit(name, stamps, options, notes)
    origin = tables[0].stamps[0] * units[tables[0].time_name]
    restarts = np.zeros(0, np.int64)
    for place, table in enumerate(tables):
        unit = units[table.time_name]
        since = (table.stamps - origin / unit) * unit
        check_range(np.abs(since).max() < 4e18)
        times = np.rint(since).astype(np.int64)
        runs = find_restarts(
            times, (np.flatnonzero(~np.isnan(it)) for it in table.signals.values())
        )
        if runs and len(tables) > 1:
            raise InputError(
                f"The time goes back on line {table.lines[min(runs)]} of {table.path.name}, so "
                "the files cannot be joined by it. Give each run its own folder."
            )
        times, restarts = separate_runs(times, runs, notes)
        tables[place] = replace(table, stamps=times)
    spans = [(table.stamps.min(), table.stamps.max()) for table in tables if len(table.stamps) > 1]
    if spans and max(first for first, _ in spans) > min(last for _, last in spans):
        raise InputError("The files' times do not overlap. Export them on one clock.")
    return tables, restarts


def _timed_rows(table: Table) -> Table:
    """Empty the rows that have no time."""
    if np.isnan(table.stamps).all():
        raise InputError(f"{table.path.name} has no times under '{table.time_name}' to join by.")
    for name, column in table.signals.items():
        if np.isnan(column + table.stamps).all():
            raise InputError(f"No row has a time and a finite value under '{name}'.")
    if not (is_untimed := np.isnan(table.stamps)).any():
        return table
    for column in (*table.signals.values(), *table.flags.values()):
        column[is_untimed] = np.nan
    rows = np.flatnonzero(~is_untimed)
    return replace(table, stamps=np.interp(np.arange(len(is_untimed)), rows, table.stamps[rows]))


def _streams(tables: list[Table], names: list[str], notes: list[str] | None = None) -> list[Stream]:
    """With `notes`, also check that their times do not repeat."""
    streams = []
    for table in tables:
        if own := [name for name in names if name in table.signals]:
            columns = np.column_stack([table.signals[name] for name in own])
            for group, rows, values in by_presence(own, np.arange(len(columns)), columns):
                times = table.stamps[rows]
                if notes is not None:
                    check_repeats(np.diff(times), table.lines[rows], notes)
                streams.append(Stream.in_order(group, times, values))
    return streams


def _merge(streams: list[Stream], names: list[str]) -> Stream:
    """One stream of whole commands, from those of their parts."""
    if len(streams) == 1:
        return streams[0]
    times = np.unique(np.concatenate([stream.times for stream in streams]))
    times = times[times >= max(stream.times[0] for stream in streams)]
    # Parts that are sent together are one command, which is whole when the last has come.
    together = SAME_MOMENT * min(stream.interval for stream in streams)
    times = times[np.append(np.diff(times) > together, True)]
    held = {
        name: column
        for stream in streams
        for name, column in zip(stream.names, stream.values[stream.newest(times)].T, strict=True)
    }
    return Stream(names, times, np.column_stack([held[name] for name in names]))


def _ends(tables: list[Table], states: Stream, notes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the times of the states that start an episode, and of those that are endings."""
    lead = int(SAME_MOMENT * states.interval)  # Topics published together come in any order.
    flags: dict[str, np.ndarray] = {}
    episodes = None
    for table in tables:
        for name, column in table.flags.items():
            rows = states.newest(table.stamps[column == 1] + lead)
            flags.setdefault(name, np.zeros(len(states.times), bool))[rows[rows >= 0]] = True
        if table.episodes is not None:
            named = Stream.in_order(["episode"], table.stamps, table.episodes)
            episodes = named.values[named.newest(states.times + lead).clip(min=0)]
    stops, are_endings = find_ends(len(states.times), flags, episodes, notes)
    return states.times[stops[:-1]], states.times[stops[are_endings] - 1]
