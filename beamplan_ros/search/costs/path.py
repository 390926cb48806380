"""A path, and how far along it the robot has come. This needs no torch."""

import math

import numpy as np

from beamplan_ros.search.costs.scene import LATER_SEGMENT, SEGMENTS, project

SAME_END_M = 0.1  # A path that ends so near to the last one's end leads to the same place.
_SKIPPED = 0.2  # What a length of path that is skipped counts for, against a distance from it.
_CUSP_SEGMENTS = 2  # A cusp's legs are at least so long, and it is passed from so near.
_CUSP_COSINE = 0.9  # Of the angle between its legs. A wider one is a corner.


class Path:
    """Points [K, 2 or 3], driven in order. A cusp, where they double back, ends a *leg*.

    The points may be in a frame of their own, which `rotation` and `translation` place in ours.
    """

    def __init__(
        self, points: np.ndarray, end_heading: float | None = None, before: "Path | None" = None
    ) -> None:
        """If the path `before` had the same end, this one is taken up where that was left."""
        self.points = np.asfortranarray(points)  # Or `np.interp` copies a column at every call.
        self.end_heading = end_heading
        self.rotation = np.eye(points.shape[1])
        self.translation = np.zeros(points.shape[1])
        self._lengths = np.append(0, np.linalg.norm(np.diff(points, axis=0), axis=1).cumsum())
        self._total = float(self._lengths[-1])
        self._position: np.ndarray | None = None  # At the last tick.
        self._leg_ends: list[float] = []  # Lengths, from the present leg's on.
        self._leg_start = self._progress = 0.0
        if before and self.ends_like(before) and before._progress < before._total - SAME_END_M:
            self._progress = max(self._total - (before._total - before._progress), 0.0)

    def ends_like(self, other: "Path") -> bool:
        ends = [*self.points[-1:], *other.points[-1:]]
        is_alike = len(ends) == 2 and ends[0].shape == ends[1].shape
        return is_alike and np.abs(ends[0] - ends[1]).max() <= SAME_END_M

    def advance(self, position: np.ndarray, spacing: float) -> float:
        """Move the progress on to `position`. Return the way to the path and to its end."""
        position = (position - self.translation) @ self.rotation
        if self._position is None:
            distances, along = project(position, self.points, self._lengths)
            self._progress = along[np.argmin(distances + _SKIPPED * np.abs(along - self._progress))]
            cusps = self._cusps(_CUSP_SEGMENTS * spacing)
            self._leg_start = cusps[cusps < self._progress].max(initial=0)
            self._leg_ends = [*cusps[cusps >= self._progress].tolist(), self._total]
        # After a jump in localisation, the robot may be further along than it could have driven.
        jump = 0.0 if self._position is None else math.dist(position, self._position)
        count = SEGMENTS + min(int(2 * jump / spacing), 100 * SEGMENTS)
        self._position = position
        ahead = self._at(self._progress + spacing * np.arange(count))
        distances, along = project(position, ahead[:, :-1], self._total - ahead[:, -1])
        skipped = (along - self._progress - SEGMENTS * spacing).clip(min=0)
        later = np.sqrt(1 + LATER_SEGMENT * np.arange(count))
        nearest = np.argmin(distances * later + _SKIPPED * skipped)
        self._progress = float(along[nearest])
        end, *later_ends = self._leg_ends
        if later_ends and end - self._progress < _CUSP_SEGMENTS * spacing:
            self._leg_start = self._progress = end
            self._leg_ends = later_ends
        return float(distances[nearest] + self._total - self._progress)

    def section(self, spacing: float, count: int) -> np.ndarray:
        """Return points and the length that remains [count, 3 or 4], on this leg from behind."""
        # Counted from the end, so that the points stay where they are and the last is among them.
        end = self._leg_ends[0]
        first = np.ceil((end - self._progress) / spacing) + 1
        section = self._at(end - spacing * (first - np.arange(count)))
        section[:, :-1] = section[:, :-1] @ self.rotation.T + self.translation
        return section

    def leg_end(self) -> tuple[float, ...]:
        """Return its x and y, and at the path's end the heading if there is one."""
        end, *later = self._leg_ends
        x, y, *_ = (self._at(np.array([end]))[0, :-1] @ self.rotation.T + self.translation).tolist()
        if later or self.end_heading is None:
            return x, y
        return x, y, self.end_heading + math.atan2(self.rotation[1, 0], self.rotation[0, 0])

    def _cusps(self, span: float) -> np.ndarray:
        """Return the lengths at which the path turns back, over more than `span` both ways."""
        lengths = self._lengths
        back, on = (self._points_at(lengths + it) - self.points for it in (-span, span))
        sharpness = (back * on).sum(axis=1) / span**2
        found = np.flatnonzero(sharpness > _CUSP_COSINE)
        groups = np.split(found, np.flatnonzero(np.diff(lengths[found]) > span) + 1)
        return lengths[[it[sharpness[it].argmax()] for it in groups if len(it)]]

    def _at(self, lengths: np.ndarray) -> np.ndarray:
        lengths = lengths.clip(self._leg_start, self._leg_ends[0])
        return np.column_stack([self._points_at(lengths), self._total - lengths])

    def _points_at(self, lengths: np.ndarray) -> np.ndarray:
        return np.column_stack([np.interp(lengths, self._lengths, it) for it in self.points.T])
