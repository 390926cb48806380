"""The tree of frames that /tf and /tf_static describe, and how fresh each of its links is."""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from beamplan_ros.config.fields import stamp_ns
from beamplan_ros.control.geometry import Transform, pose_numbers
from beamplan_ros.errors import InputError

_HISTORY = 1000  # Transforms kept of each link: seconds of a fast one, to place late scans by.
# A link's newest transform also serves this long after it, or for twice its interval if that is
# longer. Any later, the robot may have moved too far for a scan to be placed by it.
_LEAST_EXTRAPOLATION_NS = 100_000_000


class TransformError(InputError):
    """A transform is missing or stale."""


class UnknownFrameError(TransformError):
    """No chain of transforms joins two frames."""


class Moment(NamedTuple):
    """When something was measured. The stamp is 0 where its sender gave none."""

    stamp_ns: int
    received_ns: int


class Anchor(NamedTuple):
    """A pose in a frame that does not move with the robot."""

    frame: str
    pose: Transform


class _Link:
    """A frame's pose in its parent, over time."""

    def __init__(self, parent: str, *, is_static: bool, is_namespaced: bool) -> None:
        self.parent = parent
        self.is_static = is_static
        self.is_namespaced = is_namespaced
        self.renewed_ns = 0
        self._stamps: deque[int] = deque(maxlen=_HISTORY)
        self._receipts: deque[int] = deque(maxlen=_HISTORY)
        self._poses: deque[tuple[float, ...]] = deque(maxlen=_HISTORY)
        self._intervals: deque[int] = deque([0], maxlen=5)

    def add(self, stamp: int, pose: tuple[float, ...], received_ns: int) -> None:
        if self._stamps:
            if stamp and (stamp, pose) == (self._stamps[-1], self._poses[-1]):
                return
            self._intervals.append(received_ns - self.renewed_ns)
            if stamp < self._stamps[-1] or received_ns < self._receipts[-1]:  # A clock jumped back.
                for history in (self._stamps, self._receipts, self._poses):
                    history.clear()
        self._stamps.append(stamp)
        self._receipts.append(received_ns)
        self._poses.append(pose)
        self.renewed_ns = received_ns

    def covers(self, moment: Moment, timeout_ns: int) -> bool:
        ahead_ns = min(max(2 * max(self._intervals), _LEAST_EXTRAPOLATION_NS), timeout_ns)
        if moment.stamp_ns and self._stamps[-1]:
            return self._stamps[0] - timeout_ns <= moment.stamp_ns <= self._stamps[-1] + ahead_ns
        return moment.received_ns <= self.renewed_ns + ahead_ns

    def at(self, moment: Moment | None) -> Transform:
        """Interpolate by the stamps or, with none, by the receipts. None gives the newest pose."""
        stamps = self._receipts
        poses = self._poses
        stamp = moment.received_ns if moment else 0
        if moment and moment.stamp_ns and self._stamps[-1]:
            stamps = self._stamps
            stamp = moment.stamp_ns
        if self.is_static or moment is None or stamp >= stamps[-1]:
            return Transform.of_numbers(*poses[-1])
        if not (index := bisect_left(stamps, stamp)):
            return Transform.of_numbers(*poses[0])
        before = np.array(poses[index - 1])
        after = np.array(poses[index])
        after[3:] *= math.copysign(1, before[3:] @ after[3:])  # q and -q are one rotation.
        share = (stamp - stamps[index - 1]) / (stamps[index] - stamps[index - 1])
        return Transform.of_numbers(*(before + share * (after - before)))


