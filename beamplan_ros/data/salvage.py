"""Whole copies of bag files that a crash, a full disk or a broken transfer cut short."""

import os
import shutil
import sqlite3
import struct
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

_MCAP_MAGIC = b"\x89MCAP0\r\n"
_RECORD = struct.Struct("<BQ")  # Kind and length.
_CHUNK_HEAD = struct.Struct("<28xI8x")  # If uncompressed: all of a chunk before its records.
_FOOTER, _CHUNK, _DATA_END = 0x02, 0x06, 0x0F
_SQLITE_HEAD = struct.Struct(">16sH10xI")  # Magic, page size and number of pages.
_SQLITE_LEAF = 0x0D
_SQLITE_MAGIC = b"SQLite format 3\0"


def is_cut_short(path: Path) -> bool:
    size = path.stat().st_size
    with path.open("rb") as file:
        if path.suffix == ".mcap":
            begins = file.read(len(_MCAP_MAGIC)) == _MCAP_MAGIC
            file.seek(max(size - len(_MCAP_MAGIC), 0))
            return begins and file.read() != _MCAP_MAGIC
    page_size, pages = _sqlite_pages(path)
    journal = _journal(path)
    # SQLite would read the missing end of a page as zeros, and rosbags ignores the journal.
    return size < page_size * pages or (journal.exists() and journal.stat().st_size > 0)


def salvage(path: Path, folder: Path) -> Path:
    """Write the whole messages of `path` to a sound file in `folder`, and return that."""
    copy = folder / f"whole{path.suffix}"
    (_salvage_mcap if path.suffix == ".mcap" else _salvage_sqlite)(path, copy)
    return copy


def _salvage_mcap(path: Path, copy: Path) -> None:
    size = path.stat().st_size
    with path.open("rb") as source, copy.open("wb") as target:
        target.write(source.read(len(_MCAP_MAGIC)))
        while source.tell() + _RECORD.size <= size:
            kind, length = _RECORD.unpack(source.read(_RECORD.size))
            if kind in (0, _DATA_END):  # A power cut can leave zeros.
                break
            if source.tell() + length <= size:
                target.write(_RECORD.pack(kind, length) + source.read(length))
                continue
            # The last, partial chunk: unless it is compressed, step in and keep its whole records.
            head = source.read(_CHUNK_HEAD.size)
            if kind != _CHUNK or len(head) < _CHUNK_HEAD.size or _CHUNK_HEAD.unpack(head)[0]:
                break
        target.write(_RECORD.pack(_FOOTER, 20) + bytes(20) + _MCAP_MAGIC)  # It has no index.


def _salvage_sqlite(path: Path, copy: Path) -> None:
    torn = copy.with_name("torn.db3")
    shutil.copyfile(path, torn)
    if _journal(path).exists():
        shutil.copyfile(_journal(path), _journal(torn))
    page_size, _ = _sqlite_pages(path)
    os.truncate(torn, torn.stat().st_size // page_size * page_size)
    with closing(sqlite3.connect(torn)) as source, closing(sqlite3.connect(copy)) as target:
        source.execute("PRAGMA writable_schema = ON")  # Opens a file shorter than it says it is.
        tables = dict(source.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'"))
        for table in tables.keys() & {"schema", "topics", "message_definitions", "messages"}:
            target.execute(tables[table])
            is_long = table == "messages"
            for row in _leaf_rows(source, torn, page_size) if is_long else _rows(source, table):
                marks = ",".join("?" * len(row))
                target.execute(f"INSERT OR IGNORE INTO {table} VALUES ({marks})", row)
        target.commit()


def _rows(database: sqlite3.Connection, table: str, where: str = "1") -> list[tuple[Any, ...]]:
    rows = []
    with suppress(sqlite3.DatabaseError):  # Raised at the first missing page.
        for row in database.execute(f"SELECT * FROM {table} NOT INDEXED WHERE {where}"):
            rows.append(row)
    return rows


def _leaf_rows(database: sqlite3.Connection, path: Path, page_size: int) -> Iterator[Any]:
    """Yield the messages of each leaf page in turn: the pages that lead to them may be lost."""
    database.execute("PRAGMA journal_mode = OFF")  # Which first takes in what the journal holds.
    database.execute("PRAGMA synchronous = OFF")
    with path.open("rb") as file:
        pages = enumerate(iter(lambda: file.read(page_size), b""), start=1)
        leaves = [number for number, page in pages if page[0] == _SQLITE_LEAF]
    for leaf in leaves:
        database.execute("UPDATE sqlite_master SET rootpage = ? WHERE name = 'messages'", [leaf])
        database.commit()
        database.executescript("PRAGMA writable_schema = RESET; PRAGMA writable_schema = ON")
        yield from _rows(database, "messages", "typeof(data) = 'blob'")


def _sqlite_pages(path: Path) -> tuple[int, int]:
    with path.open("rb") as file:
        head = file.read(_SQLITE_HEAD.size).ljust(_SQLITE_HEAD.size)
    magic, page_size, pages = _SQLITE_HEAD.unpack(head)
    return 65536 if page_size <= 1 else page_size, pages if magic == _SQLITE_MAGIC else 0


def _journal(path: Path) -> Path:
    return path.with_name(f"{path.name}-wal")
