"""When to tick, and how many ticks were missed."""

from collections import deque
from statistics import median

import numpy as np

RATE_TOLERANCE = 0.05  # States this near to the control rate set the ticks' phase.
GRACE = 0.4  # Of a period: how long a tick waits for a state that is late.
_INTERVALS_KEPT = 31  # Of states. Their median ignores a burst or a dropout.
PLANS_KEPT = 10_000  # Their times, which are enough for a 99th percentile.


class TickScheduler:
    """Ticks on a fixed grid, or just behind the states where they come at the control rate.

    Ticks are at least half a period apart, so an overrun is never followed by a burst.
    """

    def __init__(self, period_ns: int, *, lockstep: bool) -> None:
        self.state_arrived = False  # Since the last `advance`.
        self._period_ns = period_ns
        self._lockstep = lockstep
        self._intervals: deque[float] = deque(maxlen=_INTERVALS_KEPT)  # Of states, in periods.
        self._at_rate = True
        self._arrived_ns: int | None = None
        self._nominal_ns: int | None = None  # When the last tick was meant to be.
        self.ticked_ns = 0  # When it was.

    @property
    def due_ns(self) -> int | None:
        """When the next tick falls unless a state brings it on. None before the first state."""
        if self._nominal_ns is None:
            return None
        # Only one tick waits, so that the rate holds when the states have ceased.
        return self._nominal_ns + round(self._period_ns * (1 + GRACE * self._follows_states))

    def advance(self, now_ns: int) -> int:
        """Return 0 between ticks, 1 on a tick, and more on a tick after some were skipped."""
        state_arrived = self.state_arrived
        self.state_arrived = False
        if state_arrived:
            self._note_arrival(now_ns)
        period_ns = self._period_ns
        if (nominal_ns := self._nominal_ns) is None or (due_ns := self.due_ns) is None:
            if state_arrived:
                self._nominal_ns = self.ticked_ns = now_ns
            return int(state_arrived)
        follows = self._follows_states
        on_state = state_arrived and follows and 2 * (now_ns - self.ticked_ns) >= period_ns
        if now_ns < due_ns and not on_state:
            return 0
        steps = max(1, (2 * (now_ns - nominal_ns) + period_ns) // (2 * period_ns))
        self._nominal_ns = now_ns if follows or steps > 1 else nominal_ns + period_ns
        self.ticked_ns = now_ns
        return steps

    def rewind(self, now_ns: int) -> None:
        """The clock has jumped back. Ticks go on from here, with the next state or without."""
        self.state_arrived = False
        self._arrived_ns = None
        if self._nominal_ns is not None:
            self._nominal_ns = now_ns
            self.ticked_ns = now_ns - self._period_ns

    @property
    def _follows_states(self) -> bool:
        """They come at the control rate, and one has come since the last tick."""
        return self._at_rate and self._arrived_ns is not None and self._arrived_ns >= self.ticked_ns

    def _note_arrival(self, now_ns: int) -> None:
        before_ns = self._arrived_ns
        self._arrived_ns = now_ns
        if before_ns is not None and now_ns > before_ns:  # A paused clock repeats itself.
            periods = (now_ns - before_ns) / self._period_ns
            # In lockstep, a longer interval only means that steps went by unheard.
            self._intervals.append(min(periods, 1) if self._lockstep else periods)
            doubt = GRACE / len(self._intervals)  # The first few intervals may be jitter alone.
            self._at_rate = abs(median(self._intervals) - 1) <= RATE_TOLERANCE + doubt


class TickStatistics:
    def __init__(self) -> None:
        self.ticks = 0  # While active.
        self.missed_ticks = 0  # Those on which the action planned for them did not leave.
        self.plans = 0
        self.last_plan_ms = 0.0
        self._plan_ms = np.zeros(PLANS_KEPT)

    def note_ticks(self, count: int, *, missed: bool) -> None:
        self.ticks += count
        self.missed_ticks += count * missed

    def note_plan(self, plan_ms: float) -> None:
        self._plan_ms[self.plans % PLANS_KEPT] = self.last_plan_ms = plan_ms
        self.plans += 1

    def plan_times(self) -> dict[str, float]:
        """The last plan's milliseconds, and percentiles over the last PLANS_KEPT."""
        if not self.plans:
            return {}
        median, worst = np.percentile(self._plan_ms[: self.plans], [50, 99]).tolist()
        return {"plan_ms": self.last_plan_ms, "plan_ms_p50": median, "plan_ms_p99": worst}
