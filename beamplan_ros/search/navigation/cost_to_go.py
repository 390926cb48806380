"""A base's cost-to-go: how far it is from its goal or its path's end, as it can really drive.

A plan's cost is a distance in a straight line or along the path. That has local minima: in a dead
end, before a box, or beside the goal. The cost-to-go is that cost with the minima filled up, so
that some motion primitive lowers it from every pose. The search takes the greater of the two.
Where nothing is in the way, the exact cost therefore still decides.

Near an end with a heading, the nodes are places of the base's pivot. Otherwise a turn on the spot
would run diagonally between them, and interpolation would put a local minimum beside the goal.
"""

import cmath
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy.ndimage import label, map_coordinates
from scipy.spatial import KDTree

from beamplan_ros.search import constants
from beamplan_ros.search.constants import GRID_SIZE, HEADINGS
from beamplan_ros.search.navigation.lattice import Edges, edges_of, fill, planar_edges
from beamplan_ros.search.navigation.margins import Grid, Margins
from beamplan_ros.search.navigation.motion import Primitives

_Rules = tuple[bytes, Mapping[str, float], float, bool]


class Target(NamedTuple):
    """Where a base is going. Points are complex numbers."""

    end: complex
    heading: float | None = None  # At the end.
    path: np.ndarray | None = None  # [K, 3]: the next stretch, as x, y and the length that remains.
    path_weight: float = 0.0  # Of the distance from the path, against that length.


class Table(NamedTuple):
    grid: Grid
    values: np.ndarray  # [headings, S, S], less `offset`, in the position's unit.
    offset: float
    is_free: np.ndarray  # [S, S]: at some heading, the base meets its constraints there.
    pivot: float  # How far a node lies behind the position. At the grid's yaw, the two coincide.

    def at(self, place: complex, heading: float) -> float:
        """Return the value at the nearest node."""
        grid, headings = self.grid, len(self.values)
        node = grid.node_of(place - self.pivot * (cmath.rect(1, heading) - cmath.rect(1, grid.yaw)))
        turned = round((heading - grid.yaw) / math.tau * headings) % headings
        return self.offset + float(self.values[turned][node or (0, 0)])


class _Made(NamedTuple):
    table: Table
    target: Target
    walls: np.ndarray
    rules: _Rules


