"""The newest plan, and how long it may be followed."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Request:
    """What a search started from."""

    tick: int
    observed_ns: int  # When its state was received.
    committed: list[np.ndarray | None]  # Its forced actions; None where they were only a guess.
    first: bool  # The window was empty.


class Follower:
    """Until its first plan comes it is starting, which is no fault unless that takes too long."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        """Forget the plan, and disown the search under way."""
        self.source: Request | None = None  # Of the plan being followed.
        self._actions: list[np.ndarray | None] = []
        self._first_asked: Request | None = None
        self._pending: Request | None = None

    def ask(self, request: Request) -> None:
        self._first_asked, self._pending = self._first_asked or request, request

    def adopt(self, actions: np.ndarray) -> Request | None:
        """Follow the commands [ticks, M] if it is sound and still wanted; return its request."""
        request, self._pending = self._pending, None
        if request is None or not np.isfinite(actions).all():
            return None
        self.source = request
        self._actions = [*request.committed, *actions[len(request.committed) :]]
        return request

    def action(self, tick: int) -> np.ndarray | None:
        if self.source is None or self._used_up(tick):
            return None
        return self._actions[tick - self.source.tick]

    def rest_of_plan(self, tick: int) -> list[np.ndarray]:
        """The plan's commands from `tick` on, with its first own one in the place of any guess."""
        left = self._actions[tick - self.source.tick :] if self.source else []
        own = [action for action in left if action is not None]
        return own[:1] * (len(left) - len(own)) + own

    def late(self, tick: int, delay_steps: int) -> bool:
        """The plan meant for this tick, from the state `delay_steps` ago, has not come."""
        if self.source:
            return tick - self.source.tick > delay_steps
        return tick - (self._first_asked.tick if self._first_asked else tick) >= delay_steps

    def expired(self, tick: int, now_ns: int, timeout_ns: int) -> bool:
        request = self.source or self._first_asked
        too_old = request is not None and now_ns - request.observed_ns > timeout_ns
        return too_old or self._used_up(tick)

    def _used_up(self, tick: int) -> bool:
        return self.source is not None and tick - self.source.tick >= len(self._actions)
