"""The files of one rosbag2 recording, opened as one even if some are damaged or missing."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml
from rosbags.interfaces import Connection
from rosbags.rosbag2 import Reader
from rosbags.rosbag2.storage_mcap import McapReader

from beamplan_ros.data.recording import SECOND
from beamplan_ros.data.salvage import is_cut_short, salvage
from beamplan_ros.errors import InputError


@dataclass
class Bag:
    readers: list[Reader] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def connections(self) -> list[Connection]:
        return [connection for reader in self.readers for connection in reader.connections]

    def messages(self, topics: set[str]) -> Iterator[tuple[Connection, int, bytes]]:
        """Yield these topics' undecoded messages, file by file, with their times of receipt."""
        end = shift = 0
        for reader in self.readers:
            if reader.start_time + shift < end - SECOND:
                # Another run, on a clock that began again. Put it after a gap.
                shift = end + 10_000 * SECOND - reader.start_time
            end = max(end, reader.end_time + shift)
            if chosen := [c for c in reader.connections if c.topic in topics]:
                for connection, time, raw in self._read(reader, chosen):
                    yield connection, time + shift, raw

    def _read(
        self, reader: Reader, chosen: list[Connection]
    ) -> Iterator[tuple[Connection, int, bytes]]:
        storage = reader.storage
        # Without an index, `messages` insists on an order that recorders do not quite keep.
        scans = isinstance(storage, McapReader) and not storage.chunks
        try:
            yield from (storage.messages_scan if scans else storage.messages)(chosen)  # type: ignore[attr-defined]
        except Exception as error:  # rosbags lets its parsers' own errors through.
            self.notes.append(f"A file is damaged ({error}), and the rest of it is lost.")


@contextmanager
def open_bag(files: list[Path]) -> Iterator[Bag]:
    """Open a recording's .db3 or .mcap files. metadata.yaml only tells what may be missing."""
    bag = Bag()
    metadata = _metadata(files, bag.notes)
    with ExitStack() as stack:
        # Only rosbags' folder reader undoes the compression that rosbag2 itself applies.
        compressed = str(metadata.get("compression_mode") or "none").lower() != "none"
        for path in [files[0].parent] if compressed else files:
            try:
                bag.readers.append(_open(path, stack, bag.notes))
            except Exception as error:  # rosbags lets its parsers' own errors through.
                bag.notes.append(f"{path.name} is not a bag, or is damaged beyond use ({error}).")
        found = sum(reader.message_count for reader in bag.readers)
        if not found:
            raise InputError(" ".join([*bag.notes, "It has no whole message. Record it again."]))
        stated = metadata.get("message_count")
        if isinstance(stated, int) and found < stated:
            bag.notes.append(f"These files hold {found:,} of the recording's {stated:,} messages.")
        yield bag


def _open(path: Path, stack: ExitStack, notes: list[str]) -> Reader:
    scratch = Path(stack.enter_context(TemporaryDirectory()))
    if path.is_dir() or not is_cut_short(path):
        # rosbags puts the path into a URI as it is, where a # or a ? would end it.
        link = scratch / f"bag{path.suffix.lower()}"
        link.symlink_to(path.resolve())
        return stack.enter_context(Reader(link))
    reader = stack.enter_context(Reader(salvage(path, scratch)))
    notes.append(
        f"{path.name} was cut short. Its first {reader.message_count:,} messages "
        f"({reader.duration / SECOND:.1f} s) are whole, and any after them are lost."
    )
    return reader


def _metadata(files: list[Path], notes: list[str]) -> dict[str, Any]:
    try:
        content = yaml.safe_load(files[0].with_name("metadata.yaml").read_bytes())
        metadata = dict(content["rosbag2_bagfile_information"])
        names = {Path(name).name for name in metadata["relative_file_paths"]}
        return metadata if names & {file.name for file in files} else {}
    except (OSError, yaml.YAMLError, LookupError, TypeError, ValueError):
        notes.append("It has no readable metadata.yaml, so a missing file would go unnoticed.")
        return {}
