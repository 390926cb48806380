"""The newest plan, and how long it may be followed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Course:
    """A plan's actions, one for each tick from `tick` on. None marks a tick it leaves open."""

    tick: int
    observed_ns: int  # When the state that it starts from was received.
    actions: Sequence[np.ndarray | None]

    def action(self, tick: int) -> np.ndarray | None:
        step = tick - self.tick
        return self.actions[step] if 0 <= step < len(self.actions) else None


class Follower:
    """Without a plan it is starting, which is no fault until `timeout_ns` has passed."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.course: Course | None = None
        self._first_asked: Course | None = None

    def expect(self, tick: int, now_ns: int) -> None:
        """Note that a plan has been asked for."""
        self._first_asked = self._first_asked or Course(tick, now_ns, [])

    def action(self, tick: int) -> np.ndarray | None:
        return self.course.action(tick) if self.course else None

    def late(self, tick: int, delay_steps: int) -> bool:
        """The plan meant for this tick, from the state `delay_steps` ago, has not come."""
        if self.course:
            return tick - self.course.tick > delay_steps
        return tick - (self._first_asked.tick if self._first_asked else tick) >= delay_steps

    def expired(self, tick: int, now_ns: int, timeout_ns: int) -> bool:
        if self.course is None:
            asked = self._first_asked
            return asked is not None and now_ns - asked.observed_ns > timeout_ns
        used_up = tick - self.course.tick >= len(self.course.actions)
        return used_up or now_ns - self.course.observed_ns > timeout_ns
