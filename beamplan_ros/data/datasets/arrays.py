"""What every format of data set is opened as: arrays by name, whose values are not read yet."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, slots=True)
class Array:
    shape: tuple[int, ...]  # One row a step.
    dtype: np.dtype
    load: Callable[[type], np.ndarray]  # Reads it as the given type.

    @property
    def width(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def is_numeric(self) -> bool:
        return self.dtype.kind in "biuf" and bool(self.shape)


@dataclass(frozen=True)
class Dataset:
    arrays: dict[str, Array]  # Slashes in a name part its groups.
    time_step: float | None = None  # Seconds.
