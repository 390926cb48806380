"""Single faults that once got through, on a clock that the test owns."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from control_rig import FALLBACK, INFO, MS, PERIOD_MS, TWO_INPUTS, Rig, configuration
from toys import random_model

from beamplan_ros.control.clocks import ReceiptClock
from beamplan_ros.control.diagnostics import Level, status_of
from beamplan_ros.control.state_machine import State
from beamplan_ros.models.profile import RobotProfile

JOINT = random_model(state_dim=1, relative=[0], width=4).info


def test_a_state_that_waited_in_the_queue_is_as_old_as_its_receipt():
    rig = Rig().started()
    rig.now_ms += 400
    rig.measure(5.0, waited_ms=350)
    rig.wait(PERIOD_MS)
    assert set(rig.values) == {FALLBACK} and "stale" in rig.machine.fault


def test_what_is_taken_just_after_a_stall_is_dated_at_its_beginning():
    now_ms = [1000]
    clock = ReceiptClock(*[lambda: now_ms[0] * MS] * 2, simulated=False)
    assert clock.received_ns(30 * MS) == 970 * MS
    now_ms[0] = 3000
    assert clock.received_ns(0) == 1000 * MS
    now_ms[0] = 3060
    assert clock.received_ns(0) == 3060 * MS


def test_a_reset_does_not_hide_a_hung_search():
    rig = Rig().started()
    rig.run(1.0)
    rig.search_ms, last_good_ms = 10**9, rig.now_ms - PERIOD_MS
    for _ in range(10):
        rig.run(2.0)
        rig.reset()
    assert "expired" in rig.machine.fault
    assert next(ms for ms, it in rig.sent if it == FALLBACK) <= last_good_ms + 200 + PERIOD_MS


def test_an_excursion_between_two_ticks_is_a_fault():
    rig = Rig(state_max=10.0, autostart=False).started()
    for state in [1.0] * 41 + [11.0] * 2 + [1.0] * 10:
        rig.measure(state)
        rig.wait(10)
    assert "'state_0' is 11" in rig.machine.fault and rig.values[-1] == FALLBACK


@pytest.mark.parametrize(
    ("states", "clock", "trips"), [(True, False, True), (False, False, False), (True, True, False)]
)
def test_a_dead_clock_is_a_fault_and_a_pause_is_none(states, clock, trips):
    rig = Rig(simulated=True, autostart=False).started()
    for _ in range(5):
        rig.clock.hear_clock()
        rig.run(1.0)
    for _ in range(40):
        if clock:
            rig.clock.hear_clock()
        if states:
            rig.measure(1.0)
        rig.wait(PERIOD_MS, paused=True)
    assert (FALLBACK in rig.values, rig.machine.is_active) == (trips, not trips)


def test_a_command_that_cannot_be_read_blocks_activation_and_ends_it():
    rig = Rig()
    rig.controller.overhear(None)
    rig.run(0.0)
    assert "another controller" in rig.controller.activation_blocker()
    rig.run(*[0.0] * 20)
    rig.controller.activate()
    rig.controller.overhear(None)
    assert rig.values == [FALLBACK] and not rig.machine.is_active
    rig.run(*[0.0] * 21)
    rig.controller.activate()
    assert status_of(rig.controller).level == Level.OK


@pytest.mark.parametrize(("seconds", "first"), [(2, 3.5), (6, 0.5)])
def test_a_command_overheard_long_ago_lapses(seconds, first):
    rig = Rig(action_rate_limit=10.0, fallback=0.0)
    rig.controller.overhear(np.array([3.0]))
    rig.run(*[9.0] * 20 * seconds)
    rig.controller.activate()
    rig.run(9.0)
    assert rig.values == [first]


@pytest.mark.parametrize("overheard", [None, -0.8])
def test_a_joint_starts_and_is_held_where_it_is(overheard):
    rig = Rig(info=JOINT, action_rate_limit=1.0, fallback="hold")
    if overheard:
        rig.controller.overhear(np.array([overheard]))
    rig.run(*[0.5] * 25)
    rig.controller.activate()
    rig.controller.deactivate()
    assert rig.values == [0.5]


@pytest.mark.parametrize(("fallback", "sent"), [(0.5, {0.5}), ("hold", {2.0}), ("silence", set())])
def test_the_fallback_is_repeated_for_half_a_second(fallback, sent):
    rig = Rig(fallback=fallback).started()
    rig.run(2.0)
    rig.controller.deactivate()
    began_ms = rig.now_ms
    rig.run(*[3.0] * 9)
    assert rig.machine.arms_watchdog
    rig.run(*[3.0] * 9)
    assert set(rig.values[1:]) == sent and len(rig.values[1:]) == 11 * len(sent)
    assert rig.sent[-1][0] < began_ms + 500 and rig.machine.state is State.INACTIVE


def test_the_repeats_end_at_once_when_another_controller_speaks():
    rig = Rig().started()
    rig.controller.deactivate()
    rig.controller.overhear(np.array([3.0]))
    rig.run(*[3.0] * 5)
    assert rig.values == [FALLBACK]


def test_no_signal_from_before_a_reset_enters_the_new_episode():
    info = replace(
        INFO,
        state_names=["a", "b"],
        state_min=[-9.0] * 2,
        state_max=[9.0] * 2,
        profile=RobotProfile.of_bins([-9.0] * 2, [9.0] * 2, 1),
    )
    rig = Rig(info=info, autostart=False, fallback=0.0, **TWO_INPUTS)

    def report(**values):
        for name, value in values.items():
            rig.receive(SimpleNamespace(data=value), "ab".index(name))
        rig.wait(PERIOD_MS)

    report(a=1.0, b=1.0)
    rig.controller.activate()
    rig.reset()
    report(a=2.0)
    report(a=2.0)
    report(a=2.0, b=2.0)
    assert {tuple(it.state) for it in rig.situations} == {(1, 1), (2, 2)}
    assert rig.machine.state is State.ACTIVE and rig.values[-1] == 2.0


def test_a_horizon_of_one_works():
    rig = Rig(horizon=1, autostart=False).started()
    for state in range(1, 40):
        rig.measure(state // 10)
        rig.wait(10)
    assert rig.machine.state is State.ACTIVE and set(rig.values) == {0, 1, 2, 3}


def test_a_budget_shorter_than_the_delay_is_stated_and_holds():
    values = {"delay_steps": 3, "horizon": 5, "state_timeout": 1.0}
    assert "may take 2 ticks" in configuration(**values).warnings[0]
    assert configuration(**values | {"horizon": 6}).warnings == []
    for horizon, search_ms in ((5, 95), (6, 145)):
        rig = Rig(search_ms, **values | {"horizon": horizon})
        rig.run(*[1.0] * 6)
        rig.controller.activate()
        for _ in range(60):
            rig.run(1.0)
            assert rig.machine.state is State.ACTIVE
