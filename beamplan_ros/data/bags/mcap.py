"""The records of an MCAP file, in the file's order and as far as they are whole.

rosbags' reader refuses a file that is cut short, or in which any topic has a foreign schema.
"""

import os
import struct
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from rosbags.rosbag2.storage_mcap import decompress

from beamplan_ros.data.bags.storage import Channel

_MAGIC = b"\x89MCAP0\r\n"
_FOOTER, _SCHEMA, _CHANNEL, _MESSAGE, _CHUNK, _STATISTICS, _DATA_END = 2, 3, 4, 5, 6, 11, 15
_RECORD_HEAD = struct.Struct("<BQ")  # Kind and length.
_MESSAGE_HEAD = struct.Struct("<H4xq8x")  # Channel and time of receipt.
_CHUNK_HEAD = struct.Struct("<16xQI")  # Unpacked size and checksum.
_TAIL = struct.Struct("<Q12x8s")  # Where the summary starts, and the magic.
_COUNTS_AT = 42  # In the statistics.


class McapFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("rb") as file:
            if file.read(len(_MAGIC)) != _MAGIC:
                raise ValueError("it does not start as MCAP does")
            file.seek(max(path.stat().st_size - _TAIL.size, 0))
            summary, magic = _TAIL.unpack(file.read().rjust(_TAIL.size))
        self.is_cut_short = magic != _MAGIC
        self.channels: dict[int, Channel] = {}
        if self.is_cut_short or not summary or not self._find_channels(summary):
            self._find_channels(len(_MAGIC))

    def messages(self, channels: Collection[int]) -> Iterator[tuple[int, int, bytes]]:
        for kind, body in self._records(len(_MAGIC)):
            if kind == _MESSAGE:
                channel, time = _MESSAGE_HEAD.unpack_from(body)
                if channel in channels:
                    yield channel, time, body[_MESSAGE_HEAD.size :]

    def _find_channels(self, start: int) -> bool:
        """Read the summary, or else all the data. Return whether that told of every message."""
        schemas = {0: ["", "", ""]}
        counts = Counter[int]()
        with suppress(Exception):  # `messages` meets the same damage, and it is reported then.
            for kind, body in self._records(start):
                number = int.from_bytes(body[:2], "little")
                if kind == _MESSAGE:
                    counts[number] += 1
                elif kind == _SCHEMA:
                    schemas[number] = _texts(body, 2, 3)
                elif kind == _CHANNEL:
                    name, language, definition = schemas[int.from_bytes(body[2:4], "little")]
                    topic, encoding = _texts(body, 4, 2)
                    self.channels[number] = Channel(topic, name, encoding, language, definition)
                elif kind == _STATISTICS:
                    counts = Counter(dict(struct.iter_unpack("<HQ", _sized(body, _COUNTS_AT)[0])))
        for number, channel in self.channels.items():
            channel.count = counts[number]
        return bool(+counts) and (+counts).keys() <= self.channels.keys()

    def _records(self, start: int) -> Iterator[tuple[int, bytes]]:
        with self._path.open("rb") as file, suppress(*[EOFError] * self.is_cut_short):
            size = file.seek(0, os.SEEK_END)
            file.seek(start)
            yield from _walk(file, size)


def _walk(file: BinaryIO, size: int) -> Iterator[tuple[int, bytes]]:
    """Yield each record's kind and body, with the records of a chunk in its place."""
    while head := file.read(_RECORD_HEAD.size):
        kind, length = _RECORD_HEAD.unpack(head) if len(head) == _RECORD_HEAD.size else (0, 0)
        if kind in (_DATA_END, _FOOTER):
            return
        body = file.read(min(length, size)) if kind else b""  # A power cut can leave zeros.
        if kind == _CHUNK:
            records = _unpack(body, is_whole=len(body) == length)
            yield from _walk(BytesIO(records), len(records))
        if not kind or len(body) < length:
            raise EOFError("a record is incomplete")
        yield kind, body


def _unpack(chunk: bytes, is_whole: bool) -> bytes:
    compression, end = _sized(chunk, _CHUNK_HEAD.size)
    records = chunk[end + 8 :]
    if not is_whole:
        return b"" if compression else records
    return decompress(records, compression.decode(), *_CHUNK_HEAD.unpack_from(chunk))


def _sized(body: bytes, start: int) -> tuple[bytes, int]:
    """Return the bytes that follow their own length, and where they end."""
    end = start + 4 + int.from_bytes(body[start : start + 4], "little")
    return body[start + 4 : end], end


def _texts(body: bytes, start: int, count: int) -> list[str]:
    texts = []
    for _ in range(count):
        text, start = _sized(body, start)
        texts.append(text.decode(errors="replace"))
    return texts