class CostToGo:
    """It takes as long as a plan, so it is kept while it still fits, and renewed now and then."""

    def __init__(self, primitives: Primitives, margins: Margins, stop_ticks: int) -> None:
        self.primitives = primitives
        self.headings = HEADINGS if primitives.heading else 1
        self._margins = margins
        self._least_cell = primitives.top_speed * max(stop_ticks / constants.BRAKING_CELLS, 1)
        self._edges: tuple[tuple[bytes, float, float], Edges] | None = None
        self.forget()

    def forget(self) -> None:
        self._made: _Made | None = None
        self._renewal: Iterator[_Made | None] | None = None
        self._age = 0

    def table(
        self,
        place: complex,
        target: Target,
        walls: np.ndarray,
        action_bounds: np.ndarray,
        variables: Mapping[str, float],
    ) -> Table:
        """Return that round a base at `place`. walls: [K, 2]. action_bounds: [2, M]."""
        rules = action_bounds.tobytes(), variables, target.path_weight, target.heading is None
        self._age += 1
        made, given = self._made, (place, target, walls, action_bounds.copy(), rules)
        if made is None or made.rules != rules or self._is_wrong(made, place, target):
            made = next(filter(None, self._compute(*given)))
            self._renewal = None
            self._age = 0
        elif not self._renewal and self._is_due(made, place, target, walls):
            self._renewal = self._compute(*given)
            self._age = 0
        if self._renewal and (renewed := next(self._renewal)):
            made = renewed
            self._renewal = None
        self._made = made
        # A goal in another frame drifts, and the least value must stay exactly on it.
        grid = made.table.grid
        moved = target.end - made.target.end if target.path is None else 0
        turned = (target.heading or 0) - (made.target.heading or 0)
        corner = target.end + (grid.corner + moved - target.end) * cmath.rect(1, turned)
        return made.table._replace(grid=Grid(corner, grid.yaw + turned, grid.cell, grid.size))

    def _is_wrong(self, made: _Made, place: complex, target: Target) -> bool:
        grid, old = made.table.grid, made.target
        shift = abs(target.end - old.end)
        if target.path is not None and old.path is not None:
            shift = _deviation(target.path, old.path)
        turned = abs((target.heading or 0) - (old.heading or 0)) * grid.size / 2 * grid.cell
        return max(shift, turned) > grid.cell / 4 or _off_centre(grid, place) > 1 / 4

    def _is_due(self, made: _Made, place: complex, target: Target, walls: np.ndarray) -> bool:
        if _off_centre(made.table.grid, place) > 1 / 6:
            return True
        old = made.target
        has_changed = not (np.array_equal(walls, made.walls) and target.end == old.end)
        has_changed |= not np.array_equal(target.path, old.path)  # type: ignore[arg-type]
        return has_changed and self._age >= constants.RENEWAL_TICKS

    def _compute(
        self,
        place: complex,
        target: Target,
        walls: np.ndarray,
        action_bounds: np.ndarray,
        rules: _Rules,
    ) -> Iterator[_Made | None]:
        """Yield None halfway. A renewal takes one half a tick, and so misses none."""
        variables = rules[1]
        radius = self._margins.radius(variables)
        cell = max((radius or constants.USUAL_RADIUS) / 2, self._least_cell)
        grid = Grid.around(place, target.end, target.heading or 0.0, cell, GRID_SIZE)
        margins = self._margins.on(grid, self.headings, walls, variables) / cell
        weights = _weights(margins)
        margins = margins.max(axis=0)
        if target.path is None:
            floor, ends = _for_goal(grid, place, target.end, walls, radius)
        else:
            floor, ends, off_path = _for_path(grid, target, target.path, margins)
            weights *= 1 + constants.OFF_PATH * off_path.clip(max=constants.FAR_OFF_PATH)
        ends = _attainable(ends, floor, margins, grid, place, target.end)
        parks = target.heading is not None and grid.node_of(target.end)
        pivot = self.primitives.pivot if parks else 0.0
        edges = self._edges_for(action_bounds, cell, pivot)
        ends = np.tile(ends, (self.headings, 1, 1))
        if target.heading is not None and (at := grid.node_of(target.end)):
            ends[1:, at[0], at[1]] = np.inf
        elif target.heading is None and target.path is None and not edges.can_manoeuvre:
            # It would need a whole loop after missing the goal's node, and so not dare to go on.
            is_near = np.abs(grid.points() - target.end) < constants.AT_GOAL * cell
            ends[:, is_near] = floor[is_near]
        offset = float(floor.min())
        floor, weights = (np.broadcast_to(it, ends.shape) for it in (floor, weights))
        floor, weights, moved = (_at_pivot(it, pivot / cell) for it in (floor, weights, ends))
        ends = np.minimum(ends, moved)  # Those on the grid's edge must not be moved off it.
        yield None
        values = fill(ends - offset, floor - offset, weights, edges)
        is_finite = np.isfinite(values)
        values[~is_finite] = values.max(initial=0, where=is_finite) + cell
        yield _Made(Table(grid, values, offset, margins > 0, pivot), target, walls, rules)

    def _edges_for(self, action_bounds: np.ndarray, cell: float, pivot: float) -> Edges:
        key = action_bounds.tobytes(), cell, pivot
        if self._edges is None or self._edges[0] != key:
            primitives, (low, high) = self.primitives, action_bounds
            allowed = ((low <= primitives.actions) & (primitives.actions <= high)).all(axis=1)
            prices = primitives.prices * constants.DESCENT * primitives.top_speed
            twists = primitives.twists - primitives.twists[:, 2:] * [0, pivot, 0]
            twists /= [cell, cell, 1]
            self._edges = key, edges_of(twists[allowed], prices[allowed], self.headings)
        return self._edges[1]


def _off_centre(grid: Grid, place: complex) -> float:
    """As a share of the grid's side."""
    return abs(grid.index_of(place) / grid.size - (0.5 + 0.5j))


def _at_pivot(values: np.ndarray, pivot: float) -> np.ndarray:
    """Move values [headings, S, S] from the base's position to its pivot, so many cells behind."""
    headings, size, _ = values.shape
    order = np.arange(headings)[:, None]
    shifts = np.round(pivot * (np.exp(1j * math.tau / headings * order) - 1))
    if not shifts.any():
        return values
    x, y = (np.arange(size) + np.array([shifts.real, shifts.imag], int)).clip(0, size - 1)
    return values[order[:, None], x[:, :, None], y[:, None]]


def _weights(margins: np.ndarray) -> np.ndarray:
    """Finite even in a wall, so that a base that finds itself too near one is led away."""
    at, weights = np.transpose(constants.WEIGHT_BY_MARGIN)
    return np.interp(margins, at, weights)


