"""By how far each pose on a grid meets the constraints."""

import cmath
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import distance_transform_edt

from beamplan_ros.expressions import NUMPY_OPERATIONS, Formula
from beamplan_ros.search.costs.scene import FREE_SPACE
from beamplan_ros.search.navigation.footprint import covering_circles

_FINER = 2  # The distances to the walls are kept so many times as finely as the nodes.
_RIM = 8  # Cells round the grid whose walls count, since a footprint reaches there.


class Grid(NamedTuple):
    """A square of nodes. Points are complex numbers, and so are fractional indices."""

    corner: complex  # The node [0, 0].
    yaw: float
    cell: float
    size: int

    @staticmethod
    def around(centre: complex, through: complex, yaw: float, cell: float, size: int) -> "Grid":
        """Return one near `centre`, whose lines meet at `through`."""
        index = np.round(Grid(through, yaw, cell, size).index_of(centre)) - size // 2 * (1 + 1j)
        return Grid(through + index * cmath.rect(cell, yaw), yaw, cell, size)

    def widened(self, rim: int, finer: int = 1) -> "Grid":
        corner = self.corner - rim * (1 + 1j) * cmath.rect(self.cell, self.yaw)
        return Grid(corner, self.yaw, self.cell / finer, (self.size + 2 * rim) * finer)

    def points(self) -> np.ndarray:
        line = np.arange(self.size)
        return self.corner + (line[:, None] + 1j * line) * cmath.rect(self.cell, self.yaw)

    def index_of(self, points: Any) -> Any:
        return (points - self.corner) / cmath.rect(self.cell, self.yaw)

    def node_of(self, point: complex) -> tuple[int, int] | None:
        index = self.index_of(point)
        node = round(index.real), round(index.imag)
        return node if min(node) >= 0 and max(node) < self.size else None

    def distances(self, walls: np.ndarray) -> np.ndarray:
        """Return each node's [S, S] from the nearest of those walls [K, 2] that lie on the grid."""
        indices = self.index_of(walls[:, 0] + 1j * walls[:, 1])
        nodes = np.round([indices.real, indices.imag])
        on_grid = ((nodes >= 0) & (nodes < self.size)).all(axis=0)
        if not on_grid.any():
            return np.full((self.size, self.size), FREE_SPACE)
        exact = np.full((self.size, self.size), np.nan, np.complex64)
        exact[tuple(nodes[:, on_grid].astype(int))] = indices[on_grid]
        x, y = distance_transform_edt(np.isnan(exact), return_distances=False, return_indices=True)
        line = np.arange(self.size, dtype=np.float32)
        return self.cell * np.abs(exact[x, y] - (line[:, None] + 1j * line))


class Margins:
    """Of the constraints that read nothing but the pose: clearances, and zones to keep out of."""

    def __init__(self, formula: Formula | None, position: list[int], heading: list[int]) -> None:
        self._formula = formula
        self._position = position
        self._heading = heading
        self._places = [
            place
            for place in (formula.unscaled_margins if formula else ())
            if formula
            and {*position} & {*formula.signals_of(place)}
            and {*position, *heading} >= {*formula.signals_of(place)}
            and all(it.operation != "project" for it in formula.needed_for(place))
        ]

    def radius(self, variables: Mapping[str, float]) -> float:
        """Return the least clearance that the base needs, however it is turned; 0 if none."""
        formula = self._formula
        if formula is None:
            return 0.0
        depth = 0.0
        if formula.polygon is not None:
            depth = covering_circles(formula.polygon, np.ptp(formula.polygon) / 16)[:, 2].max()
        at_zero, at_one = (
            np.array(self._evaluate(0j, 0.0, variables, lambda x, y, *turn: it - depth * len(turn)))  # noqa: B023
            for it in (0.0, 1.0)
        )
        rises = at_one > at_zero
        return float((at_zero[rises] / (at_zero - at_one)[rises]).max(initial=0))

    def on(
        self, grid: Grid, headings: int, walls: np.ndarray, variables: Mapping[str, float]
    ) -> np.ndarray:
        """Return the least [headings or 1, S, S] as a distance, for walls [K, 2]."""
        least = np.full((1, grid.size, grid.size), FREE_SPACE)
        if not self._places or self._formula is None:
            return least
        fine = grid.widened(_RIM, _FINER)
        distances = fine.distances(walls)
        angles = math.tau / headings * np.arange(headings)
        polygon = self._formula.polygon

        def clearance(x: np.ndarray, y: np.ndarray, heading: Any = None) -> np.ndarray:
            if heading is not None and polygon is not None:
                circles = covering_circles(polygon, grid.cell)
                return np.array([_of_circles(distances, circles, fine.cell, it) for it in angles])
            index = np.nan_to_num(fine.index_of(x + 1j * y))
            i, j = (
                it.round().clip(0, fine.size - 1).astype(int) for it in (index.real, index.imag)
            )
            return distances[i, j]

        headings_of = grid.yaw + angles[:, None, None]
        margins = self._evaluate(grid.points()[None], headings_of, variables, clearance)
        for place, margin in zip(self._places, margins, strict=True):
            if all(it.operation != "clearance" for it in self._formula.needed_for(place)):
                slope = np.hypot(*np.gradient(margin, grid.cell, axis=(1, 2)))
                margin = margin / np.maximum(slope, 1e-9)
            least = np.minimum(least, np.nan_to_num(margin, nan=-FREE_SPACE))
        return least

    def _evaluate(
        self, points: Any, angles: Any, variables: Mapping[str, float], clearance: Any
    ) -> list[Any]:
        formula = self._formula
        assert formula
        turns: Any = ([], [np.angle(np.exp(1j * angles))], [np.cos(angles), np.sin(angles)])
        values = [np.real(points), np.imag(points), *turns[len(self._heading)]]
        signals = [np.float64(0)] * formula.signal_count
        for index, value in zip([*self._position, *self._heading], values, strict=True):
            signals[index] = value
        scene = dict.fromkeys(("project", "path_distance", "path_remaining"), lambda *_: 0.0)
        operations = NUMPY_OPERATIONS | scene | {"clearance": clearance}
        with np.errstate(all="ignore"):
            results = formula.evaluate(signals, formula.scalars(variables), operations)
        return [results[place] for place in self._places]


def _of_circles(
    distances: np.ndarray, circles: np.ndarray, fine_cell: float, angle: float
) -> np.ndarray:
    """Return the least clearance [S, S] of circles [C, 3] on a base that is turned by `angle`."""
    rim = _RIM * _FINER
    span = len(distances) - 2 * rim
    offsets = (circles[:, 0] + 1j * circles[:, 1]) * cmath.rect(1 / fine_cell, angle)
    starts = rim + np.round([offsets.real, offsets.imag]).clip(-rim, rim).astype(int)
    least = np.full((span // _FINER,) * 2, FREE_SPACE, np.float32)
    for x, y, radius in zip(*starts.tolist(), circles[:, 2].tolist(), strict=True):
        np.minimum(
            least, distances[x : x + span : _FINER, y : y + span : _FINER] - radius, out=least
        )
    return least
