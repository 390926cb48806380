"""A data set as named arrays, and which of them are the states, the actions and the rest."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from beamplan_ros.data.ends import EPISODE_NAMES, FLAGS
from beamplan_ros.data.errors import MAX_SIGNALS, NotALogError, check_size
from beamplan_ros.data.options import Columns
from beamplan_ros.errors import InputError
from beamplan_ros.names import listed, natural

# The first name that a log has counts.
_STATES = ("observations", "observation", "obs", "states", "state")
_ACTIONS = ("actions", "action")
_REWARDS = ("rewards", "reward", "next.reward")
_IMAGE_NAME = re.compile(r"image|rgb|depth|camera|pixel", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Array:
    """Its values are not read yet."""

    name: str  # Slashes part its groups.
    shape: tuple[int, ...]  # One row a step.
    dtype: np.dtype
    load: Callable[[type], np.ndarray]  # Reads it as the given type.

    @property
    def width(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def is_numeric(self) -> bool:
        return self.dtype.kind in "biuf" and bool(self.shape)


Arrays = dict[str, Array]  # By their names inside a group.


class Part:
    """One group's steps: an episode, or a whole log."""

    def __init__(self, prefix: str, arrays: Arrays, columns: Columns) -> None:
        self.name = prefix.rstrip("/")
        self._arrays = arrays
        self.left_out: list[str] = []  # Images and text.
        self.states = self._choose(columns.state, _STATES)  # Side by side.
        for array in self.states.values():
            check_size(f"'{array.name}'", sum(array.shape[:1]), array.width)
        self.actions = self._choose(columns.action, _ACTIONS)
        # One array or none, as are the episodes.
        self.rewards = self._choose([columns.reward]) if columns.reward else self._first(_REWARDS)
        # A single value under such a name is a setting.
        self.flags = {it: arrays[it] for it in FLAGS if it in arrays and arrays[it].shape}
        _check_numbers(self.states | self.actions | self.rewards | self.flags)

        observed, acted = (next(iter(it.values())).shape[0] for it in (self.states, self.actions))
        # An episode's own group may hold its last observation too.
        self.steps = steps = acted if prefix and observed == acted + 1 else observed
        _check_rows(self.states, observed)
        _check_rows(self.actions, steps)
        numbers = [it for it in EPISODE_NAMES if self._fits(it, (steps,), (steps, 1))]
        self.episodes = self._choose([columns.episode]) if columns.episode else self._first(numbers)
        _check_numbers(self.episodes)
        for column in (self.rewards, self.episodes, *({k: v} for k, v in self.flags.items())):
            _check_rows(column, steps)
            if (width := total_width(column)) > 1:
                name = next(iter(column))
                raise InputError(f"'{name}' has {width} values a step, and must have one.")
        shapes = {f"next_{name}": array.shape for name, array in self.states.items()}
        has_next = all(self._fits(name, shape) for name, shape in shapes.items())
        self.following = {name: arrays[name] for name in shapes if has_next}  # The next states.

    def _choose(self, given: Sequence[str], usual: Sequence[str] = ()) -> Arrays:
        found = [self._below(name) for name in given] or [self._first(usual)]
        chosen: Arrays = {}
        for root, arrays in zip(given or usual, found, strict=False):
            if not arrays:
                raise NotALogError(
                    f"There is no '{root}' array in '/{self.name}', which holds: "
                    f"{listed(sorted(self._arrays))}. Name the arrays, which need one row a step, "
                    "with --state a,b and --action u."
                )
            kept = {name: it for name, it in arrays.items() if _is_signal(name, it)} or arrays
            self.left_out += [name for name in arrays if name not in kept]
            chosen |= kept
        return chosen

    def _first(self, roots: Sequence[str]) -> Arrays:
        return next(filter(None, map(self._below, roots)), {})

    def _below(self, root: str) -> Arrays:
        """The array of this name, or else those in the group of this name, in order."""
        if (name := root.strip("/")) in self._arrays:
            return {name: self._arrays[name]}
        names = sorted((name for name in self._arrays if _is_below(name, root)), key=_order)
        return {name: self._arrays[name] for name in names}

    def _fits(self, name: str, *shapes: tuple[int, ...]) -> bool:
        array = self._arrays.get(name)
        return array is not None and array.is_numeric and array.shape in shapes


def total_width(arrays: Arrays) -> int:
    return sum(array.width for array in arrays.values())


def find_parts(found: Iterable[Array], columns: Columns) -> list[Part]:
    """Return each group that has actions, in natural order: episode_2 before episode_10."""
    arrays = {array.name: array for array in found}
    prefixes = _prefixes(arrays, columns.action[:1] or _ACTIONS)
    # An episode that lacks its actions must be missed, and not passed over.
    forms = {re.sub(r"\d+", "0", prefix) for prefix in prefixes}
    with_states = _prefixes(arrays, columns.state[:1] or _STATES)
    prefixes |= {it for it in with_states if not forms or re.sub(r"\d+", "0", it) in forms}
    groups: dict[str, Arrays] = defaultdict(dict)
    for name, array in arrays.items():
        # The outermost: `infos/action` is no log of its own.
        prefix = next((it for it in _starts(name) if it in prefixes), None)
        if prefix is not None:
            groups[prefix][name.removeprefix(prefix)] = array
    groups = groups or {"": arrays}
    return [Part(it, groups[it], columns) for it in sorted(groups, key=natural)]


def _starts(name: str) -> list[str]:
    return ["", *(name[: slash.end()] for slash in re.finditer("/", name))]


def _prefixes(arrays: Arrays, roots: Sequence[str]) -> set[str]:
    return {
        prefix
        for name in arrays
        for prefix in _starts(name)
        if any(_is_below(name.removeprefix(prefix), root) for root in roots)
    }


def _is_below(name: str, root: str) -> bool:
    root = root.strip("/")
    return name == root or name.startswith((f"{root}/", f"{root}."))


def _check_numbers(arrays: Arrays) -> None:
    for array in arrays.values():
        if not array.is_numeric:
            raise InputError(f"'{array.name}' is not an array of numbers. Store one row a step.")
        if 0 in array.shape:
            raise InputError(f"'{array.name}' is empty. A log needs at least one step.")


def _check_rows(arrays: Arrays, rows: int) -> None:
    for array in arrays.values():
        if array.shape[0] != rows:
            raise InputError(
                f"'{array.name}' has {array.shape[0]} rows, and the arrays beside it need {rows}."
            )


def _order(name: str) -> list[str]:
    """By name, but the parts of a tuple by number."""
    return [natural(part) if part.startswith("_index_") else part for part in name.split("/")]


def _is_signal(name: str, array: Array) -> bool:
    """Neither text nor an image, packed or not."""
    signs = (
        len(array.shape) > 2,
        array.dtype == np.uint8 and array.width > 1,
        array.width > MAX_SIGNALS,
        bool(_IMAGE_NAME.search(name)) and array.width > 16,  # A camera's pose has no more.
    )
    return array.is_numeric and sum(signs) < 2
