"""The line of a CSV file that names its columns, below any titles."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from beamplan_ros.data.errors import MAX_SIGNALS, NotALogError
from beamplan_ros.errors import InputError

ENCODING = "utf-8-sig"
SPACES = r"\s+"  # The delimiter of columns that are lined up.
_SEARCH_CHARACTERS = 1_000_000
_SEARCH_LINES = 200
_WORD = re.compile(r"[\W_]*[^\W\d_]")
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")
_OTHER_DELIMITER = re.compile(r"[;|\t]|, | ,")
_SPACED_NAME = re.compile(r'"[^"]*"|\S+(?: [(\[]\S*[)\]])?')  # Its unit may follow, as in `t (s)`.


def plain(name: str) -> str:
    """A column's name without the case, spacing or leading # that differ from file to file."""
    name = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s_-]+", "_", name.strip().lstrip("#").strip())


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
    lines = text.split("\n")[:_SEARCH_LINES]
    keys, width = set(map(plain, wanted)), _spaced_width(lines)
    try:
        rows = {
            (number, delimiter): [name.strip() for name in names]
            for number, line in enumerate(lines, start=1)
            for delimiter, names in _splits(line, width)
        }
    except csv.Error as error:
        raise NotALogError(f"It is not a table of equal rows ({error}).") from error

    def likeness(place: tuple[int, str]) -> tuple[int, int]:
        names = rows.get(place, [])
        words = [name for name in names if _WORD.match(name)]
        is_title = width and len(names) != width  # Any sentence splits at its spaces.
        return len(keys.intersection(map(plain, names))), 0 if is_title else len(words)

    line, delimiter = place = max(rows, key=likeness)
    names = rows[place]
    # Data may have words too, such as a frame's name, but then so does the next row.
    is_data = any(map(_NUMBER.fullmatch, names)) and likeness((line + 1, delimiter))[1] > 0
    if likeness(place) == (0, 0) or (is_data and not likeness(place)[0]):
        raise NotALogError("It has no header. Add a first line that names the columns.")
    if len(names) > 10 * MAX_SIGNALS:
        raise InputError(f"It has more than {10 * MAX_SIGNALS:,} columns. Keep those you need.")
    # In a single column, a comma can only be part of a number.
    return Header(names, ";" if len(names) == 1 and not width else delimiter, line)


def _spaced_width(lines: list[str]) -> int:
    """Return the cells in a row if most rows are numbers between spaces, and otherwise zero."""

    def width(line: str) -> int:
        cells = line.split()
        numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
        is_spaced = numbers >= max(2, len(cells) / 2) and not _OTHER_DELIMITER.search(line)
        return len(cells) * is_spaced

    widths = Counter(width(line) for line in lines if re.search(r"\d", line))
    return max(widths, key=widths.__getitem__, default=0)


def _splits(line: str, width: int) -> Iterator[tuple[str, list[str]]]:
    """Yield each delimiter that the table may have, and the line's cells by it."""
    if width:
        line = line.strip().lstrip("#%").strip()
        apart = re.split(r"\s{2,}", line)  # Lined up, a name may have spaces of its own.
        names = apart if len(apart) == width else _SPACED_NAME.findall(line)
        yield SPACES, [name.strip('"') for name in names]
    else:
        for delimiter in ",;\t|":
            for names in csv.reader([line], delimiter=delimiter, skipinitialspace=True):
                yield delimiter, names
