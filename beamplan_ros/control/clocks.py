"""When a message really came, and whether simulated time is still alive."""

from collections import deque
from collections.abc import Callable, Hashable
from statistics import median

STALL_NS = 200_000_000  # The node wakes several times in so long, unless it has stalled.
_BACKLOG_NS = 50_000_000  # After a stall, the middleware delivers what waited within so long.
_SLOW_CLOCK = 3  # A slow simulation is given so many of its /clock's usual intervals.


class ReceiptClock:
    """Dates messages by the node's clock, as of when the middleware received them.

    If the whole process was stopped, the middleware's own stamps are late as well. What is taken
    just after a stall is therefore dated at the stall's beginning.
    """

    def __init__(
        self, now_ns: Callable[[], int], steady_ns: Callable[[], int], *, simulated: bool
    ) -> None:
        self._now_ns = now_ns
        self._steady_ns = steady_ns
        self._simulated = simulated
        self._awake_steady_ns = steady_ns()
        self._awake_ns = now_ns()
        self._stall: tuple[int, int] | None = None  # When it ended, and by `now_ns` when it began.

    def note_awake(self) -> None:
        steady_ns = self._steady_ns()
        if steady_ns - self._awake_steady_ns > STALL_NS:
            self._stall = steady_ns, self._awake_ns
        self._awake_steady_ns = steady_ns
        self._awake_ns = self._now_ns()

    def received_ns(self, waited_ns: int) -> int:
        """`waited_ns` is by the wall clock, which may have been stepped meanwhile."""
        self.note_awake()
        now_ns = self._awake_ns
        if self._stall and self._awake_steady_ns - self._stall[0] < _BACKLOG_NS:
            return min(self._stall[1], now_ns)
        return now_ns if self._simulated else now_ns - min(max(waited_ns, 0), STALL_NS)


class ClockMonitor:
    """Tells a dead /clock from a paused simulation, by whether states keep coming without it."""

    def __init__(self, steady_ns: Callable[[], int]) -> None:
        self._steady_ns = steady_ns
        self._clock_ns: int | None = None  # When /clock last came.
        self._intervals: deque[int] = deque([0], maxlen=5)
        self._states: tuple[int, int] | None = None  # The first and last of an unbroken run since.

    def hear_clock(self) -> None:
        now_ns = self._steady_ns()
        if self._clock_ns is not None:
            self._intervals.append(now_ns - self._clock_ns)
        self._clock_ns = now_ns
        self._states = None

    def hear_state(self, timeout_ns: int) -> None:
        now_ns = self._steady_ns()
        unbroken = self._states and now_ns - self._states[1] <= timeout_ns
        goes_on = unbroken or self.is_dead(timeout_ns)
        self._states = self._states[0] if self._states and goes_on else now_ns, now_ns

    def is_dead(self, timeout_ns: int) -> bool:
        first_ns, last_ns = self._states or (0, 0)
        return last_ns - first_ns > max(timeout_ns, _SLOW_CLOCK * median(self._intervals))


class RepeatFilter:
    """A simulator in lockstep repeats its state while it waits for a command.

    DDS keeps no order between topics, so such a repeat may be taken after the next step's /clock,
    where it would pass for that step's state. Times of sending are 0 where they are not known.
    """

    def __init__(self) -> None:
        self._clock_ns = 0
        self._clock_sent_ns = 0  # When /clock first gave that time.
        self._last_messages: dict[Hashable, object] = {}

    def hear_clock(self, clock_ns: int, sent_ns: int) -> None:
        if clock_ns != self._clock_ns:
            self._clock_ns = clock_ns
            self._clock_sent_ns = sent_ns

    def is_overtaken(self, source: Hashable, message: object, sent_ns: int, now_ns: int) -> bool:
        """Whether it repeats the last message of `source`, and may be from before `now_ns`."""
        last = self._last_messages.get(source)
        self._last_messages[source] = message
        # The node's clock has a subscription of its own, which may be ahead of `hear_clock`.
        is_earlier = now_ns != self._clock_ns or 0 < sent_ns < self._clock_sent_ns
        return is_earlier and message == last
