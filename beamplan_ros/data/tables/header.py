"""The line of a CSV file that names its columns, below any titles."""

import csv
import re
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path

from beamplan_ros.data.errors import NotALogError
from beamplan_ros.data.limits import MAX_SIGNALS
from beamplan_ros.errors import InputError

ENCODING = "utf-8-sig"
_SEARCH_CHARACTERS = 1_000_000
_SEARCH_LINES = 200
_WORD = re.compile(r"[\W_]*[^\W\d_]")
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")


def plain(name: str) -> str:
    """A column's name without the case, spacing or leading # that differ from file to file."""
    return re.sub(r"[\s_-]+", "_", name.strip().lstrip("#").strip().casefold())


@dataclass(frozen=True)
class Header:
    names: list[str]
    delimiter: str
    line: int  # Counted from 1.


def find_header(path: Path, wanted: list[str]) -> Header:
    """Return the line that names most of the `wanted` columns, or else has the most words."""
    with path.open(encoding=ENCODING, errors="replace") as file:
        text = file.read(_SEARCH_CHARACTERS)
    if "\0" in text[:100] or not text.strip():
        raise NotALogError("It is empty, or is not UTF-8 text. Save it as CSV in UTF-8.")
    lines = enumerate(islice(text.split("\n"), _SEARCH_LINES), start=1)
    keys = set(map(plain, wanted))
    try:
        rows = {
            (number, delimiter): [name.strip() for name in names]
            for (number, line), delimiter in product(lines, ",;\t|")
            for names in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
        }
    except csv.Error as error:
        raise NotALogError(f"It is not a table of equal rows ({error}).") from error

    def likeness(place: tuple[int, str]) -> tuple[int, int]:
        names = rows.get(place, [])
        words = [name for name in names if _WORD.match(name)]
        return len(keys.intersection(map(plain, names))), len(words)

    line, delimiter = place = max(rows, key=likeness)
    names = rows[place]
    # Data may have words too, such as a frame's name, but then so does the next row.
    is_data = any(map(_NUMBER.fullmatch, names)) and likeness((line + 1, delimiter))[1] > 0
    if likeness(place) == (0, 0) or (is_data and not likeness(place)[0]):
        raise NotALogError("It has no header. Add a first line that names the columns.")
    if len(names) > 10 * MAX_SIGNALS:
        raise InputError(f"It has more than {10 * MAX_SIGNALS:,} columns. Keep those you need.")
    return Header(names, delimiter, line)
