"""The velocities of obstacles, from successive scans or sets of points."""

from functools import cached_property

import numpy as np
from scipy.ndimage import label
from scipy.spatial import KDTree

from beamplan_ros.search.costs.scene import distinct
from beamplan_ros.search.navigation.scan import Scan

_REACH_M = 8.0  # From the robot, along x and y. Nothing beyond is tracked.
_GAP_M = 0.2  # Points in neighbouring squares of this size are one object.
_LARGEST_M = 1.5  # A larger object is a wall, perhaps with somebody beside it.
_SAME_PLACE_M = 0.05  # A laser's noise, and the spacing of its hits.
_CHANGED = 0.25  # Of an object's points: with no more in new places, it stands.
_FASTEST = 3.0  # Metres a second.
_BASELINES_S = (0.55, 0.35, 0.15)  # The longest over which an object was seen is the most exact.
_OLDEST_S = 1.5


class _Frame:
    """The points near the robot at one moment."""

    def __init__(
        self, points: np.ndarray, centre: np.ndarray, seconds: float, scan: Scan | None
    ) -> None:
        self._scan = scan
        self.seconds = seconds
        self.indices = np.flatnonzero(np.abs(points - centre).max(axis=1) < _REACH_M)
        self.points = points[self.indices]

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.points[distinct(self.points)], balanced_tree=False)

    def has_near(self, points: np.ndarray, within: float = _SAME_PLACE_M) -> np.ndarray:
        return self._tree.query(points, distance_upper_bound=within)[0] < np.inf

    def shows_gone(self, points: np.ndarray) -> bool:
        """Whether a ray passed one of the points [K, 2]. With no scan, nothing was hidden."""
        if self._scan is None:
            return True
        x, y = (points - self._scan.origin[:2]).T
        reaches = self._scan.reaches_beside(np.arctan2(y, x))[0].min(axis=0)
        return bool((np.hypot(x, y) < reaches - _SAME_PLACE_M).any())

    @cached_property
    def _objects(self) -> list[np.ndarray]:
        return _clusters(self.points, np.arange(len(self.points)))

    def objects_not_in(self, other: "_Frame") -> list[np.ndarray]:
        """Return the indices of each small object's points, if it is not there in `other`."""
        is_new = ~other.has_near(self.points)
        found: list[np.ndarray] = []
        for members in self._objects if is_new.any() else ():
            if not (count := np.count_nonzero(is_new[members])):
                continue
            if not self._is_small(members):
                found += filter(self._is_small, _clusters(self.points, members[is_new[members]]))
            elif count > _CHANGED * len(members):
                found.append(members)
        return found

    def _is_small(self, members: np.ndarray) -> bool:
        return np.ptp(self.points[members], axis=0).max() < _LARGEST_M


class Tracker:
    """It is never changed: `after` returns a new one."""

    def __init__(self, frames: tuple[_Frame, ...] = ()) -> None:
        self._frames = frames  # Oldest first.

    def after(
        self, points: np.ndarray, centre: np.ndarray, seconds: float, scan: Scan | None = None
    ) -> tuple["Tracker", np.ndarray]:
        """Take the points [K, 2] round a robot at `centre`. Also return their velocities [K, 2]."""
        now = _Frame(points, centre, seconds, scan)
        frames = [it for it in self._frames if 0 < seconds - it.seconds < _OLDEST_S]
        velocities = np.zeros_like(points)
        # A frame between the two must bear a motion out, or a change of view would pass for one.
        lasts = [
            sum(seconds - it.seconds > span for it in frames[:-1]) - 1 for span in _BASELINES_S
        ]
        firsts = sorted({it for it in lasts if it >= 0})
        for first in firsts if len(now.points) else ():
            between = frames[(first + len(frames)) // 2]
            if not _estimate(now, frames[first], between, velocities):
                break
        return Tracker((*frames[max(lasts[0], 0) :], now)), velocities


def _estimate(now: _Frame, then: _Frame, between: _Frame, velocities: np.ndarray) -> bool:
    """Fill in the velocities [K, 2] that are still zero. Return whether an object is left over."""
    may_have_moved = then.shows_gone(now.points) or now.shows_gone(then.points)
    if not may_have_moved or np.array_equal(now.points, then.points):
        return False
    arrived = [it for it in now.objects_not_in(then) if not velocities[now.indices[it]].any()]
    left = then.objects_not_in(now) if arrived else []
    if not left:
        return bool(arrived)
    origins = np.array([then.points[it].mean(axis=0) for it in left])
    is_left_over = False
    for members in arrived:
        points = now.points[members]
        tried = (points.mean(axis=0) - origins) / (now.seconds - then.seconds)
        speeds = np.hypot(*tried.T)
        velocity, speed = tried[speeds.argmin()], speeds.min()
        fits = (
            it.has_near(points - velocity * (now.seconds - it.seconds), 2 * _SAME_PLACE_M).mean()
            for it in (between, then)
        )
        has_moved = speed * (now.seconds - then.seconds) > _SAME_PLACE_M
        # The part of a wall that is in view also moves, with the shadows on it.
        has_moved &= then.shows_gone(points) or now.shows_gone(then.points[left[speeds.argmin()]])
        if has_moved and speed < _FASTEST and all(it > 0.5 for it in fits):
            velocities[now.indices[members]] = velocity
        else:
            is_left_over = True
    return is_left_over


def _clusters(points: np.ndarray, members: np.ndarray) -> list[np.ndarray]:
    """Split the indices `members` of points [K, 2] into those of separate objects."""
    if not len(members):
        return []
    squares = np.floor(points[members] / _GAP_M).astype(np.int64)
    at = tuple((squares - squares.min(axis=0)).T)
    image = np.zeros([it.max() + 1 for it in at], bool)
    image[at] = True
    labels = label(image, np.ones((3, 3)))[0][at]
    order = labels.argsort(kind="stable")
    return np.split(members[order], np.flatnonzero(np.diff(labels[order])) + 1)
