"""The files of one rosbag2 recording, opened as one even if some are damaged or missing."""

import shutil
import sqlite3
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from beamplan_ros.data.bags.mcap import McapFile
from beamplan_ros.data.bags.message_types import Channel
from beamplan_ros.data.bags.metadata import stated_messages, unpacked
from beamplan_ros.data.bags.sqlite import SqliteFile
from beamplan_ros.errors import InputError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# Their `messages` yield each one's channel, time and bytes, in the order they were written.
Storage = McapFile | SqliteFile
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"  # No CDR message starts so.
_NO_METADATA = (
    "It has no readable metadata.yaml, so a missing file would go unnoticed. Copy that file from "
    "the recording, or write it anew with `ros2 bag reindex`."
)
_COMPRESSED = "It is compressed, which only its metadata.yaml tells ROS. No data is lost."


@dataclass
class Bag:
    storages: dict[Path, Storage] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    is_compressed: bool = False

    @property
    def channels(self) -> list[Channel]:
        return [it for storage in self.storages.values() for it in storage.channels.values()]

    def messages(self, topics: Collection[str]) -> Iterator[tuple[Channel, int, bytes]]:
        """Yield these topics' undecoded messages and times of receipt, in the files' order."""
        for path, storage in self.storages.items():
            chosen = {key: it for key, it in storage.channels.items() if it.topic in topics}
            try:
                for key, time, raw in storage.messages(chosen):
                    if raw.startswith(_ZSTD_MAGIC):
                        self.is_compressed = True
                        raw = zstd.decompress(raw)
                    yield chosen[key], time, raw
            except MemoryError:
                raise
            except Exception as error:  # Each decompressor has errors of its own.
                self.notes.append(f"{path.name} is damaged ({error}), and the rest of it is lost.")


@contextmanager
def open_bag(files: list[Path]) -> Iterator[Bag]:
    """Open a recording's .db3 or .mcap files. Its notes are complete once it is closed."""
    bag = Bag(is_compressed=any(unpacked(file) != file for file in files))
    stated = stated_messages(files)
    with ExitStack() as stack:
        for path in files:
            try:
                storage = bag.storages[path] = _open(path, stack)
            except (ValueError, sqlite3.Error, zstd.ZstdError) as error:
                bag.notes.append(f"{path.name} is not a bag, or is damaged beyond use ({error}).")
                continue
            if storage.is_cut_short:
                count = sum(channel.count for channel in storage.channels.values())
                bag.notes.append(
                    f"{path.name} was cut short. Its first {count:,} messages are whole, and any "
                    "after them are lost."
                )
        found = sum(channel.count for channel in bag.channels)
        if not found:
            advice = "Copy it again." if bag.notes else "Check that its topics were published."
            raise InputError(" ".join([*bag.notes, "It has no whole message.", advice]))
        if stated is not None and found < stated:
            bag.notes.append(f"These files hold {found:,} of the recording's {stated:,} messages.")
        yield bag
    if stated is None:
        bag.notes.insert(0, f"{_NO_METADATA} {_COMPRESSED}" if bag.is_compressed else _NO_METADATA)


def _open(path: Path, stack: ExitStack) -> Storage:
    scratch = Path(stack.enter_context(TemporaryDirectory()))
    if unpacked(path) != path:
        packed, path = path, scratch / f"unpacked{unpacked(path).suffix}"
        # Of a file that is cut short, the start is still worth reading.
        with zstd.open(packed) as source, path.open("wb") as target, suppress(EOFError):
            shutil.copyfileobj(source, target)
    if path.suffix.lower() == ".mcap":
        return McapFile(path)
    return SqliteFile(path, scratch)
