"""Scans, maps and poses as points on the floor. Messages are read by their fields alone."""

import math
from typing import Any, NamedTuple

import numpy as np

from beamplan_ros.errors import InputError
from beamplan_ros.search.costs.scene import MAX_POINTS, checked_points

MAX_MAP_CELLS = 2000 * 2000
MAX_BEAMS = 100_000
_OCCUPIED = 65  # Of 100: map_server's own threshold.


class Transform(NamedTuple):
    """From one frame's floor to another's."""

    rotation: np.ndarray  # [2, 2]. It mirrors where a sensor hangs upside down.
    translation: np.ndarray  # [2]

    @staticmethod
    def planar(x: float = 0.0, y: float = 0.0, yaw: float = 0.0) -> "Transform":
        cos, sin = math.cos(yaw), math.sin(yaw)
        return Transform(np.array([[cos, -sin], [sin, cos]]), np.array([x, y]))

    @staticmethod
    def of(position: Any, q: Any) -> "Transform":
        """From a message's point and quaternion. An unset quaternion turns nothing."""
        scale = 2 / (q.x * q.x + q.y * q.y + q.z * q.z + q.w * q.w or math.inf)
        turn = [
            [-q.y * q.y - q.z * q.z, q.x * q.y - q.z * q.w],
            [q.x * q.y + q.z * q.w, -q.x * q.x - q.z * q.z],
        ]
        return Transform(np.eye(2) + scale * np.array(turn), np.array([position.x, position.y]))

    @property
    def yaw(self) -> float:
        return math.atan2(self.rotation[1, 0], self.rotation[0, 0])

    def apply(self, points: np.ndarray) -> np.ndarray:
        return points @ self.rotation.T + self.translation

    def after(self, first: "Transform") -> "Transform":
        return Transform(self.rotation @ first.rotation, self.apply(first.translation))


def scan_points(scan: Any) -> np.ndarray:
    """Return a LaserScan's hits [K, 2] in its own frame, reading its ranges as REP 117 says."""
    if len(scan.ranges) > MAX_BEAMS:
        raise InputError(f"A scan may have {MAX_BEAMS:,} ranges, not {len(scan.ranges):,}.")
    ranges = np.array(scan.ranges, float)
    if np.isnan(ranges).all():
        raise InputError("A scan has no valid range, so it says nothing of what is near.")
    ranges[ranges == -np.inf] = scan.range_min  # Too close to measure.
    # +inf is free space. NaN, and any other value outside the sensor's range, is an error.
    hits = np.flatnonzero(
        np.isfinite(ranges) & (scan.range_min <= ranges) & (ranges <= scan.range_max)
    )
    angles = scan.angle_min + scan.angle_increment * hits
    return checked_points(ranges[hits, None] * np.c_[np.cos(angles), np.sin(angles)], "obstacles")


class Map:
    """An OccupancyGrid's occupied cells, as their centres."""

    def __init__(self, grid: Any, unknown_is_occupied: bool) -> None:
        info = grid.info
        self.check(grid)
        cells = np.asarray(grid.data, np.int8).reshape(info.height, info.width)
        self._occupied = (cells >= _OCCUPIED) | ((cells < 0) & unknown_is_occupied)
        self._resolution = info.resolution
        self.origin = Transform.of(info.origin.position, info.origin.orientation)
        # From outside, the nearest occupied cell is always one that borders on free space.
        around = np.pad(self._occupied, 1)
        inner = around[:-2, 1:-1] & around[2:, 1:-1] & around[1:-1, :-2] & around[1:-1, 2:]
        self._border = self._centres(self._occupied & ~inner)

    @staticmethod
    def check(grid: Any) -> None:
        info, origin = (
            grid.info,
            Transform.of(grid.info.origin.position, grid.info.origin.orientation),
        )
        if info.width * info.height > MAX_MAP_CELLS:
            raise InputError(
                f"A map may have {MAX_MAP_CELLS:,} cells, not {info.width} by {info.height}. "
                "Publish a coarser one, or a local costmap."
            )
        if len(grid.data) != info.width * info.height:
            raise InputError(f"A map of {info.width} by {info.height} has {len(grid.data)} cells.")
        if not (0 < info.resolution < 1e3 and all((np.abs(it) < 1e6).all() for it in origin)):
            raise InputError("A map's resolution must be positive, and its origin finite.")

    def points(self, to_our_frame: Transform, robot: np.ndarray | None) -> np.ndarray:
        """Return the obstacles [K, 2] for a robot at `robot` [2], both in our frame."""
        placed, points = to_our_frame.after(self.origin), self._border
        if robot is not None:
            cell = np.floor((robot - placed.translation) @ placed.rotation / self._resolution)[::-1]
            on_map = ((cell >= 0) & (cell < self._occupied.shape)).all()
            if on_map and self._occupied[tuple(cell.astype(int))]:
                points = self._centres(self._occupied)
        return placed.apply(points)

    def _centres(self, cells: np.ndarray) -> np.ndarray:
        return (np.argwhere(cells)[:, ::-1] + 0.5) * self._resolution


def path_points(path: Any) -> np.ndarray:
    """Return a nav_msgs/Path's points [K, 2] in its own frame."""
    if len(path.poses) > MAX_POINTS["path"]:
        raise InputError(f"A path may have {MAX_POINTS['path']:,} poses, not {len(path.poses):,}.")
    return checked_points([[it.pose.position.x, it.pose.position.y] for it in path.poses], "path")