def _attainable(
    ends: np.ndarray,
    floor: np.ndarray,
    margins: np.ndarray,
    grid: Grid,
    place: complex,
    end: complex,
) -> np.ndarray:
    """Return the ends [S, S], or if the base is cut off from them, the nearest that it can come."""
    regions, count = label(margins > constants.PASSABLE, np.ones((3, 3)))
    if not count:
        return ends
    own = regions.flat[np.where(regions, np.abs(grid.points() - place), np.inf).argmin()]
    if at := grid.node_of(end):
        is_open = regions[at] and regions[at] in np.append(regions[[0, -1]], regions[:, [0, -1]])
        if not is_open:  # No way that leaves the grid comes back to it.
            ends = ends.copy()
            ends[[0, -1]] = ends[:, [0, -1]] = np.inf
    is_own = regions == own
    if ends[is_own].min() < np.inf:
        return ends
    return np.where(is_own & (floor <= floor[is_own].min() + grid.cell), floor, np.inf)


def _for_goal(
    grid: Grid, place: complex, end: complex, walls: np.ndarray, radius: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the floor and the ends [S, S]. A wider grid says what lies beyond the edge."""
    if not (radius and len(walls)):
        return _to_point(grid, end)
    rim = constants.WIDE_GRID_SIZE // 2 - grid.size // 2
    wide = grid.widened(rim)
    floor, ends = _to_point(wide, end)
    margins = (wide.distances(walls) - radius) / grid.cell
    ends = _attainable(ends, floor, margins, wide, place, end)
    steps, costs = planar_edges()
    edges = Edges(steps, costs * np.float32(constants.DESCENT * grid.cell))
    offset = floor.min()
    values = fill(ends[None] - offset, floor[None] - offset, _weights(margins)[None], edges)
    inner = np.s_[rim:-rim, rim:-rim]
    inner_ends = offset + values[0][inner].astype(float)
    inner_ends[1:-1, 1:-1] = ends[inner][1:-1, 1:-1]
    return floor[inner], inner_ends


def _to_point(grid: Grid, end: complex) -> tuple[np.ndarray, np.ndarray]:
    """Return the floor and the ends [S, S]. A way may end on the grid's edge too."""
    floor = (np.abs(grid.points() - end) - constants.SLACK * grid.cell).clip(min=0)
    ends = floor.copy()
    ends[1:-1, 1:-1] = np.inf
    if at := grid.node_of(end):
        ends[at] = 0
    return floor, ends


def _for_path(
    grid: Grid, target: Target, path: np.ndarray, margins: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the floor, the ends and the cells off the path [S, S], given margins [S, S] in cells.

    They are of the stretch in which a place alone tells the progress.
    """
    points, remaining = path[:, 0] + 1j * path[:, 1], path[:, 2]
    chords, arcs = np.abs(points - points[:, None]), remaining - remaining[:, None]
    returns = (chords < constants.DOUBLING_BACK * arcs - grid.cell).any(axis=1)
    indices = grid.index_of(points) - (grid.size - 1) / 2 * (1 + 1j)
    leaves = np.maximum(np.abs(indices.real), np.abs(indices.imag)) > grid.size / 2 - 3
    leaves &= np.arange(len(points)) > leaves.argmin()  # It may also begin outside.
    count = max(int(np.append(returns | leaves, True).argmax()), 1)
    goes_on = remaining[count - 1] > remaining[-1] or remaining[-2] > remaining[-1]
    count = min(count, int(remaining.argmin()) + 1)

    nodes = grid.points()
    distances, nearest = KDTree(path[:count, :2]).query(np.stack([nodes.real, nodes.imag], axis=2))
    slack = constants.SLACK * grid.cell
    floor = (remaining[nearest] - slack).clip(min=remaining[-1])
    off_path = (distances - slack).clip(min=0)
    # Along a free path the floor lies below the exact cost. On a detour it must lie above it.
    on_path = grid.index_of(points)
    is_blocked = map_coordinates(margins, [on_path.real, on_path.imag], order=1, mode="nearest") < 0
    lateral = np.where(is_blocked[nearest], np.inf, 2 * off_path)
    floor += target.path_weight * np.minimum(lateral, distances + grid.cell)
    ends = np.full_like(floor, np.inf)
    if goes_on:  # Past the stretch, this is less than the exact cost.
        is_past = nearest == count - 1
        floor[is_past] = ends[is_past] = remaining[count - 1] - slack - distances[is_past]
    elif at := grid.node_of(target.end):
        ends[at] = floor[at] = remaining[-1]
    return floor, ends, off_path / grid.cell


def _deviation(path: np.ndarray, old: np.ndarray) -> float:
    """Return how far a stretch [K, 3] lies from the old one, at the same remaining lengths."""
    shared = path[path[:, 2] >= old[-1, 2]]
    if not len(shared) or shared[0, 2] > old[0, 2] or (len(shared) < 3 and len(path) > 3):
        return math.inf
    x, y = (np.interp(-shared[:, 2], -old[:, 2], it) for it in old[:, :2].T)
    return float(np.hypot(shared[:, 0] - x, shared[:, 1] - y).max())
