"""The newest plan, and how long it may be followed."""

from dataclasses import dataclass

import numpy as np

from beamplan_ros.control.worker.protocol import Answer
from beamplan_ros.search.plan import Situation


@dataclass(frozen=True)
class Request:
    """What a search started from."""

    tick: int
    observed_ns: int  # When its state was received.
    committed: list[np.ndarray | None]  # Its forced actions; None where they were only a guess.
    situation: Situation
    task_revision: int


class Follower:
    """Until its first plan comes it is starting, which is no fault unless that takes too long."""

    def __init__(self) -> None:
        # While a search is under way: when the state of the last plan before it was received.
        self.unanswered_since_ns: int | None = None
        self.clear()

    def clear(self) -> None:
        """Forget the plan, and disown the search under way."""
        self.source: Request | None = None  # Of the plan being followed.
        self.feasible = True
        self.reached = False
        self.first_step: np.ndarray | None = None
        self._actions: list[np.ndarray | None] = []
        self._first_asked: Request | None = None
        self._pending: Request | None = None

    def ask(self, request: Request) -> None:
        self._first_asked = self._first_asked or request
        self._pending = request
        self.unanswered_since_ns = (self.source or request).observed_ns

    def adopt(self, answer: Answer) -> Request | None:
        """Follow the answer if it is sound and still wanted; return its request."""
        request = self._pending
        self._pending = None
        if request is None or not np.isfinite(answer.commands).all():
            return None
        self.source = request
        self.feasible = answer.feasible
        self.reached = answer.reached
        self.first_step = answer.first_step
        self._actions = [*request.committed, *answer.commands[len(request.committed) :]]
        return request

    def action(self, tick: int) -> np.ndarray | None:
        if self.source is None or self.is_used_up(tick):
            return None
        return self._actions[tick - self.source.tick]

    def rest_of_plan(self, tick: int) -> list[np.ndarray]:
        """The plan's commands from `tick` on, with its first own one in the place of any guess."""
        left = self._actions[tick - self.source.tick :] if self.source else []
        own = [action for action in left if action is not None]
        return own[:1] * (len(left) - len(own)) + own

    def is_late(self, tick: int, delay_steps: int) -> bool:
        """The plan meant for this tick, from the state `delay_steps` ago, has not come."""
        if self.source:
            return tick - self.source.tick > delay_steps
        return self._first_asked is not None and tick - self._first_asked.tick >= delay_steps

    def is_too_old(self, now_ns: int, timeout_ns: int) -> bool:
        """Clearing the plan does not hide a search that has not answered since before that."""
        request = self.source or self._first_asked
        since = (request.observed_ns if request else None, self.unanswered_since_ns)
        return any(it is not None and now_ns - it > timeout_ns for it in since)

    def is_used_up(self, tick: int) -> bool:
        return self.source is not None and tick - self.source.tick >= len(self._actions)
