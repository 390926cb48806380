"""Obstacles in three dimensions: the newest PointCloud2, in the planner's frame."""

from typing import Any

import numpy as np

from beamplan_ros.config.fields import stamp_ns
from beamplan_ros.config.parameters.nodes import PlannerParameters
from beamplan_ros.control.frames import Frames, Moment
from beamplan_ros.errors import InputError, as_clause
from beamplan_ros.search.costs.scene import MAX_COORDINATE, distinct

MAX_POINTS = 500_000
_TYPES = {7: "f4", 8: "f8"}  # PointField's FLOAT32 and FLOAT64.


class Cloud:
    """A message is read only once a search needs it."""

    def __init__(self, frames: Frames) -> None:
        self.points = np.zeros((0, 3))
        self._frames = frames
        self._waiting: tuple[Any, Moment] | None = None
        self._placed: Moment | None = None  # Of `points`.
        self._cause: str | None = None  # Why a newer one is not in their place.

    def receive(self, message: Any, received_ns: int) -> None:
        moment = Moment(stamp_ns(message), received_ns)
        if moment.stamp_ns and self._placed and moment.stamp_ns == self._placed.stamp_ns:
            self._cause = "it repeats an earlier one's stamp"
        else:
            self._waiting = message, moment

    def problem(self, parameters: PlannerParameters, now_ns: int) -> str | None:
        """Bring `points` up to date, and say why they cannot be relied on."""
        if not (topic := parameters.sensor_topics.get("cloud")):
            return "clearance(x, y, z) needs a cloud, and cloud_topic is empty"
        self._place()
        if self._placed is None:
            return f"no usable cloud has come on {topic}{f': {self._cause}' if self._cause else ''}"
        # A clock that has jumped back leaves the cloud in the future.
        if abs(now_ns - self._placed.received_ns) > parameters.scan_timeout * 1e9:
            return f"the cloud is stale: {self._cause or 'none has come within scan_timeout'}"
        return None

    def _place(self) -> None:
        if self._waiting is None:
            return
        message, moment = self._waiting
        try:
            placement = self._frames.lookup(message.header.frame_id, "cloud", moment=moment)
            self._waiting = None  # Until here it goes on waiting, since its transform may be late.
            points = read_cloud(message)
        except InputError as error:
            self._cause = as_clause(error)
            return
        self.points = placement.apply(points[distinct(points)])
        self._placed = moment
        self._cause = None


def read_cloud(message: Any) -> np.ndarray:
    """Return the finite points [K, 3] of a PointCloud2. One with no points means free space."""
    height, width = message.height, message.width
    if height * width > MAX_POINTS:
        raise InputError(f"A cloud may have {MAX_POINTS:,} points, not {height * width:,}.")
    if not height * width:
        return np.zeros((0, 3))
    step = message.point_step
    row_step = message.row_step if height > 1 else width * step
    if row_step < width * step or len(message.data) < (height - 1) * row_step + width * step:
        raise InputError("The cloud's data is shorter than its height, width and steps say.")
    fields, columns = {it.name: it for it in message.fields}, []
    for name in "xyz":
        if name not in fields or fields[name].datatype not in _TYPES:
            raise InputError(f"The cloud needs a field '{name}' of FLOAT32 or FLOAT64.")
        kind = np.dtype("<>"[message.is_bigendian] + _TYPES[fields[name].datatype])
        if (offset := fields[name].offset) + kind.itemsize > step:
            raise InputError(f"The cloud's field '{name}' lies beyond its point_step.")
        columns.append(np.ndarray((height, width), kind, message.data, offset, (row_step, step)))
    x, y, z = (np.abs(it) <= MAX_COORDINATE for it in columns)
    if not (is_valid := x & y & z).any():
        raise InputError("The cloud has no finite point.")
    return np.column_stack([it[is_valid] for it in columns]).astype(float)
