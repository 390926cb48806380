"""Whatever the order of events, what leaves the controller is safe."""

import math
from contextlib import suppress

import numpy as np
from control_rig import FALLBACK, PERIOD_MS, Rig
from hypothesis import given, settings
from hypothesis import strategies as st

from beamplan_ros.errors import InputError

LOW, HIGH, STEP = -1.0, 2.0, 0.25
TIMEOUT_MS = 200

numbers = st.floats(-4, 4) | st.sampled_from([math.nan, math.inf, -math.inf, 1e300])
events = st.one_of(
    st.tuples(st.just("run"), st.lists(st.floats(-4, 4), min_size=1, max_size=4)),
    st.tuples(st.just("measure"), st.lists(numbers, max_size=2)),
    st.tuples(st.just("wait"), st.integers(1, 300)),
    st.tuples(st.just("jump"), st.integers(-2000, 2000)),
    st.tuples(st.just("reward"), numbers),
    st.tuples(st.just("overhear"), st.floats(-4, 4)),
    st.tuples(st.just("search_ms"), st.sampled_from([0, 10, 45, 80, 400])),
    st.tuples(st.just("spoil"), st.sampled_from([1.0, 1e9, -1e9, math.nan, math.inf])),
    st.tuples(st.just("problem"), st.sampled_from([None, "dead"])),
    st.tuples(st.sampled_from(["activate", "deactivate", "reset"]), st.none()),
)


class CheckedRig(Rig):
    """Checks each command as it leaves."""

    def __init__(self, **values):
        self.may_command, self.previous, self.ticks_commanded = False, None, []
        self.measured_ms = -math.inf
        limits = {
            "action_min": LOW,
            "action_max": HIGH,
            "action_rate_limit": STEP * 1000 / PERIOD_MS,
        }
        super().__init__(**limits, **values)
        self.fallback = values["fallback"]
        self.controller.overhear(np.array([0.0]))
        self.previous = 0.0
        self.now_ms += 1000

    def measure(self, *values):
        if len(values) == 1 and math.isfinite(values[0]):
            self.measured_ms = self.now_ms
        super().measure(*values)

    def command(self, action):
        value, controller = action.item(), self.controller
        assert math.isfinite(value)
        assert self.may_command, "a command left while inactive"
        self.may_command = controller.active  # Leaving the active state allows one last word.
        if controller.fault or not controller.active:
            assert value == {"hold": self.previous, FALLBACK: FALLBACK}[self.fallback]
        else:
            assert LOW <= value <= HIGH
            nearest_allowed = min(max(self.previous, LOW), HIGH)
            assert abs(value - nearest_allowed) <= STEP + 1e-9
            assert self.now_ms - self.measured_ms <= TIMEOUT_MS + PERIOD_MS
        if controller.active:
            assert controller.tick not in self.ticks_commanded, "two commands in one tick"
            self.ticks_commanded.append(controller.tick)
        self.previous = value
        super().command(action)

    def apply(self, event, value):
        controller = self.controller
        if event in ("run", "measure"):
            getattr(self, event)(*value)
        elif event in ("wait", "reward"):
            getattr(self, event)(value)
        elif event == "jump":
            self.now_ms += value
        elif event == "overhear":
            if not controller.active:
                controller.overhear(np.array([value]))
                self.previous = value
        elif event == "spoil":
            self.spoil = lambda actions: (actions + 1e-3) * value
        elif event in ("search_ms", "problem"):
            setattr(self, event, value)
        else:
            getattr(controller, event)()
        self.may_command = controller.active


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.lists(events, min_size=5, max_size=40),
    st.integers(0, 2),
    st.booleans(),
    st.sampled_from([FALLBACK, "hold", "silence"]),
)
def test_no_command_is_unsafe(script, delay_steps, autostart, fallback):
    rig = CheckedRig(delay_steps=delay_steps, autostart=autostart, fallback=fallback)
    for event in [("run", [0.0]), ("activate", None), ("run", [1.0] * 3)]:
        rig.apply(*event)
    assert rig.sent
    for event in script:
        with suppress(InputError), np.errstate(all="ignore"):
            rig.apply(*event)
        rig.controller.advance()
    for situation in rig.situations:
        assert np.isfinite([*situation.state, *np.ravel(situation.committed)]).all()
        assert len(situation.committed) == delay_steps and len(situation.history) <= 4
