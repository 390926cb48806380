"""The robot's outline, from the polygon that a costmap publishes where the robot stands."""

from collections import deque
from typing import Any

import numpy as np

from beamplan_ros.config.fields import stamp_ns
from beamplan_ros.control.frames import Frames, Moment
from beamplan_ros.control.geometry import Transform
from beamplan_ros.errors import InputError, as_clause
from beamplan_ros.search.navigation.footprint import (
    MAX_CORNERS,
    Footprint,
    checked_footprint,
    signed_distance,
)

_USUAL_BODY_FRAME = "base_link"  # REP 105, for a state whose message names no child frame.
_SAME_M = 0.005  # A change builds a new search, so rounding errors must not be one.
_ROUND = 0.95  # A polygon whose sides all lie this far out, against its corners, is a circle.


class PublishedFootprint:
    def __init__(self, frames: Frames) -> None:
        self.outline: Footprint | None = None  # In the robot's frame.
        self.refusal: str | None = None  # Of the newest polygon. The one before it stays.
        self._frames = frames
        self._corners = np.zeros((0, 2))  # Of `outline`.
        self._waiting: deque[tuple[Any, int]] = deque(maxlen=2)

    def receive(self, polygon: Any, received_ns: int) -> None:
        """Take a PolygonStamped. It is placed when the next comes, as its transform has by then."""
        if not 3 <= (count := len(polygon.polygon.points)) <= MAX_CORNERS:
            self.refusal = f"it must have from 3 to {MAX_CORNERS} corners, not {count}"
            return
        self._waiting.append((polygon, received_ns))
        if len(self._waiting) < 2:
            return
        (before, before_ns), _ = self._waiting
        try:
            corners = self._on_robot(before, before_ns)
            # A transform that is slightly late shifts a moving robot's corners, and keeps their
            # distances from each other.
            is_standing = _are_same(_corners_of(before), _corners_of(polygon))
            has_moved = is_standing and not _are_same(corners, self._corners)
            if has_moved or not _are_same(_distances(corners), _distances(self._corners)):
                self.outline = _simplified(corners)
                self._corners = corners
            self.refusal = None
        except InputError as error:
            self.refusal = as_clause(error)

    def _on_robot(self, polygon: Any, received_ns: int) -> np.ndarray:
        frames = self._frames
        body_frame = frames.body_frame or _USUAL_BODY_FRAME
        moment = Moment(stamp_ns(polygon), received_ns)
        placement = frames.lookup(polygon.header.frame_id, "footprint", body_frame, moment)
        # The costmap knows only the robot's x, y and yaw, and so nothing of its height or tilt.
        robot = placement.inverse
        x, y = robot.translation[:2]
        return Transform.planar(x, y, robot.yaw).inverse.apply(_corners_of(polygon))


def _corners_of(polygon: Any) -> np.ndarray:
    return np.array([(it.x, it.y) for it in polygon.polygon.points]).reshape(-1, 2)


def _distances(corners: np.ndarray) -> np.ndarray:
    return np.linalg.norm(corners[:, None] - corners, axis=2)


def _are_same(lengths: np.ndarray, others: np.ndarray) -> bool:
    return lengths.shape == others.shape and bool((np.abs(lengths - others) <= _SAME_M).all())


def _simplified(corners: np.ndarray) -> Footprint | None:
    """Nav2 publishes a radius as 16 corners, and the search is faster with the radius."""
    polygon = checked_footprint(corners.round(3))
    radius = float(np.hypot(*corners.T).max())
    is_round = -signed_distance(corners, *np.zeros((2, 1))).item() >= _ROUND * radius
    return round(radius, 3) if is_round else polygon
