"""Whatever the order of events, each guarantee of docs/safety.md holds after every one."""

import math
from contextlib import suppress

import numpy as np
from base_rig import BaseRig, transform
from builtin_interfaces.msg import Time
from control_rig import FALLBACK, MS, PERIOD_MS, Rig
from hypothesis import given, settings
from hypothesis import strategies as st

from beamplan_ros.control.state_machine import STOPPING_NS, Event, State, StateMachine
from beamplan_ros.errors import InputError

LOW, HIGH, STEP, STATE_MAX = -1.0, 2.0, 0.25, 3.5
TIMEOUT_MS = 200

numbers = st.floats(-4, 4) | st.sampled_from([math.nan, math.inf, -math.inf, 1e300])
events = st.one_of(
    st.tuples(st.just("run"), st.lists(st.floats(-4, 4), min_size=1, max_size=4)),
    st.tuples(st.just("run"), st.just([1.0] * 22)),
    st.tuples(st.just("measure"), st.lists(numbers, max_size=2)),
    st.tuples(st.sampled_from(["wait", "pause"]), st.integers(1, 300)),
    st.tuples(st.just("jump"), st.integers(-2000, 2000)),
    st.tuples(st.just("reward"), numbers),
    st.tuples(st.just("overhear"), st.floats(-4, 4)),
    st.tuples(st.just("search_ms"), st.sampled_from([0, 10, 45, 80, 400])),
    st.tuples(st.just("spoil"), st.sampled_from([1.0, 1e9, -1e9, math.nan, math.inf])),
    st.tuples(st.just("problem"), st.sampled_from([None, "dead"])),
    st.tuples(st.sampled_from(["activate", "activate", "deactivate", "reset"]), st.none()),
)


class CheckedRig(Rig):
    """Keeps its own account of who may command, and checks each command as it leaves."""

    def __init__(self, **values):
        self.active = False
        self.stopping_since_ms = None
        self.previous = 0.0
        self.ticks_commanded = []
        self.measured_ms = self.competed_ms = -math.inf
        limits = {"action_min": LOW, "action_max": HIGH, "state_max": STATE_MAX}
        super().__init__(action_rate_limit=STEP * 1000 / PERIOD_MS, **limits, **values)
        self.fallback = values["fallback"]
        self.autostart = values["autostart"]
        self.controller.overhear(np.array([0.0]))
        self.now_ms += 1000

    def measure(self, *values):
        if len(values) == 1 and math.isfinite(values[0]):
            self.measured_ms = self.now_ms
        super().measure(*values)

    def command(self, action):
        value, state = action.item(), self.machine.state
        assert math.isfinite(value)
        if self.active and not self.machine.is_active:
            self.active = False
            self.stopping_since_ms = self.steady_ms
        if not self.active:
            assert self.stopping_since_ms is not None, "a command left while inactive"
            assert self.steady_ms - self.stopping_since_ms < STOPPING_NS / MS
        if state is State.ACTIVE:
            assert LOW <= value <= HIGH
            assert abs(value - min(max(self.previous, LOW), HIGH)) <= STEP + 1e-9
            assert self.now_ms - self.measured_ms <= TIMEOUT_MS + PERIOD_MS
            assert self.controller.observations.sample.state <= STATE_MAX
        else:
            assert value == {"hold": self.previous, FALLBACK: FALLBACK}[self.fallback]
        if self.machine.is_active:
            assert self.controller.tick not in self.ticks_commanded, "two commands in one tick"
            self.ticks_commanded.append(self.controller.tick)
        self.previous = value
        super().command(action)

    def apply(self, event, value):
        was_active, count = self.machine.is_active, len(self.sent)
        with suppress(InputError), np.errstate(all="ignore"):
            self._apply(event, value)
        self.controller.advance()
        machine = self.machine
        assert machine.is_active <= self.active, "it became active by itself"
        if was_active and not machine.is_active:
            silent = ("silence", "hold") if event == "overhear" else ("silence",)
            assert len(self.sent) > count or self.fallback in silent, "it left with no fallback"
            assert event in ("deactivate", "overhear") or not self.autostart
            self.active = False
        if event == "deactivate":
            assert not machine.is_active and not machine.may_autostart
        assert machine.state is not State.FALLBACK or (self.autostart and machine.fault)
        if event == "wait" and value > TIMEOUT_MS + 1.5 * PERIOD_MS:
            assert machine.state is not State.ACTIVE, "it follows plans with no state"

    def _apply(self, event, value):
        controller = self.controller
        if event in ("run", "measure"):
            getattr(self, event)(*value)
        elif event in ("wait", "reward"):
            getattr(self, event)(value)
        elif event == "pause":
            self.wait(value, paused=True)
        elif event == "jump":
            self.now_ms += value
            self.competed_ms += min(value, 0)
        elif event == "overhear":
            controller.overhear(np.array([value]))
            assert not self.machine.is_active, "it did not yield"
            self.competed_ms = self.now_ms
            self.stopping_since_ms = None
            self.previous = value
        elif event == "spoil":
            self.spoil = lambda actions: (actions + 1e-3) * value
        elif event in ("search_ms", "problem"):
            setattr(self, event, value)
        elif event == "reset":
            self.reset()
        elif event == "deactivate":
            controller.deactivate()
        elif not self.active:
            lapsed = self.now_ms - controller.commands._commanded_ns / MS > 5000
            controller.activate()
            assert self.now_ms - self.competed_ms >= 1000, "it took over from another controller"
            self.active = True
            if lapsed and self.fallback == FALLBACK:
                self.previous = FALLBACK


