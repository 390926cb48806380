"""One sweep of a laser: what it hits, how far it sees, and where it does not look."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from beamplan_ros.errors import InputError
from beamplan_ros.search.costs.scene import MAX_COORDINATE

MAX_BEAMS = 100_000
_BLIND = math.radians(10)  # A narrower gap between two valid beams is a dropout.
_LEAST_VALID = 0.4  # Of the beams in such a gap's width. With fewer, they may miss a whole post.


class Scan:
    """Rays from `origin` in the planner's frame: `angles` [K] and `ranges` [K], as in REP 117.

    +inf, or a range from `range_max` on, is free up to there. -inf is a hit at `range_min`. NaN,
    and a range of 0 or below `range_min`, says nothing. `range_max` may also be one for each ray.
    For a laser that is not level, `origin` has a height, and each ray rises by `slopes` [K].
    """

    def __init__(
        self,
        origin: ArrayLike,
        angles: ArrayLike,
        ranges: ArrayLike,
        range_max: ArrayLike,
        range_min: float = 0.0,
        slopes: ArrayLike = 0.0,
    ) -> None:
        given = origin, angles, ranges, range_max, range_min, slopes
        try:
            origin, angles, ranges, most, least, slopes = (np.array(it, float) for it in given)
        except (TypeError, ValueError) as error:
            raise InputError(f"A scan is made of numbers: {error}") from None
        if origin.shape not in ((2,), (3,)) or not (np.abs(origin) <= MAX_COORDINATE).all():
            raise InputError(f"A scan's origin must be x and y, within {MAX_COORDINATE:g}.")
        if ranges.ndim != 1 or {angles.shape, most.shape or angles.shape} != {ranges.shape}:
            raise InputError(
                f"A scan needs one angle for each range, not {angles.size} for {ranges.size}."
            )
        if len(ranges) > MAX_BEAMS:
            raise InputError(f"A scan may have {MAX_BEAMS:,} ranges, not {len(ranges):,}.")
        if not (np.isfinite(angles).all() and np.isfinite(slopes).all()):
            raise InputError("A scan's angles must be finite.")
        if not (least.ndim == 0 and 0 <= least < most.max(initial=0) and (most >= 0).all()):
            raise InputError("A scan's range_max must be above its range_min, which is 0 or more.")
        too_close = ranges == -np.inf
        self.is_valid = too_close | ((ranges >= least) & (ranges > 0))
        if not self.is_valid.any():
            raise InputError("A scan has no valid range, so it says nothing of what is near.")
        self.origin = np.append(origin, 0)[:3]
        self.angles = angles
        self.range_min = float(least)
        self.range_max = float(most.max())
        self.slopes = np.broadcast_to(slopes, angles.shape)
        self.is_hit = too_close | (self.is_valid & (ranges < most))
        self.reaches = np.where(too_close, least, np.minimum(ranges, most))  # How far each sees.

    @cached_property
    def hits(self) -> np.ndarray:
        """[H, 3]"""
        angles, slopes = self.angles[self.is_hit], self.slopes[self.is_hit]
        rays = np.column_stack([np.cos(angles), np.sin(angles), slopes])
        return self.origin + rays * self.reaches[self.is_hit, None]

    @cached_property
    def blind_sectors(self) -> np.ndarray:
        """[S, 2]: the first direction and the width of each."""
        bearings, _, step = self._seeing
        if not len(bearings):
            return np.array([[0, math.tau]])
        widths = np.diff(bearings, append=bearings[0] + math.tau) - step
        return np.column_stack([bearings + step / 2, widths])[widths > _BLIND]

    def reaches_beside(self, bearings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return how far the rays on either side of bearings [n] see [2, n], and their slopes [n].

        In a blind sector that is -inf.
        """
        seeing, beams, step = self._seeing
        if not len(seeing):
            return np.full((2, len(bearings)), -np.inf), np.zeros(len(bearings))
        after = seeing.searchsorted(bearings % math.tau) % len(seeing)
        sides = np.array([after - 1, after])
        is_blind = np.diff(seeing[sides], axis=0) % math.tau > _BLIND + step
        return np.where(is_blind, -np.inf, self.reaches[beams[sides]]), self.slopes[beams[after]]

    @cached_property
    def _seeing(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The bearings in order and the indices of the rays that count, and the rays' spacing."""
        count = len(self.angles)
        steps = np.abs((np.diff(self.angles) + math.pi) % math.tau - math.pi)
        step = max(float(np.sort(steps)[len(steps) // 2]) if len(steps) else 0.0, 1e-9)
        half = min(int(_BLIND / step / 2), count)
        sums = self.is_valid.take(np.arange(-half - 1, count + half), mode="clip").cumsum()
        is_dense = sums[2 * half + 1 :] - sums[:count] >= _LEAST_VALID * (2 * half + 1)
        beams = np.flatnonzero(self.is_valid & is_dense)
        beams = beams[(self.angles[beams] % math.tau).argsort(kind="stable")]
        return self.angles[beams] % math.tau, beams, step
