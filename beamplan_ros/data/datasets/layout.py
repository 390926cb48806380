"""A data set as named arrays, and which of them are the states, the actions and the rest."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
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

    shape: tuple[int, ...]  # One row a step.
    dtype: np.dtype
    load: Callable[[type], np.ndarray]  # Reads it as the given type.

    @property
    def width(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def is_numeric(self) -> bool:
        return self.dtype.kind in "biuf" and bool(self.shape)


Arrays = dict[str, Array]


@dataclass(frozen=True)
class Dataset:
    arrays: Arrays  # Slashes in a name part its groups.
    time_step: float | None = None  # Seconds.


@dataclass(frozen=True)
class Part:
    """One group's steps: an episode, or a whole log. The keys are the arrays' full names."""

    name: str
    steps: int
    states: Arrays  # Side by side. They may have a last row that no action follows.
    actions: Arrays
    rewards: Arrays  # One or none, as are the episodes.
    episodes: Arrays
    flags: dict[str, Arrays]  # By their names in FLAGS.
    following: Arrays  # The next states, or none.
    left_out: list[str]  # Images and text, by their names inside the group.


def find_parts(arrays: Arrays, columns: Columns) -> list[Part]:
    """Return each group that has actions, in natural order: episode_2 before episode_10."""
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
    return [_Group(it, groups[it]).part(columns) for it in sorted(groups, key=natural)]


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


class _Group:
    def __init__(self, prefix: str, arrays: Arrays) -> None:
        self._prefix, self._arrays = prefix, arrays
        self._left_out: list[str] = []

    def part(self, columns: Columns) -> Part:
        states = self._choose(columns.state, _STATES)
        for name, array in self._by_full_name(states).items():
            check_size(f"'{name}'", sum(array.shape[:1]), array.width)
        actions = self._choose(columns.action, _ACTIONS)
        rewards = self._choose([columns.reward]) if columns.reward else self._first(_REWARDS)
        # A single value under such a name is a setting.
        flags = {it: [it] for it in FLAGS if it in self._arrays and self._arrays[it].shape}
        self._check_arrays([*states, *actions, *rewards, *flags])
        steps = self._steps(states, actions)
        episodes = [it for it in EPISODE_NAMES if self._fits(it, (steps,), (steps, 1))]
        episodes = self._choose([columns.episode]) if columns.episode else episodes[:1]
        self._check_arrays(episodes)
        for names in (rewards, episodes, *flags.values()):
            self._check_column(names, steps)
        following = [f"next_{name}" for name in states]
        if not all(self._fits(f"next_{it}", self._arrays[it].shape) for it in states):
            following = []
        full = self._by_full_name
        return Part(
            self._prefix.rstrip("/"),
            steps,
            *(full(states), full(actions), full(rewards), full(episodes)),
            flags={name: full(names) for name, names in flags.items()},
            following=full(following),
            left_out=self._left_out,
        )

    def _by_full_name(self, names: list[str]) -> Arrays:
        return {self._prefix + name: self._arrays[name] for name in names}

    def _choose(self, given: Sequence[str], usual: Sequence[str] = ()) -> list[str]:
        found = [self._below(name) for name in given] or [self._first(usual)]
        for name, names in zip(given or usual, found, strict=False):
            if not names:
                raise NotALogError(
                    f"There is no '{name}' array in '/{self._prefix.rstrip('/')}', which holds: "
                    f"{listed(sorted(self._arrays))}. Name the arrays, which need one row a step, "
                    "with --state a,b and --action u."
                )
        return [name for names in found for name in self._without_images(names)]

    def _first(self, roots: Sequence[str]) -> list[str]:
        return next(filter(None, map(self._below, roots)), [])

    def _below(self, root: str) -> list[str]:
        """The array of this name, or else those in the group of this name, in order."""
        if root.strip("/") in self._arrays:
            return [root.strip("/")]
        return sorted((name for name in self._arrays if _is_below(name, root)), key=_order)

    def _without_images(self, names: list[str]) -> list[str]:
        kept = [name for name in names if _is_signal(name, self._arrays[name])] or names
        self._left_out += [name for name in names if name not in kept]
        return kept

    def _fits(self, name: str, *shapes: tuple[int, ...]) -> bool:
        array = self._arrays.get(name)
        return array is not None and array.is_numeric and array.shape in shapes

    def _check_arrays(self, names: list[str]) -> None:
        for name, array in self._by_full_name(names).items():
            if not array.is_numeric:
                raise InputError(f"'{name}' is not an array of numbers. Store one row a step.")
            if 0 in array.shape:
                raise InputError(f"'{name}' is empty. A log needs at least one step.")

    def _steps(self, states: list[str], actions: list[str]) -> int:
        observed, acted = (self._arrays[names[0]].shape[0] for names in (states, actions))
        # An episode's own group may hold its last observation too.
        steps = acted if self._prefix and observed == acted + 1 else observed
        self._check_rows(states, observed)
        self._check_rows(actions, steps)
        return steps

    def _check_rows(self, names: list[str], rows: int) -> None:
        for name, array in self._by_full_name(names).items():
            if array.shape[0] != rows:
                raise InputError(
                    f"'{name}' has {array.shape[0]} rows, and the arrays beside it need {rows}."
                )

    def _check_column(self, names: list[str], steps: int) -> None:
        self._check_rows(names, steps)
        if (width := sum(self._arrays[name].width for name in names)) > 1:
            raise InputError(f"'{names[0]}' has {width} values a step, and must have one.")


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
