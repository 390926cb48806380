"""The arrays of a NumPy .npz file."""

import zlib
from functools import partial
from pathlib import Path
from tokenize import TokenError
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy

from beamplan_ros.data.datasets.layout import Array
from beamplan_ros.data.datasets.reader import read_arrays
from beamplan_ros.data.episodes import Logs
from beamplan_ros.data.options import ReadOptions
from beamplan_ros.errors import InputError


def read_npz(files: list[Path], options: ReadOptions) -> Logs:
    try:
        with ZipFile(files[0]) as archive:
            names = (name for name in archive.namelist() if name.endswith(".npy"))
            return read_arrays((_array(archive, name) for name in names), options)
    except InputError:
        raise
    except (BadZipFile, EOFError, RuntimeError, TokenError, ValueError, zlib.error) as error:
        raise InputError(f"It is damaged, or is not npz ({error}). Copy it again.") from error


def _array(archive: ZipFile, name: str) -> Array:
    with archive.open(name) as file:
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
    return Array(name.removesuffix(".npy"), shape, dtype, partial(_load, archive, name))


def _load(archive: ZipFile, name: str, dtype: type) -> np.ndarray:
    with archive.open(name) as file:
        return npy.read_array(file, allow_pickle=False).astype(dtype, copy=False)
