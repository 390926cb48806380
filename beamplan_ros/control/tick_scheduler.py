"""When to tick: on a fixed grid, or just behind the states where they come at the control rate."""

from collections import deque
from statistics import median

RATE_TOLERANCE = 0.05  # States this near to the control rate set the ticks' phase.
GRACE = 0.4  # Of a period: how long a tick waits for a state that is late.
_INTERVALS_KEPT = 31


class TickScheduler:
    """Ticks are at least half a period apart, so an overrun is never followed by a burst."""

    def __init__(self, period_ns: int) -> None:
        self._period_ns = period_ns
        self._intervals: deque[float] = deque(maxlen=_INTERVALS_KEPT)  # Of states, in periods.
        self._at_rate = True
        self._arrived_ns: int | None = None
        self._nominal_ns: int | None = None  # When the last tick was meant to be.
        self._ticked_ns = 0  # When it was.

    @property
    def due_ns(self) -> int | None:
        """When the next tick falls unless a state brings it on. None before the first state."""
        if self._nominal_ns is None:
            return None
        # Only one tick waits, so that the rate holds when the states have ceased.
        waits = self._at_rate and self._arrived_since(self._ticked_ns)
        return self._nominal_ns + round(self._period_ns * (1 + GRACE * waits))

    def advance(self, now_ns: int, *, state_arrived: bool) -> int:
        """Return 0 between ticks, 1 on a tick, and more on a tick after some were skipped."""
        if state_arrived:
            self._note_arrival(now_ns)
        nominal_ns, due_ns, period_ns = self._nominal_ns, self.due_ns, self._period_ns
        if nominal_ns is None or due_ns is None:
            if state_arrived:
                self._nominal_ns = self._ticked_ns = now_ns
            return int(state_arrived)
        follows = self._at_rate and self._arrived_since(self._ticked_ns)
        on_state = state_arrived and follows and 2 * (now_ns - self._ticked_ns) >= period_ns
        if now_ns < due_ns and not on_state:
            return 0
        steps = max(1, (2 * (now_ns - nominal_ns) + period_ns) // (2 * period_ns))
        self._nominal_ns = now_ns if follows or steps > 1 else nominal_ns + period_ns
        self._ticked_ns = now_ns
        return steps

    def rewind(self, now_ns: int) -> None:
        """The clock has jumped back. Ticks go on from here, with the next state or without."""
        self._arrived_ns = None
        if self._nominal_ns is not None:
            self._nominal_ns, self._ticked_ns = now_ns, now_ns - self._period_ns

    def _arrived_since(self, then_ns: int) -> bool:
        return self._arrived_ns is not None and self._arrived_ns >= then_ns

    def _note_arrival(self, now_ns: int) -> None:
        before_ns, self._arrived_ns = self._arrived_ns, now_ns
        if before_ns is not None and now_ns > before_ns:  # A paused clock repeats itself.
            self._intervals.append((now_ns - before_ns) / self._period_ns)
            doubt = GRACE / len(self._intervals)  # The first few intervals may be jitter alone.
            self._at_rate = abs(median(self._intervals) - 1) <= RATE_TOLERANCE + doubt
