"""From a LaserScan in the laser's own frame to a `Scan` in the planner's."""

import math
from typing import Any

import numpy as np

from beamplan_ros.control.geometry import Transform
from beamplan_ros.errors import InputError
from beamplan_ros.search.navigation.memory import THICKNESS
from beamplan_ros.search.navigation.scan import MAX_BEAMS, Scan

_LOWEST_FLOOR = -0.15  # Metres. Odometry may count heights from the axle.


class Sweep:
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
        self._placed: tuple[tuple[float, ...], Scan] | None = None
        self._is_hit = too_close | (measured & (ranges < high))

    def placed(self, placement: Transform, centre: np.ndarray, body_radius: float) -> Scan:
        """Hits within `body_radius` of the robot's `centre` [2] are on the robot itself."""
        given = (*placement.rotation.flat, *placement.translation, *centre, body_radius)
        if self._placed and self._placed[0] == given:
            return self._placed[1]
        angles = self._first_angle + self._step * np.arange(len(self.ranges))
        x, y, z = placement.rotation[:, :2] @ [np.cos(angles), np.sin(angles)]
        level = np.hypot(x, y).clip(min=1e-6)
        lengths = np.where(self._is_hit, self.ranges.clip(min=1e-6), self.range_max)
        ends = placement.translation + np.column_stack([x, y, z]) * lengths.clip(max=1e9)[:, None]
        on_body = self._is_hit & (np.hypot(*(ends[:, :2] - centre).T) < body_radius)
        # Only a ray that goes down meets the floor: a level laser may be said to be at height 0.
        height = ends[:, 2]
        goes_down = height - placement.translation[2] < -THICKNESS
        on_floor = goes_down & (height > _LOWEST_FLOOR) & (height < THICKNESS)
        is_hit = self._is_hit & ~on_floor
        ranges = np.where(self._is_valid & ~on_body, lengths * level, np.nan)
        most = np.where(is_hit, self.range_max, lengths * level)
        least = max(self.range_min, 0) * level.min()
        scan = Scan(placement.translation, np.arctan2(y, x), ranges, most, least, z / level)
        self._placed = given, scan
        return scan
