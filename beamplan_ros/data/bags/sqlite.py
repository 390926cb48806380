"""The messages of an sqlite3 file, even one that a crash or a broken transfer cut short."""

import os
import shutil
import sqlite3
import struct
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from beamplan_ros.data.bags.message_types import Channel

_SQLITE_HEAD = struct.Struct(">16sH10xI")  # Magic, page size and number of pages.
_SQLITE_LEAF = 0x0D
_SQLITE_MAGIC = b"SQLite format 3\0"
_DEFINITIONS = "topic_type, encoding, CAST(encoded_message_definition AS TEXT)"


class SqliteFile:
    """rosbags' reader sorts by time, and refuses a file in which any topic has no definition."""

    def __init__(self, path: Path, scratch: Path) -> None:
        page_size, pages = _sqlite_pages(path)
        # SQLite would read a page's missing end as zeros, and an immutable file has no journal.
        has_journal = _journal(path).exists() and _journal(path).stat().st_size > 0
        self.is_cut_short = path.stat().st_size < page_size * pages or has_journal
        if self.is_cut_short:
            path = _salvage(path, page_size, scratch)
        self._uri = f"{path.resolve().as_uri()}?immutable=1"
        with closing(self._connect()) as database:
            tables = _tables(database)
            if not {"topics", "messages"} <= tables.keys():
                raise ValueError("it has no tables of topics and messages")
            definitions = {}
            if "message_definitions" in tables:
                rows = database.execute(f"SELECT {_DEFINITIONS} FROM message_definitions")
                definitions = {kind: (language, text or "") for kind, language, text in rows}
            counts = dict(database.execute("SELECT topic_id, count(*) FROM messages GROUP BY 1"))
            topics = database.execute("SELECT id, name, type, serialization_format FROM topics")
            self.channels = {
                key: Channel(name, kind, form, *definitions.get(kind, ("", "")), counts.get(key, 0))
                for key, name, kind, form in topics
            }

    def messages(self, channels: Collection[int]) -> Iterator[tuple[int, int, bytes]]:
        marks = ",".join("?" * len(channels))
        query = f"SELECT topic_id, timestamp, data FROM messages WHERE topic_id IN ({marks})"
        with closing(self._connect()) as database:
            yield from database.execute(f"{query} ORDER BY rowid", list(channels))

    def _connect(self) -> sqlite3.Connection:
        database = sqlite3.connect(self._uri, uri=True)
        database.text_factory = lambda text: text.decode(errors="replace")
        return database


def _tables(database: sqlite3.Connection) -> dict[str, str]:
    """The statement that made each table, by its name."""
    return dict(database.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'"))


def _salvage(path: Path, page_size: int, scratch: Path) -> Path:
    """Write the whole messages of `path` to a sound file, and return that."""
    torn, copy = scratch / "torn.db3", scratch / "whole.db3"
    shutil.copyfile(path, torn)
    if _journal(path).exists():
        shutil.copyfile(_journal(path), _journal(torn))
    os.truncate(torn, torn.stat().st_size // page_size * page_size)
    with closing(sqlite3.connect(torn)) as source, closing(sqlite3.connect(copy)) as target:
        source.execute("PRAGMA writable_schema = ON")  # Opens a file shorter than it says it is.
        tables = _tables(source)
        for table in tables.keys() & {"schema", "topics", "message_definitions", "messages"}:
            target.execute(tables[table])
            is_long = table == "messages"
            for row in _leaf_rows(source, torn, page_size) if is_long else _rows(source, table):
                marks = ",".join("?" * len(row))
                target.execute(f"INSERT OR IGNORE INTO {table} VALUES ({marks})", row)
        target.commit()
    return copy


def _rows(database: sqlite3.Connection, table: str, where: str = "1") -> Iterator[Any]:
    with suppress(sqlite3.DatabaseError):  # Raised at the first missing page.
        yield from database.execute(f"SELECT * FROM {table} NOT INDEXED WHERE {where}")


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
