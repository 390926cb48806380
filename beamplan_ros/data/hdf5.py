"""Checked arrays out of an HDF5 file, for both the D4RL and the Minari layout."""

import math

import h5py
import numpy as np

from beamplan_ros.data.limits import check_size
from beamplan_ros.errors import InputError
from beamplan_ros.signals.names import listed


def read_matrix(group: h5py.Group, name: str, steps: int | None = None) -> np.ndarray:
    """Return [steps, values] finite float32. A group's arrays stand side by side, by name."""
    if name not in group:
        raise InputError(
            f"There is no '{name}' array in '{group.name}', which holds: {listed(group)}. "
            "A log needs 'observations' and 'actions', with one row a step."
        )
    array = group[name]
    if isinstance(array, h5py.Group) and len(array):
        first, *others = sorted(array)
        matrix = read_matrix(array, first, steps)
        return np.hstack([matrix, *(read_matrix(array, key, len(matrix)) for key in others)])
    label = array.name.lstrip("/")
    if not isinstance(array, h5py.Dataset) or array.dtype.kind not in "biuf" or not array.shape:
        raise InputError(f"'{label}' is not an array of numbers. Store one row of numbers a step.")
    if array.size == 0:
        raise InputError(f"'{label}' is empty. A log needs at least one step.")
    if steps not in (None, len(array)):
        raise InputError(f"'{label}' has {len(array)} rows, and the arrays beside it need {steps}.")
    check_size(f"'{label}'", len(array), math.prod(array.shape[1:]))
    matrix = array.astype(np.float32)[:].reshape(len(array), -1)
    finite = np.isfinite(matrix)
    if not finite.all():
        row, column = np.unravel_index(np.argmin(finite), finite.shape)
        value = "NaN" if np.isnan(matrix[row, column]) else "an infinite value"
        raise InputError(
            f"'{label}' holds {value} at row {row}, column {column}. Every value must be finite: "
            "repair or remove such rows."
        )
    return matrix


def read_column(group: h5py.Group, name: str, steps: int) -> np.ndarray | None:
    """Return [steps] from an array of shape [steps] or [steps, 1], or None if there is none."""
    if name not in group:
        return None
    matrix = read_matrix(group, name, steps)
    if matrix.shape[1] != 1:
        raise InputError(f"'{name}' has {matrix.shape[1]} values a step, and must have one.")
    return matrix[:, 0]
