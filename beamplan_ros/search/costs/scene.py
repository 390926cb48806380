"""The obstacles and the path, cut down to the part that one plan can reach. This needs no torch."""

from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from beamplan_ros.errors import InputError

MAX_POINTS = {"path": 100_000, "obstacles": 4_000_000}
MAX_COORDINATE = 1e7
NEAR_OBSTACLES = 1024  # Those that a search measures from.
MOVING_OBSTACLES = 128
ROUTE_POINTS = 128
FREE_SPACE = 1000.0  # The clearance where there is no obstacle.
NOWHERE = 1e8  # Where spare obstacles are put.
SEGMENTS = 16  # Of the path, among which the nearest is sought. They follow each beam's progress.
SEGMENTS_A_STEP = 4  # At the usual speed.
_SAME_OBSTACLE = 0.02  # Of too many points, those in one such square count as one.
LATER_SEGMENT = 1e-3  # Where a path doubles back on itself, the earlier leg counts as nearer.


class Scene(NamedTuple):
    """What one plan knows of its surroundings."""

    variables: Mapping[str, float] = {}
    obstacles: np.ndarray = np.zeros((0, 2))  # [at most NEAR_OBSTACLES, 2 or 3]
    # A centre and a radius within which no obstacle is left out. All beyond counts as occupied.
    known_circle: tuple[float, ...] = (0.0, 0.0, np.inf)
    path: np.ndarray | None = None  # [K, 3 or 4]: points, and the length that remains.
    to_path_end: float | None = None  # The way to the path, and along it to its end.
    travel: float = 0.0  # How far the point that follows the path usually moves in a tick.
    # [K, 2]: the first direction and the width of each sector that the laser does not see.
    blind_sectors: np.ndarray = np.zeros((0, 2))
    moving: np.ndarray = np.zeros((0, 4))  # [at most MOVING_OBSTACLES]: x, y and a tick's travel.
    # For a base's cost-to-go, which looks further than a plan.
    walls: np.ndarray = np.zeros((0, 2))  # The obstacles that stand.
    route: np.ndarray | None = None  # [ROUTE_POINTS, 3], as `path` is.
    leg_end: tuple[float, ...] = ()  # x and y of the next cusp or the end, and that one's heading.


def checked_points(points: ArrayLike, what: str, dimensions: int = 2) -> np.ndarray:
    """Return a copy [K, dimensions] of the `path` or the `obstacles`, or say what is wrong."""
    wanted = f"The {what} must be points [K, {dimensions}]"
    try:
        array = np.array(points, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{wanted}: {error}") from None
    if array.size and (array.ndim != 2 or array.shape[1] != dimensions):
        raise InputError(f"{wanted}, as in the expressions, not of shape {list(array.shape)}.")
    array = array.reshape(-1, dimensions)
    if len(array) > MAX_POINTS[what]:
        raise InputError(f"The {what} may have {MAX_POINTS[what]:,} points, not {len(array):,}.")
    for index in np.flatnonzero(~(np.abs(array) <= MAX_COORDINATE).all(axis=1)):
        raise InputError(
            f"Point {index} of the {what} is {array[index].tolist()}. It must be finite, and "
            f"within {MAX_COORDINATE:g} of the origin."
        )
    return array


def project(
    position: np.ndarray, points: np.ndarray, lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distance [K] to the segment from each point, and the length at its nearest."""
    spans = np.diff(points, axis=0, append=points[-1:])
    offsets = position - points
    shares = ((offsets * spans).sum(axis=1) / np.square(spans).sum(axis=1).clip(1e-18)).clip(0, 1)
    along = lengths + shares * np.diff(lengths, append=lengths[-1])
    return np.linalg.norm(offsets - shares[:, None] * spans, axis=1), along


def nearest_obstacles(points: np.ndarray, position: np.ndarray) -> tuple[np.ndarray, float]:
    """Return at most NEAR_OBSTACLES of the points, and the distance of the nearest left out."""
    if len(points) <= NEAR_OBSTACLES:
        return points, np.inf
    radius = np.inf
    squares = reduce(np.add, map(np.square, map(np.subtract, points.T, position)))
    near = np.argpartition(squares, min(8 * NEAR_OBSTACLES, len(points) - 1))[: 8 * NEAR_OBSTACLES]
    near = near[squares[near].argsort()]
    if len(near) < len(points):
        radius = float(np.sqrt(squares[near[-1]]))
    near = near[distinct(points[near] - position)]
    if len(near) > NEAR_OBSTACLES:
        radius = float(np.sqrt(squares[near[NEAR_OBSTACLES]]))
    return points[near[:NEAR_OBSTACLES]], radius


def distinct(points: np.ndarray, size: float = _SAME_OBSTACLE) -> np.ndarray:
    """Return the indices of the points [K, 2 or 3] that are the first in their square or cube."""
    shifts = (0, 31) if points.shape[1] == 2 else (0, 21, 42)
    squares = np.floor(points / size).astype(np.int64) @ np.left_shift(1, shifts)
    return np.sort(np.unique(squares, return_index=True)[1])


def section_size(horizon: int) -> int:
    """How many points of the path a search may come to."""
    return (horizon + 2) * SEGMENTS
