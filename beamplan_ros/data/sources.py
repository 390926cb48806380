"""Which logs the user's files and folders hold."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from beamplan_ros.errors import InputError

_KINDS = {
    ".csv": "table",
    ".tsv": "table",
    ".db3": "bag",
    ".mcap": "bag",
    ".zstd": "bag",
    ".h5": "hdf5",
    ".hdf5": "hdf5",
}
_FORMATS = "rosbag2 (.db3, .mcap), CSV (.csv, .tsv), and D4RL or Minari HDF5 (.h5, .hdf5)"


@dataclass(frozen=True)
class Source:
    """One log. A bag may be split over several files."""

    kind: str
    files: list[Path]

    def __str__(self) -> str:
        more = f" (and {len(self.files) - 1} more)" if len(self.files) > 1 else ""
        return f"{self.files[0]}{more}"


def find_sources(paths: Sequence[str | Path]) -> list[Source]:
    """Return each log once, in the order given. Folders are searched to any depth."""
    if not paths:
        raise InputError(f"Give at least one log. The formats are {_FORMATS}.")
    files = {file.resolve(): file for path in paths for file in _files(Path(path).expanduser())}
    sources: dict[Path, Source] = {}
    for file in files.values():
        kind = _KINDS.get(file.suffix.lower(), "table")
        # rosbag2 splits a recording into name_0.mcap, name_1.mcap, ...
        log = file.with_name(re.sub(r"_\d+\.", ".", file.name)) if kind == "bag" else file
        sources.setdefault(log, Source(kind, [])).files.append(file)
    for source in sources.values():
        source.files.sort(key=_natural)
    return list(sources.values())


@contextmanager
def naming(source: Source) -> Iterator[None]:
    """Say which log an error is about."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{source}: {error}") from error


def _files(path: Path) -> list[Path]:
    if path.name == "metadata.yaml" and path.is_file():
        path = path.parent
    if path.is_dir():
        found = [file for file in path.rglob("[!.]*") if file.suffix.lower() in _KINDS]
        if not (found := list(filter(Path.is_file, found))):
            raise InputError(f"The folder '{path}' holds no logs. The formats are {_FORMATS}.")
        return sorted(found, key=_natural)
    if not path.is_file():
        raise InputError(f"There is no file or folder '{path}'. Check the path.")
    if path.suffix.lower() not in (*_KINDS, ".txt"):
        ros1 = " Convert a ROS 1 bag with `rosbags-convert`." if path.suffix == ".bag" else ""
        raise InputError(f"'{path}' is in no known format. The formats are {_FORMATS}.{ros1}")
    return [path]


def _natural(path: Path) -> str:
    """Sorts run_2 before run_10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))
