"""The arrays of an HDF5 file."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from beamplan_ros.data.datasets.layout import Array
from beamplan_ros.data.datasets.reader import read_arrays
from beamplan_ros.data.episodes import Logs
from beamplan_ros.data.options import ReadOptions
from beamplan_ros.errors import InputError

MAX_DEPTH = 32
MAX_REPEATS = 20_000  # Links to groups can name a small file's arrays countless times over.


def read_hdf5(files: list[Path], options: ReadOptions) -> Logs:
    try:
        with h5py.File(files[0], "r") as file:
            return read_arrays(_arrays(file), options)
    except (OSError, KeyError, RuntimeError) as error:
        raise InputError(f"It is damaged, or is not HDF5 ({error}). Copy it again.") from error


def _arrays(file: h5py.File) -> Iterator[Array]:
    seen, repeats = set(), 0
    groups = [""]
    while groups:
        prefix = groups.pop()
        group = file[prefix or "/"]
        repeats += len(group) * (hash(group) in seen)
        seen.add(hash(group))
        if repeats > MAX_REPEATS or prefix.count("/") > MAX_DEPTH:
            raise InputError(
                f"Its groups nest over {MAX_DEPTH} deep, or its links repeat over {MAX_REPEATS:,} "
                "names. Those are the limits: store each array once."
            )
        for name, item in group.items():
            path = f"{prefix}{name}"
            if isinstance(item, h5py.Group):
                groups.append(f"{path}/")
            elif isinstance(item, h5py.Dataset):
                # Opened again to be read: an open array takes more memory than a short episode.
                yield Array(path, item.shape or (), item.dtype, partial(_load, file, path))


def _load(file: h5py.File, path: str, dtype: type) -> np.ndarray:
    return file[path].astype(dtype)[:]
