"""How transitions become tokens: their layout, the bins and the rolling window."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from beamplan_ros.errors import InputError

# Quantile bins are fine where the robot lingers and coarse along the way there. Blended ones give
# half of the bins to each.
SPACINGS = ("blended", "quantile", "uniform")
_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class TransitionLayout:
    """Token order in one transition: state, action, reward, reward-to-go."""

    state_dim: int
    action_dim: int

    @property
    def size(self) -> int:
        return self.state_dim + self.action_dim + 2

    @property
    def state_slots(self) -> slice:
        return slice(0, self.state_dim)

    @property
    def action_slots(self) -> slice:
        return slice(self.state_dim, self.reward_slot)

    @property
    def reward_slot(self) -> int:
        return self.state_dim + self.action_dim

    @property
    def value_slot(self) -> int:
        """Where the reward-to-go stands."""
        return self.reward_slot + 1


def window_start(length: int, transition_size: int, context_size: int) -> int:
    """Return where the window begins in `length` tokens: the oldest whole transitions leave."""
    begun = -(-length // transition_size)
    return max(begun - context_size, 0) * transition_size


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


@dataclass(frozen=True)
class Tokenizer:
    """A dimension with fewer distinct values than bins leaves its last bins spare."""

    edges: np.ndarray  # [D, V - 1] float32, rising; infinite before a spare bin.
    centres: np.ndarray  # [D, V] float32: the mean of the logged values in each bin.

    @classmethod
    def fit(cls, columns: Iterable[np.ndarray], bins: int, spacing: str) -> "Tokenizer":
        """Choose bins for each of D columns [steps]."""
        edges, centres = zip(*(_fit(column, bins, spacing) for column in columns), strict=True)
        return cls(np.stack(edges), np.stack(centres))

    @property
    def blank(self) -> int:
        """The input-only token V, which stands for an unknown value."""
        return self.centres.shape[1]

    @property
    def in_use(self) -> np.ndarray:
        """Which bins [D, V] are not spare."""
        return np.pad(np.isfinite(self.edges), ((0, 0), (1, 0)), constant_values=True)

    def scaled(self, values: np.ndarray, slots: slice = slice(None)) -> np.ndarray:
        """Return values [..., slots] standardized by the bins' mean and standard deviation."""
        centres, in_use = self.centres[slots].astype(np.float64), self.in_use[slots]
        std = centres.std(axis=1, where=in_use)
        return (values - centres.mean(axis=1, where=in_use)) / np.where(std > 0, std, 1)

    def encode(self, values: np.ndarray, slots: slice = slice(None)) -> np.ndarray:
        """Map values [..., slots] to tokens. A value beyond the logs lands in an end bin."""
        _require_finite(values)
        values = np.clip(values, -_LARGEST, _LARGEST).astype(np.float32)
        tokens = np.empty(values.shape, np.int16)
        for column, edges in zip(range(values.shape[-1]), self.edges[slots], strict=True):
            tokens[..., column] = edges.searchsorted(values[..., column], side="right")
        return tokens

    def decode(self, tokens: np.ndarray, slots: slice = slice(None)) -> np.ndarray:
        """Map tokens [..., slots] to their bins' centres."""
        centres = self.centres[slots]
        return centres[np.arange(len(centres)), tokens].astype(np.float64)


def _require_finite(values: np.ndarray) -> None:
    if not np.isfinite(values).all():
        raise InputError("NaN and infinity have no bin; every value must be finite.")


def _fit(column: np.ndarray, bins: int, spacing: str) -> tuple[np.ndarray, np.ndarray]:
    """Return one dimension's edges [V - 1] and centres [V]."""
    _require_finite(column)
    distinct, counts = np.unique(column.astype(np.float32), return_counts=True)
    values = distinct.astype(np.float64)
    if len(values) <= bins:
        starts = np.arange(1, len(values))
    elif spacing == "uniform":
        starts = np.unique(values.searchsorted(np.linspace(values[0], values[-1], bins + 1)[1:-1]))
    else:
        starts = _quantile_starts(values, counts, bins, blended=spacing == "blended")
    # Halfway between two neighbouring floats can round down to the lower one.
    halfway = ((values[starts - 1] + values[starts]) / 2).astype(np.float32)
    edges = np.where(halfway > distinct[starts - 1], halfway, distinct[starts])
    firsts = np.r_[0, starts]
    centres = np.add.reduceat(values * counts, firsts) / np.add.reduceat(counts, firsts)
    spare = (0, bins - len(centres))
    return (
        np.pad(edges, spare, constant_values=np.inf),
        np.pad(centres, spare, mode="edge").astype(np.float32),
    )


def _quantile_starts(
    values: np.ndarray, counts: np.ndarray, bins: int, blended: bool
) -> np.ndarray:
    """Return the index in `values` [distinct] at which each bin but the first starts [V - 1]."""
    # No bin spans a wide gap, such as that below a penalty for falling, and a value that fills a
    # bin by itself, such as a command of zero, gets one and so decodes exactly.
    gap = np.diff(values) / (values[-1] - values[0]) * bins / 4
    share = np.maximum(counts[:-1], counts[1:]) / counts.sum() * bins
    need = np.maximum(gap, share)
    forced = np.argsort(-need, kind="stable")[: min(int((need >= 1).sum()), bins // 2)] + 1
    bounds = np.r_[0, np.sort(forced), len(values)]

    weights = counts
    if blended:
        # A value that has its own bin draws no more, and an empty stretch draws none.
        crowd, room = np.minimum(counts, counts.sum() / bins), np.r_[np.where(gap < 1, gap, 0), 0]
        weights = crowd / crowd.sum() + room / (room.sum() or 1)
    mass, sizes = np.add.reduceat(weights, bounds[:-1]), np.diff(bounds)
    allotted = np.ones(len(sizes), int)
    for _ in range(bins - len(sizes)):
        allotted[np.argmax(np.where(allotted < sizes, mass / allotted, 0))] += 1

    starts = []
    for first, size, parts in zip(bounds[:-1], sizes, allotted, strict=True):
        below = np.r_[0, np.cumsum(weights[first : first + size])]
        rank = np.arange(parts)
        wanted = below.searchsorted(below[-1] * rank / parts)
        # Tied quantiles move apart, so that no bin is empty.
        starts.append(first + rank + np.maximum.accumulate(wanted - rank).clip(0, size - parts))
    return np.concatenate(starts)[1:]
