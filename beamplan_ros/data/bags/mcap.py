"""The messages of an MCAP file, in the file's order and as far as they are whole.

rosbags' reader refuses a file that is cut short, or in which any topic has a foreign schema.
"""

import struct
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from ctypes import c_int64
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from mcap import records
from mcap.data_stream import ReadDataStream
from mcap.exceptions import EndOfFile
from mcap.opcode import Opcode
from mcap.reader import SeekingReader
from mcap.stream_reader import StreamReader, breakup_chunk
from mcap.writer import MCAP0_MAGIC

from beamplan_ros.data.bags.message_types import Channel


class McapFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.channels: dict[int, Channel] = {}
        with path.open("rb") as file:
            if file.read(len(MCAP0_MAGIC)) != MCAP0_MAGIC:
                raise ValueError("it does not start as MCAP does")
            file.seek(path.stat().st_size - len(MCAP0_MAGIC))
            self.is_cut_short = file.read() != MCAP0_MAGIC
        if self.is_cut_short or not self._find_channels(self._summary()):
            self._find_channels(self._records())

    def messages(self, channels: Collection[int]) -> Iterator[tuple[int, int, bytes]]:
        for record in self._records():
            if isinstance(record, records.Message) and record.channel_id in channels:
                # MCAP's times are unsigned, and ROS's are not.
                yield record.channel_id, c_int64(record.log_time).value, record.data

    def _find_channels(self, found: Iterable[records.McapRecord]) -> bool:
        """Return whether these records told of every message."""
        schemas = {0: ("", "", "")}
        counts = Counter[int]()
        with suppress(Exception):  # `messages` meets the same damage, and it is reported then.
            for it in found:
                if isinstance(it, records.Message):
                    counts[it.channel_id] += 1
                elif isinstance(it, records.Schema):
                    schemas[it.id] = it.name, it.encoding, it.data.decode(errors="replace")
                elif isinstance(it, records.Channel):
                    name, language, text = schemas[it.schema_id]
                    self.channels[it.id] = Channel(
                        it.topic, name, it.message_encoding, language, text
                    )
                elif isinstance(it, records.Statistics):
                    counts = Counter(it.channel_message_counts)
        for number, channel in self.channels.items():
            channel.count = counts[number]
        return bool(+counts) and (+counts).keys() <= self.channels.keys()

    def _summary(self) -> Iterator[records.McapRecord]:
        with self._path.open("rb") as file:
            summary = SeekingReader(file).get_summary()
        if summary and summary.statistics:
            yield from (*summary.schemas.values(), *summary.channels.values(), summary.statistics)

    def _records(self) -> Iterator[records.McapRecord]:
        with self._path.open("rb") as file:
            start = 0  # Of the record that is being read.
            try:
                for record in StreamReader(file, emit_chunks=True).records:
                    if isinstance(record, records.DataEnd):
                        return
                    if isinstance(record, records.Chunk):
                        yield from breakup_chunk(record, validate_crc=True)
                    else:
                        yield record
                    start = file.tell()
            # A damaged length is a MemoryError, since it is allocated before it is read.
            except (EndOfFile, MemoryError, struct.error):
                if not self.is_cut_short:
                    raise ValueError("a record is incomplete") from None
                yield from _start_of_chunk(file, start)


def _start_of_chunk(file: BinaryIO, start: int) -> Iterator[records.McapRecord]:
    """The library drops a chunk that is cut short, which may be all of a short recording."""
    file.seek(start)
    stream = ReadDataStream(file)
    with suppress(EndOfFile, MemoryError, struct.error):
        opcode = stream.read1()
        stream.read8()  # Its length.
        if opcode == Opcode.CHUNK and not (chunk := records.Chunk.read(stream)).compression:
            yield from StreamReader(BytesIO(chunk.data), skip_magic=True).records
