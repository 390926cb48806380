"""Numbers out of a CSV file, as people and spreadsheets save them."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd

from beamplan_ros.data.errors import check_size
from beamplan_ros.data.tables.header import ENCODING, SPACES, Header
from beamplan_ros.errors import InputError
from beamplan_ros.names import listed

_CELLS_AT_ONCE = 1_000_000
_NO_VALUE = ("", "nan", "-nan", "na", "n/a", "#n/a", "null", "none")
_TRUTH = {"true": "1", "false": "0"}
_ANSWERS = {**_TRUTH, "yes": "1", "no": "0"}


class Cells:
    """Some columns of a table. `values` [rows, columns] has NaN where a cell holds no value.

    `labels` are columns [rows] that may hold any text, which becomes a number of its own.
    """

    def __init__(
        self,
        file: Path | TextIO,
        header: Header,
        columns: list[int],
        labels: list[int],
        time: int | None,
        notes: list[str],
    ) -> None:
        self._header = header
        self._time = time
        self._marks: dict[str, str] = {}  # Where each decimal mark was first seen.
        self._comma_is_decimal = header.delimiter != "," and len(header.names) > 1
        self.text_lines: list[int] = []  # Skipped: units, comments, a repeated header.
        parts, labelled, rows = [], [], 0
        try:
            for chunk in self._chunks(file):
                parts.append(self._convert(chunk, columns))
                kept = chunk.loc[parts[-1].index, list(dict.fromkeys(labels))]
                labelled.append({column: _label(kept[column]) for column in labels})
                check_size("The table", rows := rows + len(chunk), len(columns))
        except (pd.errors.ParserError, pd.errors.EmptyDataError) as error:
            raise InputError(f"It is not a table of equal rows ({str(error).strip()}).") from error
        self._check_marks()
        if not any(map(len, parts)):
            raise InputError("It has no rows of numbers below its header.")
        if self.text_lines:
            notes.append(f"Skipped lines without numbers: {listed(map(str, self.text_lines), 5)}.")
        self.lines = np.concatenate([part.index for part in parts])
        self.values = np.concatenate([part.to_numpy() for part in parts])
        self.labels = {it: np.concatenate([part[it] for part in labelled]) for it in labels}

    def _chunks(self, file: Path | TextIO) -> Iterator[pd.DataFrame]:
        """Yield the rows below the header, with their lines' numbers as the index."""
        header, width = self._header, len(self._header.names)
        chunks = pd.read_csv(
            file,
            sep=header.delimiter,
            encoding=ENCODING,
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
                yield chunk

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
        if self._header.delimiter == SPACES:
            is_short = has_number & chunk.iloc[:, -2].isna()
            for line in chunk.index[:-1][is_short[:-1]][:1]:
                raise InputError(
                    f"Line {line} has fewer cells than the header, and spaces do not show which "
                    "is empty. Write nan there, or separate the cells with commas."
                )
            numbers[is_short] = np.nan  # The last row of a log that was cut short.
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


def _label(cells: pd.Series) -> np.ndarray:
    if pd.api.types.is_numeric_dtype(cells):
        return cells.to_numpy(float)
    text = cells.fillna("").astype(str).str.strip().str.lower().replace(_ANSWERS)
    numbers = pd.to_numeric(text.str.replace(",", "."), errors="coerce").to_numpy(float)
    hashes = pd.util.hash_array(text.to_numpy(object)).astype(float)
    return np.where(np.isnan(numbers) & ~text.isin(_NO_VALUE), hashes, numbers)
