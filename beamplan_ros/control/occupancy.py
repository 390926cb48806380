"""An OccupancyGrid as the outline of its free space, near the robot."""

import math
from typing import Any

import numpy as np

from beamplan_ros.config.fields import stamp_ns
from beamplan_ros.control.frames import Anchor, Frames
from beamplan_ros.control.geometry import Transform
from beamplan_ros.errors import InputError
from beamplan_ros.search.costs.scene import MAX_COORDINATE, NEAR_OBSTACLES

MAX_MAP_CELLS = 2000 * 2000
_OCCUPIED = 65  # Of 100: map_server's own threshold.
_LETHAL = 100  # In a costmap. All below it is inflation, which the footprint stands for here.
_REACH = 200  # Cells to either side of the robot that are read, so that size costs no time.
_SPACING_M = 0.025  # Of the points along a cell's side.
_MOST_POINTS_A_SIDE = 64  # So that one coarse cell cannot use up the points of a search.


class OccupancyMap:
    """Cells are squares, and all beyond the grid is unknown. Points are in the grid's frame."""

    def __init__(self, grid: Any, received_ns: int = 0, *, is_costmap: bool = False) -> None:
        info = grid.info
        self.grid = grid  # As it came, without its updates.
        self.renewed_ns = received_ns  # When it, or an update of it, last came.
        self.is_costmap = is_costmap
        self._anchor: Anchor | None = None
        self._origin = Transform.of(info.origin.position, info.origin.orientation)
        if not 0 < info.width * info.height <= MAX_MAP_CELLS:
            raise InputError(
                f"A map must have from 1 to {MAX_MAP_CELLS:,} cells, not {info.width} by "
                f"{info.height}. For a larger area, publish a coarser one or a local costmap. "
                "To go by the laser alone, set map_topic to ''."
            )
        if len(grid.data) != info.width * info.height:
            raise InputError(f"A map of {info.width} by {info.height} has {len(grid.data)} cells.")
        is_placed = all((np.abs(part) <= MAX_COORDINATE).all() for part in self._origin)
        if not (1e-6 < info.resolution < 1e3 and is_placed):
            raise InputError(
                f"A map's resolution must be positive, and its origin within {MAX_COORDINATE:g}."
            )
        self._cells = np.array(grid.data, np.int8).reshape(info.height, info.width).T  # [x, y]
        self._resolution: float = info.resolution
        # The last outline: for which settings and position, its points, and how far it is whole.
        self._outline: tuple[tuple[bool, bool], np.ndarray, np.ndarray, float] | None = None

    def update(self, patch: Any, received_ns: int) -> None:
        """Take an OccupancyGridUpdate, unless the grid has overtaken it."""
        if 0 < stamp_ns(patch) < stamp_ns(self.grid):
            return
        x, y, width, height = patch.x, patch.y, patch.width, patch.height
        cells = self._cells[x : x + width, y : y + height]
        if min(x, y) < 0 or cells.shape != (width, height) or len(patch.data) != cells.size:
            raise InputError(
                f"An update of {width} by {height} at ({x}, {y}), with {len(patch.data)} cells, "
                f"does not fit a map of {len(self._cells)} by {self._cells.shape[1]}."
            )
        cells[:] = np.asarray(patch.data, np.int8).reshape(height, width).T
        self._outline = None
        self.renewed_ns = received_ns

    def placement(self, frames: Frames) -> Transform:
        """From the grid's frame to the planner's."""
        self._anchor = self._anchor or frames.anchor(self.grid.header.frame_id, "map")
        return frames.place(self._anchor, "map").after(self._origin)

    def is_free(self, position: np.ndarray, unknown_is_free: bool) -> bool:
        return not self._blocked(self._cell_of(position), 0, unknown_is_free).item()

    def outline(self, position: np.ndarray, unknown_is_free: bool) -> tuple[np.ndarray, float]:
        """Return points [K, 2] of the outline, and the radius round `position` [2] with no gap."""
        settings = unknown_is_free, self.is_costmap
        if self._outline:
            traced_with, centre, points, radius = self._outline
            moved = math.dist(position, centre)
            if traced_with == settings and moved < radius / 8:
                return points, radius - moved
        points, radius = self._trace(position, unknown_is_free)
        self._outline = settings, position, points, radius
        return points, radius

    def _trace(self, position: np.ndarray, unknown_is_free: bool) -> tuple[np.ndarray, float]:
        cell = self._cell_of(position)
        blocked = self._blocked(cell, _REACH, unknown_is_free)
        # Each side between a free cell and a blocked one, as the corner where it starts.
        along_y = np.argwhere(blocked[1:] != blocked[:-1]) + np.array([1, 0])
        along_x = np.argwhere(blocked[:, 1:] != blocked[:, :-1]) + np.array([0, 1])
        corners = np.vstack([along_x, along_y]) - _REACH
        steps = np.eye(2, dtype=int).repeat([len(along_x), len(along_y)], axis=0)

        count = min(math.ceil(self._resolution / _SPACING_M - 1e-3), _MOST_POINTS_A_SIDE)
        most = 2 * NEAR_OBSTACLES // count
        radius = float(_REACH)
        if len(corners) > most:
            squares = np.square(corners[:, 0]) + np.square(corners[:, 1])
            *near, first_left_out = squares.argpartition(most)[: most + 1]
            corners = corners[near]
            steps = steps[near]
            radius = min(radius, math.sqrt(squares[first_left_out]) - 2.5)
        lattice = count * corners[:, None] + steps[:, None] * np.arange(count + 1)[:, None]
        unique = np.unique(lattice.reshape(-1, 2) @ np.array([1, 1j]))
        points = cell + np.c_[unique.real, unique.imag] / count
        return points * self._resolution, radius * self._resolution

    def _cell_of(self, position: np.ndarray) -> np.ndarray:
        return np.floor(position / self._resolution).astype(np.int64)

    def _blocked(self, cell: np.ndarray, reach: int, unknown_is_free: bool) -> np.ndarray:
        """Return whether each cell [2 * reach + 1, 2 * reach + 1] round `cell` [2] is blocked."""
        first = cell - reach
        size = 2 * reach + 1
        (x0, y0), (x1, y1) = (it.clip(0, self._cells.shape) for it in (first, first + size))
        cells = np.full((size, size), -1, np.int8)
        if x0 < x1 and y0 < y1:
            inside = np.s_[x0 - first[0] : x1 - first[0], y0 - first[1] : y1 - first[1]]
            cells[inside] = self._cells[x0:x1, y0:y1]
        threshold = _LETHAL if self.is_costmap else _OCCUPIED
        return (cells >= threshold) | ((cells < 0) & (not unknown_is_free))
