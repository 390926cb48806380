"""Numbers out of a CSV file, as people and spreadsheets save them."""

import csv
import re
import warnings
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path

import numpy as np
import pandas as pd

from beamplan_ros.data.limits import MAX_SIGNALS, check_size
from beamplan_ros.errors import InputError
from beamplan_ros.signals.names import suggest

_ENCODING = "utf-8-sig"
_HEADER_SEARCH_CHARACTERS = 1_000_000
_HEADER_SEARCH_LINES = 200
_CELLS_AT_ONCE = 1_000_000
_NO_VALUE = ("", "nan", "-nan", "na", "n/a", "#n/a", "null", "none")
_TRUTH = {"true": "1", "false": "0"}


def plain(name: str) -> str:
    """A column's name without the case, spacing or leading # that differ from file to file."""
    return re.sub(r"[\s_-]+", "_", name.strip().lstrip("#").strip().casefold())


@dataclass(frozen=True)
class Header:
    names: list[str]
    delimiter: str
    line: int  # Counted from 1.

    def has(self, name: str) -> bool:
        return plain(name) in map(plain, self.names)

    def index(self, name: str) -> int:
        found = [i for i, column in enumerate(self.names) if plain(column) == plain(name)]
        exact = [i for i in found if self.names[i] == name]
        if len(exact or found) > 1:
            raise InputError(f"Several columns are named '{name}'. Rename all but one.")
        if not found:
            raise InputError(f"There is no column '{name}'. {suggest(name, self.names)}")
        return (exact or found)[0]


def find_header(path: Path, wanted: list[str]) -> Header:
    """Return the line, below any titles, that names most of the `wanted` columns."""
    with path.open(encoding=_ENCODING, errors="replace") as file:
        text = file.read(_HEADER_SEARCH_CHARACTERS)
    if "\0" in text[:100] or not text.strip():
        raise InputError("It is empty, or is not UTF-8 text. Save it as CSV in UTF-8.")
    lines = enumerate(islice(text.split("\n"), _HEADER_SEARCH_LINES), start=1)
    keys = set(map(plain, wanted))
    headers = (
        Header([name.strip() for name in names], delimiter, number)
        for (number, line), delimiter in product(lines, ",;\t|")
        for names in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    )

    def likeness(header: Header) -> tuple[int, int]:
        words = sum(bool(re.match(r"[\W_]*[^\W\d_]", name)) for name in header.names)
        return len(keys.intersection(map(plain, header.names))), words

    header = max(headers, key=likeness)
    if likeness(header) == (0, 0):
        raise InputError("It has no header. Add a first line that names the columns.")
    if len(header.names) > 10 * MAX_SIGNALS:
        raise InputError(f"It has more than {10 * MAX_SIGNALS:,} columns. Keep those you need.")
    return header


class Cells:
    """Some columns of a table. `values` [rows, columns] has NaN where a cell holds no value."""

    def __init__(self, path: Path, header: Header, columns: list[int], time: int | None) -> None:
        self._header, self._time = header, time
        self._marks: dict[str, str] = {}  # Where each decimal mark was first seen.
        self._comma_is_decimal = header.delimiter != ","
        self.text_lines: list[int] = []  # Skipped: units, comments, a repeated header.
        width = len(header.names)
        parts, rows = [], 0
        chunks = pd.read_csv(
            path,
            sep=header.delimiter,
            encoding=_ENCODING,
            encoding_errors="replace",
            header=None,
            names=range(width + 1),  # One spare, to notice rows that are longer than the header.
            index_col=False,
            skiprows=header.line,
            skip_blank_lines=False,
            skipinitialspace=True,
            keep_default_na=False,
            na_values=[""],
            low_memory=False,
            chunksize=_CELLS_AT_ONCE // width,
        )
        with chunks, warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.ParserWarning)  # Of those longer rows.
            for chunk in chunks:
                chunk.index += header.line + 1
                parts.append(self._convert(chunk, columns))
                rows += len(chunk)
                check_size("The table", rows, len(columns))
        self._check_marks()
        if not any(map(len, parts)):
            raise InputError("It has no rows of numbers below its header.")
        self.lines = np.concatenate([part.index for part in parts])
        self.values = np.concatenate([part.to_numpy() for part in parts])

    def _convert(self, chunk: pd.DataFrame, columns: list[int]) -> pd.DataFrame:
        numbers = pd.DataFrame(np.nan, index=chunk.index, columns=columns)
        is_text = pd.DataFrame(False, index=chunk.index, columns=columns)
        for column in columns:
            numbers[column], is_text[column] = self._numbers(chunk[column], column)
        has_number = numbers.notna().any(axis=1)
        for line in chunk.index[has_number & chunk.iloc[:, -1].notna()][:1]:
            raise InputError(
                f"Line {line} has more cells than the header. If numbers have decimal commas, "
                "separate the cells with semicolons."
            )
        for line in chunk.index[has_number & is_text.any(axis=1)][:1]:
            where = self._cell(chunk[is_text.loc[line].idxmax()], line)
            raise InputError(f"{where}, which is not a plain number. Correct it or remove the row.")
        self.text_lines += chunk.index[is_text.any(axis=1)].tolist()
        is_blank = chunk.isna().all(axis=1)
        return numbers[~is_blank & ~is_text.any(axis=1)]

    def _numbers(self, cells: pd.Series, column: int) -> tuple[pd.Series, pd.Series | bool]:
        """Return the cells as floats, and which of them hold text that is no number."""
        if pd.api.types.is_numeric_dtype(cells):
            numbers = cells.astype(float)
            self._saw(".", cells, numbers % 1 > 0)
            return numbers, False
        text = cells.fillna("").astype(str).str.strip().str.lower().str.replace("\u2212", "-")
        pointed = text.replace(_TRUTH).str.replace(",", ".")
        is_number = pd.to_numeric(pointed, errors="coerce").notna()
        numbers = pointed.where(is_number, "nan").astype(float)
        for mark in ".,":
            self._saw(mark, cells, is_number & text.str.contains(mark, regex=False))
        commas = text[is_number & text.str.contains(",")]
        self._comma_is_decimal |= not commas.str.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}").all()
        if column == self._time:
            dated = text[text.str.match(r"\d{4}-\d\d-\d\d[t ]")].str.upper()
            moments = pd.to_datetime(dated, format="ISO8601", utc=True, errors="coerce")
            numbers = numbers.fillna((moments - pd.Timestamp(0, tz="UTC")).dt.total_seconds())
        return numbers, numbers.isna() & ~text.isin(_NO_VALUE)

    def _saw(self, mark: str, cells: pd.Series, has_mark: pd.Series) -> None:
        if mark not in self._marks and has_mark.any():
            self._marks[mark] = self._cell(cells, has_mark.idxmax())

    def _check_marks(self) -> None:
        if "," in self._marks and ("." in self._marks or not self._comma_is_decimal):
            raise InputError(
                f"{'. '.join(self._marks.values())}. A mark there may separate thousands or "
                "decimals. Save the numbers with one decimal mark and no thousands separators."
            )

    def _cell(self, cells: pd.Series, line: int) -> str:
        return f"Line {line} has '{str(cells[line])[:40]}' under '{self._header.names[cells.name]}'"
