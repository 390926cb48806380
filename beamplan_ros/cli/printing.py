"""Facts, tables and notes on the console."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from beamplan_ros.names import readable


def print_facts(console: Console, facts: dict[str, Any]) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold")
    for name, value in facts.items():
        table.add_row(readable(name), readable(value))
    console.print(table, "")


def print_table(console: Console, columns: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    values = [list(row) for row in rows]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(columns):
        is_text = any(isinstance(row[index], str) for row in values)
        table.add_column(name, justify="left" if is_text else "right", overflow="fold")
    for row in values:
        table.add_row(*map(readable, row))
    console.print(table, "")


def print_notes(console: Console, notes: Iterable[str]) -> None:
    for note in notes:
        console.print(readable(note), style="yellow", soft_wrap=True)
