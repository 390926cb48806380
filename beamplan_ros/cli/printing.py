"""Facts, tables and notes on the console."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table


def cell(value: Any) -> str:
    """A value as a person reads it. Control characters in a name are shown, not obeyed."""
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    text = "" if value is None else str(value)
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def print_facts(console: Console, facts: dict[str, Any]) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold")
    for name, value in facts.items():
        table.add_row(cell(name), cell(value))
    console.print(table, "")


def print_table(console: Console, columns: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    values = [list(row) for row in rows]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(columns):
        is_text = any(isinstance(row[index], str) for row in values)
        table.add_column(name, justify="left" if is_text else "right", overflow="fold")
    for row in values:
        table.add_row(*map(cell, row))
    console.print(table, "")


def print_notes(console: Console, notes: Iterable[str]) -> None:
    for note in notes:
        console.print(cell(note), style="yellow", soft_wrap=True)
