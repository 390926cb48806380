"""The laser over time: its newest usable scan, and the hits that have left its view."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from beamplan_ros.config.fields import stamp_ns
from beamplan_ros.control.frames import Moment
from beamplan_ros.control.geometry import Transform
from beamplan_ros.control.scans import Scan, View
from beamplan_ros.errors import InputError
from beamplan_ros.search.costs.scene import NEAR_OBSTACLES, distinct

_WAITING = 16  # Scans that may wait for their transform.
_REMEMBERED_M = 2.0  # A hit that is out of view is kept while it is so near.
_FROZEN_M = 0.05  # Equal ranges whose hits have moved so far with the robot are not measurements.
_REPEATS = "The laser repeats an old scan."


@dataclass(eq=False)
class Reading:
    """A scan, and the robot's pose that came nearest to it in time."""

    scan: Scan
    frame: str
    moment: Moment
    pose: Transform | None = None
    pose_ns: int = 0


class Laser:
    def __init__(self) -> None:
        self.is_expected = False  # Somebody publishes scans, usable or not.
        self.cause: str | None = None  # Why the newest scan is of no use.
        self.usable_ns: int | None = None  # When the newest usable one came.
        self.reset()

    def reset(self) -> None:
        """Forget what was seen. The robot may have been put elsewhere."""
        self.current: tuple[Reading, View] | None = None
        self._readings: deque[Reading] = deque(maxlen=_WAITING)
        self._recent: deque[tuple[int, int]] = deque(maxlen=_WAITING)
        self._remembered = np.zeros((0, 3))
        self._first_seen: tuple[Reading, View] | None = None  # Of the scans with equal ranges.

    def rewind(self, now_ns: int) -> None:
        self.reset()
        self.usable_ns = None if self.usable_ns is None else now_ns

    @property
    def hits(self) -> np.ndarray:
        """The obstacles [K, 3]."""
        if self.current is None:
            return self._remembered
        return np.vstack([self.current[1].hits, self._remembered])

    @property
    def awaits_pose(self) -> bool:
        """Whether a later pose of the robot could be nearer in time to the newest scan."""
        last = self._readings[-1] if self._readings else None
        return last is not None and (last.pose is None or last.pose_ns < last.moment.received_ns)

    def receive(self, message: Any, received_ns: int, *, invalid_is_free: bool) -> None:
        self.is_expected = True
        try:
            scan = Scan(message, invalid_is_free=invalid_is_free)
        except InputError as error:
            self.cause = str(error)
            return
        content = stamp_ns(message), hash(scan.ranges.tobytes())
        if content[0] and content in self._recent:
            self.cause = _REPEATS
            return
        self._recent.append(content)
        self._readings.append(
            Reading(scan, message.header.frame_id, Moment(content[0], received_ns))
        )

    def note_pose(self, pose: Transform, received_ns: int) -> None:
        for reading in self._readings:
            then_ns = reading.moment.received_ns
            if reading.pose is None or abs(received_ns - then_ns) <= abs(reading.pose_ns - then_ns):
                reading.pose = pose
                reading.pose_ns = received_ns

    def update(self, view_of: Callable[[Reading], View]) -> None:
        """Place the newest scan that can be placed, again if need be: poses may have come since."""
        for reading in reversed(self._readings):
            try:
                view = view_of(reading)
            except InputError as error:
                self.cause = str(error)
                continue
            while self._readings[0] is not reading:
                self._readings.popleft()
            self._adopt(reading, view)
            return

    def _adopt(self, reading: Reading, view: View) -> None:
        first_hits = self._first_hits(reading, view)
        if np.abs(view.hits - first_hits).max(initial=0) > _FROZEN_M:
            self.cause = _REPEATS
            return
        if self.current is None or self.current[0] is not reading:
            self._remember(reading.scan, view)
            self.cause = None
        self.current = reading, view._replace(hits=first_hits)
        self.usable_ns = reading.moment.received_ns

    def _first_hits(self, reading: Reading, view: View) -> np.ndarray:
        """Return where the hits [K, 3] lay when these ranges first came.

        A robot that stands still may get equal ranges. One that moves does not.
        """
        first, first_view = self._first_seen or (reading, view)
        is_equal = first.scan.ranges.tobytes() == reading.scan.ranges.tobytes()
        if first is reading or not is_equal or len(view.hits) != len(first_view.hits):
            self._first_seen = reading, view
            return view.hits
        return first_view.hits

    def _remember(self, scan: Scan, view: View) -> None:
        points = self.hits[scan.misses(view, self.hits)]
        offsets = (points - view.placement.translation)[:, :2]
        distances = np.hypot(*offsets.T)
        near = distances.argsort()[: np.count_nonzero(distances < _REMEMBERED_M)]
        self._remembered = points[near[distinct(offsets[near])][: NEAR_OBSTACLES // 2]]