@settings(max_examples=400, derandomize=True, deadline=None)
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
        rig.apply(*event)
    for situation in rig.situations:
        assert np.isfinite([*situation.state, *np.ravel(situation.committed)]).all()
        assert len(situation.committed) == delay_steps and len(situation.history) <= 4


class FaultyBase(BaseRig):
    """Each of its sources works, or has one fault: it is silent, repeats itself, or is nonsense."""

    def __init__(self, autostart, has_stamps):
        posts = [(0.5, 0.0, 0.1), (1.0, 0.4, 0.1), (1.0, -0.4, 0.1)]
        super().__init__(posts, beam_width=16, autostart=autostart, scan_mount="auto")
        self.faults = {}
        self.last = {}
        self.has_stamps = has_stamps
        self.working_ns = dict.fromkeys(("scan", "odometry", "tf"), self.now_ns)
        self.publish(transform("base_link", "laser"), static=True)
        self.laser = lambda: self.spoilt("scan", self.scan())
        self.odometry = lambda: [self.spoilt("odometry", self.messages()[0]), self.messages()[1]]

    def each_tick(self):
        pose = transform("odom", "base_link", *self.base.pose, stamp_ns=self.now_ns)
        self.publish(*filter(None, [self.spoilt("tf", pose)]))

    def spoilt(self, source, message):
        fault = self.faults.get(source)
        if fault is None:
            self.working_ns[source] = self.now_ns
            self.last[source] = message
            if source == "tf" and not self.has_stamps:
                message.header.stamp = Time()
            return message
        if fault == "nonsense" and source == "scan":
            message.ranges = [0.0] * 360
            return message
        if fault == "nonsense" and source == "tf":
            message.transform.translation.x = math.nan
            return message
        return self.last[source] if fault == "repeats" and self.has_stamps else None

    def command(self, action):
        if action.any():
            # A scan may be placed by a transform of two ticks before it.
            for source, timeout_s in (("odometry", 0.5), ("scan", 1.0), ("tf", 2.0)):
                assert self.now_ns - self.working_ns[source] <= timeout_s * 1e9, f"no {source}"
        super().command(action)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["scan", "odometry", "tf"]),
            st.sampled_from([None, None, "silent", "repeats", "nonsense"]),
            st.integers(1, 25),
        ),
        min_size=2,
        max_size=6,
    ),
    st.booleans(),
    st.booleans(),
)
def test_no_failing_sensor_or_transform_is_driven_by(script, autostart, has_stamps):
    rig = FaultyBase(autostart, has_stamps).started(1.6, 0).run(0.5)
    assert rig.sent[-1].any()
    for source, fault, ticks in script:
        rig.faults[source] = fault
        rig.run(ticks / 10)
    rig.faults.clear()
    assert rig.run(1).gap > 0.03
    assert rig.machine.is_active or not autostart
    assert rig.controller.problem() is None


@given(st.lists(st.sampled_from(Event), max_size=30))
def test_the_machine_starts_only_when_activated_and_rests_only_after_stopping(script):
    machine = StateMachine(lambda: 0)
    for event in script:
        was_active = machine.is_active
        machine.handle(event, "why" if event in (Event.FAULT, Event.RECOVERABLE_FAULT) else None)
        if machine.is_active and not was_active:
            assert event is Event.ACTIVATE
        if was_active and not machine.is_active and event is not Event.OTHER_CONTROLLER:
            assert machine.state is State.STOPPING and machine.arms_watchdog
        if event in (Event.DEACTIVATE, Event.FAULT):
            assert not machine.is_active
        if event is Event.OTHER_CONTROLLER:
            assert not machine.arms_watchdog and not (was_active and machine.may_autostart)
        assert (machine.state is State.ACTIVE) <= (machine.fault is None)
