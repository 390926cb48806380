"""The columns of Parquet and Arrow files as arrays, with the folders of LeRobot and Minari."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from beamplan_ros.config.yaml_files import read_at_most
from beamplan_ros.data.datasets.layout import Array
from beamplan_ros.data.datasets.reader import read_arrays
from beamplan_ros.data.episodes import Logs
from beamplan_ros.data.errors import NotALogError
from beamplan_ros.data.options import MAX_RATE, MIN_RATE, ReadOptions
from beamplan_ros.errors import InputError

_LEROBOT_INFO = "meta/info.json"
_LARGEST_INFO = 4 * 2**20


def dataset_folder(file: Path) -> Path | None:
    """Return the folder of the LeRobot or Minari data set that a file is part of."""
    file = file.absolute()
    if _is_minari_episode(file):
        return file.parents[1]
    return next((it for it in file.parents[:4] if (it / _LEROBOT_INFO).is_file()), None)


def step_folders(dataset: Path) -> list[Path]:
    """Where a data set keeps its steps. Elsewhere are its metadata and what tools have added."""
    return [*dataset.glob("data/chunk-*")] or [*dataset.glob("data")] or [dataset]


def read_arrow(files: list[Path], options: ReadOptions) -> Logs:
    if not find_spec("pyarrow"):
        raise NotALogError("It needs pyarrow. Run `pip install 'beamplan_ros[arrow]'`.")
    from pyarrow import ArrowException

    try:
        if _is_minari_episode(files[0].absolute()):
            return read_arrays((it for file in files for it in _minari_episode(file)), options)
        folder = dataset_folder(files[0])
        time_step = _time_step(folder) if folder else None
        return replace(read_arrays(_columns(files), options), time_step=time_step)
    except MemoryError:
        raise
    except (ArrowException, OSError) as error:
        reason = " ".join(str(error).split())
        raise InputError(f"It is damaged, or is not Parquet or Arrow ({reason}).") from error


def _is_minari_episode(file: Path) -> bool:
    is_named_so = file.parent.name.isdigit() and file.stem == "part-0"
    return is_named_so and (file.parents[1] / "metadata.json").is_file()


def _minari_episode(file: Path) -> Iterator[Array]:
    """Its last row holds the last observation, and padding in the other columns."""
    for array in _columns([file]):
        if not array.name.startswith("observations"):
            shape = max(array.shape[0] - 1, 0), *array.shape[1:]
            array = replace(array, shape=shape, load=partial(_without_last_row, array))
        yield replace(array, name=f"episode_{file.absolute().parent.name}/{array.name}")


def _without_last_row(array: Array, dtype: type) -> np.ndarray:
    return array.load(dtype)[:-1]


def _time_step(folder: Path) -> float:
    try:
        rate = json.loads(read_at_most(folder / _LEROBOT_INFO, _LARGEST_INFO))["fps"]
        if not MIN_RATE <= rate <= MAX_RATE:
            raise ValueError(f"it is {rate}")
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise InputError(f"Its {_LEROBOT_INFO} gives no usable `fps` ({error}).") from error
    return 1 / rate


def _columns(files: list[Path]) -> Iterator[Array]:
    """The files' rows follow each other. A struct is a group, and a list adds a dimension."""
    import pyarrow as pa
    import pyarrow.dataset

    form = "parquet" if files[0].suffix.lower() == ".parquet" else "ipc"
    table = pyarrow.dataset.dataset([str(file.absolute()) for file in files], format=form)
    rows = table.count_rows(use_threads=False)
    fields: list[tuple[tuple[str, ...], Any]] = [((it.name,), it.type) for it in table.schema]
    for path, kind in fields:
        if pa.types.is_struct(kind):
            fields += [((*path, field.name), field.type) for field in kind]
            continue
        # Minari numbers the parts of a tuple, and calls them _index_0 and so on in HDF5.
        name = re.sub(r"(?<=/)(?=\d+(/|$))", "_index_", "/".join(path))
        select = {"columns": {name: pyarrow.dataset.field(*path)}, "use_threads": False}
        depth = 0
        while hasattr(kind, "value_field"):
            kind, depth = kind.value_type, depth + 1
        if not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_()):
            yield Array(name, (rows,), np.dtype(object), partial(np.empty, 0))
            continue
        first = _to_numpy(name, table.head(1, **select)) if depth else np.zeros(0)
        shape = rows, *first.shape[1:]
        yield Array(name, shape, first.dtype, partial(_load, table, name, select))


def _load(table: Any, name: str, select: dict[str, Any], dtype: type) -> np.ndarray:
    return _to_numpy(name, table.to_table(**select)).astype(dtype)


def _to_numpy(name: str, table: Any) -> np.ndarray:
    import pyarrow.compute as pc

    values, shape = table[name], [len(table)]
    while hasattr(values.type, "value_field"):
        lengths = pc.list_value_length(values).fill_null(0).to_numpy()
        if (lengths != lengths[:1]).any():
            raise InputError(f"The rows of '{name}' differ in length. Repair or remove such rows.")
        values = pc.list_flatten(values)
        shape.append(int(lengths.max(initial=0)))
    return values.to_numpy().reshape(shape)
