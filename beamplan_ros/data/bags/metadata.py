"""A bag's metadata.yaml, which says which files are its own."""

from pathlib import Path
from typing import Any

import yaml

from beamplan_ros.config.yaml_files import LimitError, ShallowLoader, read_at_most
from beamplan_ros.errors import InputError

MAX_BYTES = 4 * 2**20  # A topic takes about 1 KiB.


def unpacked(file: Path) -> Path:
    """The name that a file had before rosbag2 compressed it."""
    return file.with_suffix("") if file.suffix.lower() == ".zstd" else file


def listed_files(folder: Path) -> list[Path]:
    """Return those of the files that the metadata lists which are there, packed or unpacked."""
    names = _read(folder).get("relative_file_paths")
    # Old recorders put the folder's name in front.
    files = [folder / Path(it).name for it in names or () if isinstance(it, str) and Path(it).name]
    forms = ((file, unpacked(file), file.with_name(f"{file.name}.zstd")) for file in files)
    return [found for each in forms if (found := next(filter(Path.is_file, each), None))]


def stated_messages(files: list[Path]) -> int | None:
    """Return how many messages these files' recording has, or None if they have no metadata."""
    folder = files[0].parent
    if unpacked(files[0]) not in map(unpacked, listed_files(folder)):
        return None
    count = _read(folder).get("message_count")
    return int(count) if isinstance(count, str) and count.isdecimal() and len(count) < 20 else 0


def _read(folder: Path) -> dict[str, Any]:
    path = folder / "metadata.yaml"
    try:
        content = yaml.load(read_at_most(path, MAX_BYTES), ShallowLoader)
        return dict(content["rosbag2_bagfile_information"])
    except LimitError as error:
        raise InputError(f"{path}: {error} Write it anew with `ros2 bag reindex`.") from None
    except (OSError, yaml.YAMLError, LookupError, TypeError, ValueError):
        return {}
