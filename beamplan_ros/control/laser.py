"""From LaserScans to the newest usable `Scan` in the planner's frame, while the laser measures."""

import math
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from beamplan_ros.config.fields import stamp_ns
from beamplan_ros.control.frames import Moment
from beamplan_ros.control.geometry import Transform
from beamplan_ros.errors import InputError
from beamplan_ros.search.navigation.memory import THICKNESS
from beamplan_ros.search.navigation.scan import MAX_BEAMS, Scan

_LOWEST_FLOOR = -0.15  # Metres. Odometry may count heights from the axle.
_WAITING = 16  # Scans that may wait for their transform: over a second of a usual laser.
_FROZEN_M = 0.05  # Equal ranges whose hits have moved so far with the robot are not measurements.
_FROZEN_NS = 2_000_000_000  # Within so long. Any slower, it is the odometry that drifts.
_LATE_NS = 500_000_000  # A scan that is so late is named as the cause, should it turn stale.
_POSES = 500  # Of the robot, kept to place late scans by.
_OTHER_CLOCK_NS = 30_000_000_000  # A stamp so much earlier than the pose's is by another clock.
_REPEATS = "The laser repeats an old scan."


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


class Reading(NamedTuple):
    sweep: Sweep
    frame: str
    moment: Moment


class Laser:
    def __init__(self) -> None:
        self.is_expected = False  # Somebody publishes scans, usable or not.
        self.cause: str | None = None  # Why the newest scan is of no use.
        self.usable_ns: int | None = None  # When the newest usable one came.
        self.reset()

    def reset(self) -> None:
        """Forget what was seen. The robot may have been put elsewhere."""
        self.current: tuple[Reading, Scan] | None = None
        self._readings: deque[Reading] = deque(maxlen=_WAITING)
        self._poses: deque[tuple[Moment, Transform]] = deque(maxlen=_POSES)
        self._recent: deque[tuple[int, int]] = deque(maxlen=_WAITING)
        self._first_seen: tuple[Reading, Scan] | None = None  # Of the scans with equal ranges.

    def rewind(self, now_ns: int) -> None:
        self.reset()
        self.usable_ns = None if self.usable_ns is None else now_ns

    def receive(self, message: Any, received_ns: int, *, invalid_is_free: bool) -> None:
        self.is_expected = True
        try:
            sweep = Sweep(message, invalid_is_free=invalid_is_free)
        except InputError as error:
            self.cause = str(error)
            return
        content = stamp_ns(message), hash(sweep.ranges.tobytes())
        if content[0] and content in self._recent:
            self.cause = _REPEATS
            return
        self._recent.append(content)
        moment = Moment(content[0], received_ns)
        self._readings.append(Reading(sweep, message.header.frame_id, moment))

    def note_pose(self, moment: Moment, pose: Transform) -> None:
        self._poses.append((moment, pose))

    def pose_at(self, moment: Moment) -> tuple[Transform, int] | None:
        """Return the robot's pose nearest in time, and when a punctual scan would have come.

        Stamps decide where they are by one clock, and else the times of receipt.
        """
        if not self._poses:
            return None
        by_stamp = (
            moment.stamp_ns and 0 < self._poses[-1][0].stamp_ns - moment.stamp_ns < _OTHER_CLOCK_NS
        )
        which = 0 if by_stamp else 1
        then, pose = self._poses[-1]
        for earlier, earlier_pose in reversed(self._poses):
            if abs(earlier[which] - moment[which]) > abs(then[which] - moment[which]):
                break
            then = earlier
            pose = earlier_pose
        # The history may not reach back to a very late scan.
        return pose, then.received_ns + moment[which] - then[which]

    def update(self, scan_of: Callable[[Reading], Scan]) -> None:
        """Place the newest scan that can be placed, again if need be: poses may have come since."""
        for reading in reversed(self._readings):
            try:
                scan = scan_of(reading)
            except InputError as error:
                self.cause = str(error)
                continue
            while self._readings[0] is not reading:
                self._readings.popleft()
            self._adopt(reading, scan)
            return

    def measured_ns(self, reading: Reading) -> int:
        _, punctual_ns = self.pose_at(reading.moment) or (None, reading.moment.received_ns)
        return min(punctual_ns, reading.moment.received_ns)

    def _adopt(self, reading: Reading, scan: Scan) -> None:
        first = self._first_placed(reading, scan)
        if _distance(scan, first) > _FROZEN_M:
            self.cause = _REPEATS
            return
        if self.current is None or self.current[0] is not reading:
            self.cause = None
        self.current = reading, scan
        self.usable_ns = self.measured_ns(reading)
        if (late_ns := reading.moment.received_ns - self.usable_ns) > _LATE_NS:
            self.cause = f"Its stamp is {late_ns / 1e9:.1f} s behind that of the robot's pose."

    def _first_placed(self, reading: Reading, scan: Scan) -> Scan:
        """Return the scan as it was placed when these ranges first came.

        A robot that stands still may get equal ranges. One that moves does not.
        """
        first, first_scan = self._first_seen or (reading, scan)
        is_equal = first.sweep.ranges.tobytes() == reading.sweep.ranges.tobytes()
        if first is reading or not is_equal or len(scan.hits) != len(first_scan.hits):
            self._first_seen = reading, scan
            return scan
        is_old = reading.moment.received_ns - first.moment.received_ns > _FROZEN_NS
        if is_old and _distance(scan, first_scan) <= _FROZEN_M:
            self._first_seen = reading, scan
        return first_scan


def _distance(scan: Scan, other: Scan) -> float:
    return float(np.abs(scan.hits - other.hits).max(initial=0))
