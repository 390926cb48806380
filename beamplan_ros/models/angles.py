"""Arithmetic on signals of which some are angles that wrap. A period of 0 is any other signal."""

import numpy as np
from numpy.typing import ArrayLike


def whole_turns(differences: np.ndarray, periods: ArrayLike) -> np.ndarray:
    """Return the multiples of the periods [k] that are nearest to `differences` [..., k]."""
    wraps = np.greater(periods, 0)
    turns = np.round(differences / np.where(wraps, periods, 1))
    return np.where(wraps, turns * periods, 0).astype(differences.dtype)


def nearest(values: np.ndarray, reference: ArrayLike, periods: ArrayLike) -> np.ndarray:
    """Return `values` [..., k], each angle within half a turn of `reference`."""
    if not np.any(periods):
        return values
    return (values - whole_turns(values - reference, periods)).astype(values.dtype)


def continuous(values: np.ndarray, start: ArrayLike, periods: ArrayLike) -> np.ndarray:
    """Return sequences [..., ticks, k] in which no angle jumps, from `start` [..., 1, k] on."""
    values = nearest(values, start, periods)
    jumps = np.diff(values, axis=-2, prepend=values[..., :1, :])
    return values - whole_turns(jumps, periods).cumsum(axis=-2)