class Frames:
    """`ours` is the planner's frame, and no frame at all means that one."""

    def __init__(self, now_ns: Callable[[], int]) -> None:
        self.ours = ""
        self.timeout_ns = 0
        self.pose_frame = ""  # In which the state gives the robot's pose, if its message says.
        self.body_frame = ""  # The frame whose pose that is.
        self.why_unknown = "/tf has no transform between them"
        self._now_ns = now_ns
        self._links: dict[str, _Link] = {}

    def receive(self, message: Any, received_ns: int, *, static: bool, namespaced: bool) -> None:
        """Take a TFMessage. What comes in the node's namespace replaces what comes outside it."""
        for stamped in message.transforms:
            parent = stamped.header.frame_id.lstrip("/")
            child = stamped.child_frame_id.lstrip("/")
            pose = pose_numbers(stamped.transform.translation, stamped.transform.rotation)
            link = self._links.get(child)
            if not math.isfinite(sum(pose)) or (link and link.is_namespaced > namespaced):
                continue
            kind = parent, static, namespaced
            if link is None or (link.parent, link.is_static, link.is_namespaced) != kind:
                link = self._links[child] = _Link(
                    parent, is_static=static, is_namespaced=namespaced
                )
            link.add(stamp_ns(stamped), pose, received_ns)

    def note_robot(self, message: Any) -> None:
        """Read the frames of the message with the robot's pose, or of None if there is no such."""
        self.pose_frame = message.header.frame_id.lstrip("/") if hasattr(message, "header") else ""
        self.body_frame = getattr(message, "child_frame_id", "")

    @property
    def problem(self) -> str | None:
        if self.pose_frame in ("", self.ours) or not self.are_joined(self.pose_frame, ""):
            return None
        return (
            f"the robot's position comes in the frame '{self.pose_frame[:80]}', and "
            f"path_frame is '{self.ours}'"
        )

    def rewind(self, now_ns: int) -> None:
        for link in self._links.values():
            link.renewed_ns = min(link.renewed_ns, now_ns)

    def are_joined(self, frame: str, other: str) -> bool:
        return not {*self._ancestry(frame)}.isdisjoint(self._ancestry(other))

    def lookup(
        self, frame: str, what: str, target: str = "", moment: Moment | None = None
    ) -> Transform:
        """Return the transform from `frame`, in which `what` is given, to `target`."""
        common = self._common_ancestor(frame, target, what)
        down = self._up(target, common, what, moment).inverse
        return down.after(self._up(frame, common, what, moment))

    def anchor(self, frame: str, what: str) -> Anchor:
        """Fix `frame` where it is now, in the first frame that it shares with ours.

        So a goal in `map` follows the corrections of `odom`, and one in `base_link` stays put.
        """
        common = self._common_ancestor(frame, self.ours, what)
        return Anchor(common, self._up(frame, common, what, None))

    def place(self, anchor: Anchor, what: str) -> Transform:
        return self.lookup(anchor.frame, what).after(anchor.pose)

    def _ancestry(self, frame: str) -> list[str]:
        frames = [frame.lstrip("/") or self.ours]
        while (link := self._links.get(frames[-1])) and link.parent not in frames:
            frames.append(link.parent)
        return frames

    def _common_ancestor(self, frame: str, target: str, what: str) -> str:
        above_target = self._ancestry(target)
        for ancestor in self._ancestry(frame):
            if ancestor in above_target:
                return ancestor
        raise UnknownFrameError(
            f"The {what} is in the frame '{frame[:80]}', and the planner works in '{self.ours}' "
            f"(path_frame), but {self.why_unknown}."
        )

    def _up(self, frame: str, ancestor: str, what: str, moment: Moment | None) -> Transform:
        frames = self._ancestry(frame)
        transform = Transform.planar()
        for child in frames[: frames.index(ancestor)]:
            link = self._links[child]
            name = f"The transform from '{link.parent[:80]}' to '{child[:80]}'"
            if not link.is_static and self._now_ns() - link.renewed_ns > self.timeout_ns:
                raise TransformError(f"{name} is stale: none has come within transform_timeout.")
            if not link.is_static and moment and not link.covers(moment, self.timeout_ns):
                raise TransformError(
                    f"{name} is stale, or is stamped by another clock than the {what}."
                )
            transform = link.at(moment).after(transform)
        return transform
