"""One LaserScan: what it hits, and where it does not look."""

import math
from typing import Any, NamedTuple

import numpy as np

from beamplan_ros.control.geometry import Transform
from beamplan_ros.errors import InputError

MAX_BEAMS = 100_000
_BLIND = math.radians(10)  # A narrower gap between two valid beams is a dropout.
_LEAST_VALID = 0.4  # Of the beams in such a gap's width. With fewer, they may miss a whole post.
_THICKNESS = 0.04  # Metres. A point so near to the floor, or to the scan's plane, lies in it.
_LOWEST_FLOOR = -0.15  # Metres. Odometry may count heights from the axle.


class View(NamedTuple):
    """A scan, placed in the planner's frame."""

    placement: Transform  # Of the laser.
    hits: np.ndarray  # [K, 3]
    on_body: np.ndarray  # [beams] bool
    blind_sectors: np.ndarray  # [S, 2]: the first direction and the width of each.


class Scan:
    """Reads ranges as REP 117 says. Making one raises InputError if the laser sees nothing."""

    def __init__(self, message: Any, *, invalid_is_free: bool = False) -> None:
        low = message.range_min
        high = message.range_max
        step = message.angle_increment
        if len(message.ranges) > MAX_BEAMS:
            raise InputError(f"A scan may have {MAX_BEAMS:,} ranges, not {len(message.ranges):,}.")
        if not -math.inf < low < high > 0:
            raise InputError(f"A scan's range_min is {low:g} and its range_max is {high:g}.")
        if not (math.isfinite(message.angle_min) and 1e-9 < abs(step) < math.inf):
            raise InputError("A scan's angle_min must be finite, and its angle_increment not 0.")
        ranges = np.array(message.ranges, float)
        # From range_max on there was no echo, which some drivers report as a finite number.
        measured = (ranges >= low) & (ranges > 0)
        if not measured.any():
            raise InputError("A scan has no valid range, so it says nothing of what is near.")
        too_close = ranges == -np.inf
        self.ranges = np.where(too_close, max(low, 0), ranges)
        self.range_min = low
        self.range_max = high
        self._first_angle = message.angle_min
        self._step = step
        self._is_valid = measured | too_close | invalid_is_free
        self._is_hit = too_close | (measured & (ranges < high))

    def view(self, placement: Transform, centre: np.ndarray, body_radius: float) -> View:
        """Hits within `body_radius` of the robot's `centre` [2] are on the robot itself."""
        angles = self._first_angle + self._step * np.arange(len(self.ranges))
        directions = np.c_[np.cos(angles), np.sin(angles)] @ placement.rotation[:, :2].T
        rays = directions * np.where(self._is_hit, self.ranges, 0)[:, None]
        points = placement.translation + rays
        on_body = self._is_hit & (np.hypot(*(points[:, :2] - centre).T) < body_radius)
        # Only a ray that goes down meets the floor: a level laser may be said to be at height 0.
        height = points[:, 2]
        on_floor = (rays[:, 2] < -_THICKNESS) & (height > _LOWEST_FLOOR) & (height < _THICKNESS)
        half = min(int(_BLIND / abs(self._step) / 2), len(angles))
        counts = np.pad(self._is_valid, (half + 1, half), "edge").cumsum()
        is_dense = counts[2 * half + 1 :] - counts[: len(angles)] >= _LEAST_VALID * (2 * half + 1)
        sees = self._is_valid & is_dense & ~on_body
        hits = points[self._is_hit & ~on_body & ~on_floor]
        return View(placement, hits, on_body, self._gaps(directions[sees]))

    def misses(self, view: View, points: np.ndarray) -> np.ndarray:
        """Return whether [K] each of the points [K, 3] lies where the laser does not look."""
        x, y, z = view.placement.inverse.apply(points).T
        turned = (np.arctan2(y, x) - self._first_angle) * np.sign(self._step)
        beams = ((turned + abs(self._step) / 2) % math.tau / abs(self._step)).astype(int)
        is_hidden = np.append(view.on_body, True)[beams.clip(max=len(view.on_body))]
        # A hit that was too close to measure lies at range_min itself, and is in view.
        return is_hidden | (np.abs(z) > _THICKNESS) | (np.hypot(x, y) < 0.9 * self.range_min)

    def _gaps(self, directions: np.ndarray) -> np.ndarray:
        if not len(directions):
            return np.array([[0, math.tau]])
        bearings = np.sort(np.arctan2(directions[:, 1], directions[:, 0]))
        step = abs(self._step)
        widths = np.diff(bearings, append=bearings[0] + math.tau) - step
        return np.c_[bearings + step / 2, widths][widths > _BLIND]
