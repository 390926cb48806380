"""Whether the planner may command the robot. docs/safety.md has the diagram."""

from collections.abc import Callable
from enum import Enum

STOPPING_NS = 500_000_000  # For so long the fallback is repeated, in case a message is lost.


class State(Enum):
    INACTIVE = "inactive"  # It plans, and sends nothing.
    ACTIVE = "active"  # It follows its plans.
    FALLBACK = "fallback"  # Under `autostart`: it sends the fallback until a fault clears.
    STOPPING = "stopping"  # No longer active, and repeating the fallback.


class Event(Enum):
    ACTIVATE = "activate"
    DEACTIVATE = "deactivate"  # By the lifecycle, `stop`, or the node's end.
    FAULT = "fault"
    RECOVERABLE_FAULT = "fault under autostart"
    FAULT_CLEARED = "fault cleared"
    OTHER_CONTROLLER = "another controller commands"
    STOPPED = "stopping time is over"


# Any other event leaves the state as it is.
TRANSITIONS = {
    (State.INACTIVE, Event.ACTIVATE): State.ACTIVE,
    (State.ACTIVE, Event.DEACTIVATE): State.STOPPING,
    (State.ACTIVE, Event.FAULT): State.STOPPING,
    (State.ACTIVE, Event.RECOVERABLE_FAULT): State.FALLBACK,
    (State.ACTIVE, Event.OTHER_CONTROLLER): State.INACTIVE,
    (State.FALLBACK, Event.OTHER_CONTROLLER): State.INACTIVE,
    (State.FALLBACK, Event.DEACTIVATE): State.STOPPING,
    (State.FALLBACK, Event.FAULT): State.STOPPING,
    (State.FALLBACK, Event.FAULT_CLEARED): State.ACTIVE,
    (State.STOPPING, Event.ACTIVATE): State.ACTIVE,
    (State.STOPPING, Event.OTHER_CONTROLLER): State.INACTIVE,
    (State.STOPPING, Event.STOPPED): State.INACTIVE,
}


class StateMachine:
    """`steady_ns` goes on while a simulation is paused, or its clock has died."""

    def __init__(self, steady_ns: Callable[[], int]) -> None:
        self.state = State.INACTIVE
        self.fault: str | None = None  # Why it fell back; kept until it follows a plan again.
        self.has_yielded = False  # To another controller, since it was last activated.
        self._steady_ns = steady_ns
        self._entered_ns = 0
        self._deactivated = False  # Somebody did that, so autostart must not undo it.

    @property
    def is_active(self) -> bool:
        """As the lifecycle means it."""
        return self.state in (State.ACTIVE, State.FALLBACK)

    @property
    def arms_watchdog(self) -> bool:
        return self.state is not State.INACTIVE

    @property
    def may_autostart(self) -> bool:
        return self.state is State.INACTIVE and not (self._deactivated or self.has_yielded)

    def handle(self, event: Event, fault: str | None = None) -> None:
        """`fault` is the reason that goes with either kind of fault."""
        before = self.state
        self.state = TRANSITIONS.get((before, event), before)
        if self.state is not before:
            self._entered_ns = self._steady_ns()
        if event in (Event.ACTIVATE, Event.DEACTIVATE):
            self._deactivated = event is Event.DEACTIVATE
        if before in (State.ACTIVE, State.FALLBACK):
            self.has_yielded = event is Event.OTHER_CONTROLLER
            if fault or not self.is_active:
                self.fault = fault
        if self.state is State.ACTIVE:
            self.fault = None
            self.has_yielded = False

    def pass_time(self) -> None:
        if self._steady_ns() - self._entered_ns >= STOPPING_NS:
            self.handle(Event.STOPPED)
