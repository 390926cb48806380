"""Which logs the user's files and folders hold."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from beamplan_ros.data.bags.metadata import listed_files, unpacked
from beamplan_ros.data.datasets.arrow import dataset_folder, step_folders
from beamplan_ros.data.errors import NotALogError, naming
from beamplan_ros.data.runs import is_run
from beamplan_ros.errors import InputError
from beamplan_ros.names import listed, natural

_SUFFIXES = {
    "bag": (".db3", ".mcap", ".zstd"),
    "table": (".csv", ".tsv"),
    "hdf5": (".h5", ".hdf5"),
    "npz": (".npz",),
    "arrow": (".parquet", ".arrow", ".feather"),
    "foreign": (".bag", ".ulg"),
}
_KINDS = {suffix: kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes}
_FORMATS = (
    "The formats are rosbag2 (.db3, .mcap), CSV (.csv, .tsv), and data sets in HDF5 (.h5, .hdf5), "
    "NumPy (.npz) or Arrow (.parquet, .arrow)."
)
_OTHER_FORMATS = {  # By their first bytes.
    b"#ROSBAG V": "It is a ROS 1 bag. Convert it with `rosbags-convert --src FILE --dst FOLDER`.",
    b"ULog\x01": (
        "It is a PX4 ULog. Convert it with pyulog's `ulog2csv FILE -o FOLDER`, and give that "
        "folder with --time-unit us."
    ),
}
_LFS_POINTER = b"version https://git-lfs"


@dataclass(frozen=True, eq=False)
class Source:
    """One log, which may be split over several files."""

    kind: str
    files: list[Path]
    is_named: bool  # By the user, and not only found in a folder.

    def __str__(self) -> str:
        more = f" (and {len(self.files) - 1} more)" if len(self.files) > 1 else ""
        return f"{self.files[0]}{more}"


def find_sources(paths: Sequence[str | Path]) -> tuple[list[Source], list[str]]:
    """Return each log once, in the order given, and notes. Folders are searched to any depth."""
    if not paths:
        raise InputError(f"Give at least one log. {_FORMATS}")
    given = [Path(path).expanduser() for path in paths]
    named = {path.resolve() for path in given}
    in_bag = cache(listed_files)
    notes: list[str] = []
    files = {file.resolve(): file for path in given for file in _files(path, in_bag, notes)}
    extra = _beside_steps(list(files.values()))
    if extra:
        names = listed((file.name for file in sorted(extra)), 5)
        notes.append(f"Left out, as lying outside the data set's folders of steps: {names}.")
    sources: dict[tuple[str, Path], Source] = {}
    for real, file in files.items():
        if file in extra:
            continue
        kind = "run" if _kind(file) == "table" and is_run(file) else _kind(file)
        key = kind, _log_of(file, in_bag).resolve()
        sources.setdefault(key, Source(kind, [], real in named)).files.append(file)
    for source in sources.values():
        source.files.sort(key=natural)
        if source.kind == "bag":
            source.files[:] = _in_recorded_order(source.files, in_bag(source.files[0].parent))
    return list(sources.values()), notes


@contextmanager
def reading(source: Source) -> Iterator[None]:
    """Refuse files that are not what their names say, and say which log an error is about."""
    for file in source.files:
        with naming(file), file.open("rb") as content:
            _check_start(content.read(len(_LFS_POINTER)), source.kind)
    with naming(source):
        yield


def _check_start(start: bytes, kind: str) -> None:
    if start == _LFS_POINTER:
        raise InputError("It is a Git LFS pointer, and not the data. Run `git lfs pull`.")
    for magic, advice in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise NotALogError(advice)
    if kind == "foreign":
        hint = "Convert a ROS 1 bag with `rosbags-convert`, and a ULog with `ulog2csv`."
        raise NotALogError(f"It is in no known format. {_FORMATS} {hint}")


def _kind(file: Path) -> str:
    return _KINDS.get(file.suffix.lower(), "table")


def _files(path: Path, in_bag: Callable[[Path], list[Path]], notes: list[str]) -> list[Path]:
    if path.name == "metadata.yaml" and path.is_file():
        path = path.parent
    if path.is_dir():
        found = _search(path)
        extra = _beside_bags(found, in_bag)
        if extra:
            names = listed((str(file.relative_to(path)) for file in found if file in extra), 5)
            notes.append(f"Left out, as lying beside a bag that they are not part of: {names}.")
        return [file for file in found if file not in extra]
    if not path.is_file():
        raise InputError(f"There is no file or folder '{path}'. Check the path.")
    if path.suffix.lower() not in (*_KINDS, ".txt", ".dat"):
        raise InputError(f"'{path}' is in no known format. {_FORMATS}")
    return [path]


def _search(folder: Path) -> list[Path]:
    def is_log(file: Path) -> bool:
        # Hidden folders hold editors' and caches' copies, and LeRobot's `meta` holds no steps.
        is_hidden = any(part.startswith(".") for part in file.relative_to(folder).parts)
        about = dataset_folder(file) if _kind(file) == "arrow" else None
        is_meta = about is not None and about / "meta" in file.absolute().parents
        return file.is_file() and not is_hidden and not is_meta

    found = [file for file in folder.rglob("*") if file.suffix.lower() in _KINDS and is_log(file)]
    if not found:
        raise InputError(f"The folder '{folder}' holds no logs. {_FORMATS}")
    return sorted(found, key=natural)


def _beside_bags(files: list[Path], in_bag: Callable[[Path], list[Path]]) -> set[Path]:
    """Whatever else a bag's own folder holds, and tables that are named after a bag."""
    bag_files = [file for file in files if _kind(file) == "bag"]
    folders = {file.parent for file in bag_files if in_bag(file.parent)}
    parts = {part for folder in folders for part in in_bag(folder)}
    names = folders | {unpacked(file).with_suffix("") for file in bag_files}
    return {
        file
        for file in files
        if (file not in parts and not folders.isdisjoint(file.parents))
        or (_kind(file) == "table" and file.with_suffix("") in names)
    }


def _beside_steps(files: list[Path]) -> set[Path]:
    """The tables that lie in a data set, beside those that hold its steps."""
    folders = cache(step_folders)
    sets = {file: it for file in files if _kind(file) == "arrow" and (it := dataset_folder(file))}
    others = {it for it in sets if {*folders(sets[it])}.isdisjoint(it.absolute().parents)}
    with_steps = {sets[file] for file in sets if file not in others}
    return {file for file in others if sets[file] in with_steps}


def _log_of(file: Path, in_bag: Callable[[Path], list[Path]]) -> Path:
    """A path that the files of one log share."""
    if _kind(file) == "arrow":
        return dataset_folder(file) or file
    if _kind(file) != "bag":
        return file
    if unpacked(file) in map(unpacked, in_bag(file.parent)):
        return file.parent
    # rosbag2 splits a recording into name_0.mcap, name_1.mcap, ...
    return file.with_name(re.sub(r"_\d+\.", ".", unpacked(file).name))


def _in_recorded_order(files: list[Path], in_metadata: list[Path]) -> list[Path]:
    """Each file once: playing a compressed bag leaves an unpacked copy beside it."""
    places = {unpacked(file).name: place for place, file in enumerate(in_metadata)}
    once = {unpacked(file).name: file for file in files}
    return [once[name] for name in sorted(once, key=lambda name: places.get(name, 0))]
