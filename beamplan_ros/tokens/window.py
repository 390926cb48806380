"""The rolling window of what really happened."""

from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from beamplan_ros.errors import InputError


class Transition(NamedTuple):
    """A state [N], the action [M] taken in it, and the reward that followed, if one was sent."""

    state: np.ndarray
    action: np.ndarray
    reward: float | None


class Window(deque[Transition]):
    """The finished transitions that fit in the context beside the state just measured."""

    def __init__(self, context_size: int) -> None:
        super().__init__(maxlen=context_size - 1)


def checked_vector(values: ArrayLike, size: int, what: str) -> np.ndarray:
    """Return a copy of `values` as [size] finite floats, or say what is wrong with the `what`."""
    try:
        vector = np.array(values, dtype=np.float64, ndmin=1)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {what} must be {size} numbers: {error}.") from error
    if vector.shape != (size,):
        found = f"{len(vector)} values" if vector.ndim == 1 else f"shape {vector.shape}"
        raise InputError(f"The {what} has {found}, but the model expects {size}.")
    if not np.isfinite(vector).all():
        index = int(np.argmin(np.isfinite(vector)))
        raise InputError(f"Value {index} of the {what} is {vector[index]}; it must be finite.")
    return vector
