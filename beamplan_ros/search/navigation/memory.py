"""What a laser has shown so far: a rolling grid of free, occupied and unseen space."""

import math
from functools import cache, cached_property

import numpy as np

from beamplan_ros.search.costs.scene import distinct
from beamplan_ros.search.navigation.scan import Scan

CELL = 0.05  # Metres.
SIZE = 400  # Cells along a side, with the laser near the middle.
FREE, OCCUPIED, UNSEEN = 0, 100, -1  # As in an OccupancyGrid.
THICKNESS = 0.04  # Metres. A point so near to the floor, or to a scan's plane, lies in it.
_MARKED = 80  # Cells round the laser that a scan marks as seen.
_BEARINGS = 720  # For which a scan's reach is looked up.
_NOISE_M = 0.05  # A hit that is so little behind a scan's own is the same surface.
_UNDER_OR_OVER_M = 2.0  # A hit that the rays pass at another height is kept while it is so near.
_JUMP_M = 1.0  # If the laser moves so far between two scans, its pose was set anew.
_STANDSTILL_M = 0.001  # By so much a base at rest may be predicted to move.
_MOST_HITS = 8000


class Memory:
    """It is never changed: `after` returns a new one. It does not grow as the robot drives."""

    def __init__(self, scan: Scan, corner: np.ndarray, seen: np.ndarray, hits: np.ndarray) -> None:
        self.scan = scan  # The newest.
        self.corner = corner  # [2]: the cell [0, 0], counted from the frame's origin.
        self.seen = seen  # [SIZE, SIZE] bool
        self.hits = hits  # [K, 3]: where exactly the occupied cells were hit.

    @staticmethod
    def after(old: "Memory | None", scan: Scan, standing: np.ndarray) -> "Memory":
        """Add a scan, of whose hits only `standing` [K, 3] do not move."""
        corner = np.floor(scan.origin[:2] / CELL).astype(np.int64) - SIZE // 2
        seen, hits = np.zeros((SIZE, SIZE), bool), standing
        if old and math.dist(old.scan.origin[:2], scan.origin[:2]) < _JUMP_M:
            x, y = corner - old.corner
            seen[_kept(-x), _kept(-y)] = old.seen[_kept(x), _kept(y)]
            hidden = old.hits[_is_hidden(old.hits, scan)]
            hidden = hidden[distinct(hidden[:, :2], CELL / 2)]
            distances = np.abs(hidden[:, :2] - scan.origin[:2]).max(axis=1)
            if len(hidden) > _MOST_HITS:
                hidden = hidden[distances.argpartition(_MOST_HITS)[:_MOST_HITS]]
            else:
                hidden = hidden[distances < SIZE // 2 * CELL]
            hits = np.vstack([standing, hidden])
        memory = Memory(scan, corner, seen, hits)
        distances, bearings = _polar()
        # Also the cell behind a hit, or a wall that is seen from aside would have unseen fringes.
        seen[_WINDOW] |= distances < (memory._reaches + 1.5 * CELL).take(bearings)
        return memory

    def obstacles(self, position: np.ndarray, radius: float) -> np.ndarray:
        """Return the hits [K, 2] for a base at `position` [2] that needs a clearance of `radius`.

        One that is nearer, and out of view, is moved out to there. The base then comes no nearer
        to it, and is not held for ever by what may have gone. One under the base itself has gone.
        """
        offsets = (self.hits[:, :2] - position) @ np.array([1, 1j])
        near = np.flatnonzero(np.abs(offsets) < radius)
        near = near[_is_hidden(self.hits[near], self.scan)] if len(near) else near
        points, bearings = self.hits[:, :2].copy(), np.angle(offsets[near])
        directions = np.column_stack([np.cos(bearings), np.sin(bearings)])
        points[near] = position + (radius + _STANDSTILL_M) * directions
        return np.delete(points, near[np.abs(offsets[near]) < radius / 2], axis=0)

    def frontier(self) -> np.ndarray:
        """Return points [K, 2] where the space begins that an obstacle has hidden from every scan.

        Blind sectors have none, since the base may not drive towards them at all.
        """
        distances, bearings = _polar()
        seen = self.seen[_WINDOW]
        borders = np.zeros_like(seen)
        borders[1:-1, 1:-1] = seen[2:, 1:-1] | seen[:-2, 1:-1] | seen[1:-1, 2:] | seen[1:-1, :-2]
        within = min(self.scan.range_max, _MARKED * CELL) - 2 * CELL
        at = np.flatnonzero(borders > seen)
        at = at[(distances.take(at) < within) & (self._reaches[bearings.take(at)] > 0)]
        cells = np.column_stack(np.divmod(at, len(seen))) + _WINDOW[0].start
        # A point behind a wall would only slow the search down.
        is_near_hit = self._occupied().take((cells @ (SIZE, 1))[:, None] + _NEAR).any(axis=1)
        points = (cells[~is_near_hit] + self.corner + 0.5) * CELL
        return points[distinct(points, 2 * CELL)]

    def cells(self) -> np.ndarray:
        """Return the grid [SIZE, SIZE], by x and then y."""
        return np.where(self._occupied(), OCCUPIED, np.where(self.seen, FREE, UNSEEN))

    def _occupied(self) -> np.ndarray:
        cells = np.floor(self.hits[:, :2] / CELL).astype(np.int64) - self.corner
        occupied = np.zeros((SIZE, SIZE), bool)
        occupied[tuple(cells[((cells >= 0) & (cells < SIZE)).all(axis=1)].T)] = True
        return occupied

    @cached_property
    def _reaches(self) -> np.ndarray:
        return self.scan.reaches_beside(np.arange(_BEARINGS) * math.tau / _BEARINGS)[0].max(axis=0)


_WINDOW = (slice(SIZE // 2 - _MARKED, SIZE // 2 + _MARKED + 1),) * 2
# In the flattened grid, the offsets of the cells within three steps.
_NEAR = np.array([SIZE * x + y for x in range(-3, 4) for y in range(abs(x) - 3, 4 - abs(x))])


def _kept(shift: int) -> slice:
    return slice(max(shift, 0), SIZE + min(shift, 0))


@cache
def _polar() -> tuple[np.ndarray, np.ndarray]:
    """Return the distance and the bearing's index of each cell that a scan may mark."""
    line = np.arange(-_MARKED, _MARKED + 1)
    offsets = line[:, None] + 1j * line
    distances = np.where(np.abs(offsets) <= _MARKED, np.abs(offsets) * CELL, np.inf)
    return distances, np.round(np.angle(offsets) / math.tau * _BEARINGS).astype(int) % _BEARINGS


def _is_hidden(points: np.ndarray, scan: Scan) -> np.ndarray:
    """Return whether [K] the scan says nothing of each of the points [K, 3]."""
    x, y, z = (points - scan.origin).T
    distances = np.hypot(x, y)
    reaches, slopes = scan.reaches_beside(np.arctan2(y, x))
    is_passed_by = (np.abs(z - slopes * distances) > THICKNESS) & (distances < _UNDER_OR_OVER_M)
    # A hit that was too close to measure lies at range_min itself, and is in view.
    is_too_close = distances < 0.9 * scan.range_min
    # A wall that the base drives away from must not be cleared as it passes out of range.
    in_view = np.minimum(reaches.min(axis=0) + _NOISE_M, scan.range_max - _NOISE_M)
    return (distances > in_view) | is_passed_by | is_too_close
