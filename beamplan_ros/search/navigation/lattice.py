"""A state lattice over x, y and the heading, and the cheapest way through it."""

import ctypes
import math
from typing import NamedTuple

import numpy as np

from beamplan_ros.search.backends.library import instruction_sets, shared_function
from beamplan_ros.search.constants import LONGEST_EDGE

# Where a straight edge ends, in cells: the sixteen nearest directions.
_DIRECTIONS = np.array(
    [complex(x, y) for x in range(-2, 3) for y in range(-2, 3) if math.gcd(x, y) == 1]
)
_SECTORS = 8  # Of the directions of travel. Each has one edge for either way of turning.


class Edges(NamedTuple):
    steps: np.ndarray  # [E, 4] int32: from a heading, by x and y in cells, to a heading.
    costs: np.ndarray  # [E] float32

    @property
    def can_manoeuvre(self) -> bool:
        """Whether the base can turn on the spot or reverse: not all its edges lead one way."""
        offsets = self.steps[self.steps[:, 0] == 0, 1:3]
        return bool((offsets @ offsets.sum(axis=0) <= 0).any())


def planar_edges() -> Edges:
    """Return those of a point that goes any way, at a cost of 1 for a cell."""
    steps = [(0, it.real, it.imag, 0) for it in _DIRECTIONS]
    return Edges(np.array(steps, np.int32), np.abs(_DIRECTIONS).astype(np.float32))


def edges_of(twists: np.ndarray, prices: np.ndarray, headings: int) -> Edges:
    """Return the edges that twists [P, 3] make, in cells and radians a tick, at prices [P] a tick.

    A straight edge keeps the heading, and a turning one changes it by one of `headings`.
    """
    velocities, turns = twists[:, 0] + 1j * twists[:, 1], twists[:, 2]
    speeds, angle = np.abs(velocities).clip(min=1e-9), math.tau / headings
    found: dict[tuple[int, ...], float] = {}

    def add(heading: int, offset: complex, turn: int, cost: float) -> None:
        step = heading, round(offset.real), round(offset.imag), (heading + turn) % headings
        found[step] = min(cost, found.get(step, math.inf))

    # A twist that turns by less than half a heading on the way counts as straight.
    for heading in range(headings):
        for offset in _DIRECTIONS:
            ticks = abs(offset) / speeds
            off_course = np.abs(np.angle(velocities * np.exp(1j * angle * heading) / offset))
            fits = (off_course < math.pi / len(_DIRECTIONS)) & (np.abs(turns) * ticks < angle / 2)
            if (fits := fits & (speeds > speeds.max() / LONGEST_EDGE)).any():
                add(heading, offset, 0, (ticks * prices)[fits].min())

    ticks = angle / np.abs(turns).clip(min=1e-9)
    lengths = speeds * ticks
    sectors = np.round(np.angle(velocities) / math.tau * _SECTORS) % _SECTORS
    sectors[lengths < 0.5] = _SECTORS  # On the spot.
    can_turn = (lengths < LONGEST_EDGE) & (np.abs(turns) > np.abs(turns).max() / LONGEST_EDGE)
    # Of two that are as quick, the longer is the better.
    losses = ticks * prices / prices.min() - 0.5 * lengths / speeds.max()
    for turn in (-1, 1) * (headings > 1):
        for sector in range(_SECTORS + 1):
            if not (fits := can_turn & (sectors == sector) & (turns * turn > 0)).any():
                continue
            best = np.where(fits, losses, np.inf).argmin()
            for heading in range(headings):
                offset = ticks[best] * velocities[best] * np.exp(1j * angle * (heading + turn / 2))
                # Rounding must not make it faster.
                stretch = abs(np.round(offset)) / max(lengths[best], 1e-9)
                add(heading, offset, turn, max(stretch, 1) * ticks[best] * prices[best])
    steps = sorted(found, key=lambda it: it[3])
    costs = np.array([found[it] for it in steps], np.float32)
    return Edges(np.array(steps, np.int32).reshape(-1, 4), costs)


def fill(ends: np.ndarray, floor: np.ndarray, weights: np.ndarray, edges: Edges) -> np.ndarray:
    """Return the least values [H, S, S] that fall along some edge, by its cost, to an end.

    ends: [H, S, S], the value where a way may end, and elsewhere infinity.
    floor: [H, S, S]. No value is less, so the result is a cost with its local minima filled up.
    weights: [H, S, S]. An edge's cost counts by the greatest of those that it passes.
    """
    values = np.array(np.maximum(ends, floor), np.float32, order="C")
    floor, weights = (np.ascontiguousarray(it, np.float32) for it in (floor, weights))
    if not instruction_sets():
        return fill_plainly(values, floor, weights, edges)
    if {weights.shape, floor.shape} != {(*values.shape[:2], values.shape[1])}:
        raise ValueError("The lattice's arrays differ in shape.")
    pointers = (it.ctypes.data_as(ctypes.c_void_p) for it in (values, floor, weights, *edges))
    if not shared_function("fill_lattice")(*pointers, len(edges.costs), *values.shape[:2]):
        raise MemoryError("The cost-to-go ran out of memory.")
    return values


def fill_plainly(
    values: np.ndarray, floor: np.ndarray, weights: np.ndarray, edges: Edges
) -> np.ndarray:
    """Value iteration, which is the reference for Dijkstra's algorithm in c/lattice.c."""
    size = floor.shape[1]
    values, before = values.copy(), None
    while not np.array_equal(values, before):  # type: ignore[arg-type]
        before = values.copy()
        for (heading, x, y, to), cost in zip(edges.steps.tolist(), edges.costs, strict=True):
            parts = max(abs(x), abs(y), 2)
            start, *passed, end = (
                tuple(
                    slice(
                        max(-it, 0) + int(it * k / parts), size - max(it, 0) + int(it * k / parts)
                    )
                    for it in (x, y)
                )
                for k in range(parts + 1)
            )
            weight = np.max([weights[to][it] for it in (*passed, end)], axis=0)
            through = np.maximum(values[to][end] + cost * weight, floor[heading][start])
            np.minimum(values[heading][start], through, out=values[heading][start])
    return values
