"""Tables whose rows match one for one, as when each array of a run is saved to its own file."""

from dataclasses import replace

import numpy as np

from beamplan_ros.data.tables.table import Table
from beamplan_ros.errors import InputError
from beamplan_ros.names import listed


def join_rows(tables: list[Table], notes: list[str]) -> Table:
    """Return the tables as one. Some of them have no time to join by."""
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
