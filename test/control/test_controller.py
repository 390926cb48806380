from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from control_rig import FALLBACK, MS, PERIOD_MS, Rig

from beamplan_ros.control.diagnostics import Level, status_of
from beamplan_ros.control.references import goal_of_array
from beamplan_ros.errors import InputError


def gaps(rig):
    return [b - a for (a, _), (b, _) in pairwise(rig.sent)]


def test_a_command_leaves_as_soon_as_its_search_ends():
    rig = Rig(search_ms=12).started()
    rig.run(1.0, 2.0)
    assert rig.sent == [(1062, 1.0), (1112, 2.0)]
    assert (rig.controller.statistics.ticks, rig.controller.statistics.missed_ticks) == (2, 0)


def test_a_late_search_is_covered_within_the_tick_by_the_last_plans_next_action():
    rig = Rig().started()
    rig.run(1.0)
    rig.search_ms = 47
    rig.run(2.0)
    rig.search_ms = 10
    rig.run(3.0)
    assert rig.sent == [(1060, 1.0), (1143, 1.01), (1160, 3.0)]
    assert rig.controller.statistics.missed_ticks == 1


@pytest.mark.parametrize("delay", [1, 2, 3])
def test_with_a_delay_commands_leave_on_the_tick_and_commitments_are_kept(delay):
    rig = Rig(delay_steps=delay).started()
    rig.run(*np.arange(1.0, 10.0))
    assert set(gaps(rig)) == {PERIOD_MS}
    assert rig.sent[-1] == (1450, round(9 - delay + delay / 100, 6))
    for tick in range(1, 10 - delay):
        committed = [action.item() for action in rig.situations[tick].committed]
        assert committed == pytest.approx(rig.values[tick - 1 : tick - 1 + delay])
    assert rig.controller.statistics.missed_ticks == 0


def test_a_reset_under_a_delay_is_neither_a_fault_nor_a_miss():
    rig = Rig(delay_steps=1, autostart=False, fallback=0.0).started()
    rig.run(1.0)
    rig.reset()
    rig.run(8.0, 9.0)
    assert rig.values == [0.01, 0.0, 8.01]
    assert rig.machine.is_active and rig.controller.statistics.missed_ticks == 0


def test_a_plan_from_before_a_reset_is_never_followed():
    rig = Rig(search_ms=20).started()
    rig.measure(5.0)
    rig.wait(5)
    rig.reset()
    rig.wait(45)
    rig.run(7.0)
    assert 5.0 not in rig.values and rig.values[-1] == 7.0


def test_lockstep_holds_the_command_for_its_search_even_with_a_delay():
    rig = Rig(search_ms=10**9, lockstep=True, delay_steps=1, fallback=0.0)
    for state in (1.0, 2.0, 3.0):
        rig.measure(state)
        waiting = len(rig.sent)
        rig.search_ms = 0
        rig.controller.advance()
        if not rig.machine.is_active:
            rig.controller.activate()
            rig.controller.advance()
        assert len(rig.sent) == waiting + 1
        rig.search_ms = 10**9
        rig.now_ms += PERIOD_MS
    assert rig.values == [0.0, 1.01, 2.01]


def test_the_window_holds_the_limited_command_and_the_reward_that_followed():
    rig = Rig(action_max=1.5).started()
    rig.run(1.0)
    rig.reward(0.25)
    rig.reward(0.5)
    rig.run(2.0, 3.0)
    assert rig.history == [(1.0, 1.0, 0.75), (2.0, 1.5, None)]


def test_the_window_keeps_four_transitions():
    rig = Rig().started()
    rig.run(*np.arange(1.0, 9.0))
    assert [state for state, _, _ in rig.history] == [4.0, 5.0, 6.0, 7.0]


@pytest.mark.parametrize("event", ["reset", "gap", "rewind", "episode_end"])
def test_a_break_empties_the_window(event):
    rig = Rig(episode_end="state_0 == 4" if event == "episode_end" else "").started()
    rig.run(1.0, 2.0, 3.0, 4.0)
    if event == "reset":
        rig.reset()
    rig.now_ms += {"gap": 120, "rewind": -500}.get(event, 0)
    rig.run(5.0, 6.0)
    assert rig.history == [(5.0, 5.0, None)]


def test_shadow_mode_plans_from_the_first_command_after_each_tick_and_sends_nothing():
    rig = Rig()
    for state, commands in ((1.0, [0.1, 0.2]), (2.0, []), (3.0, [])):
        rig.measure(state)
        for command in commands:
            rig.controller.overhear(np.array([command]))
        rig.wait(PERIOD_MS)
    assert rig.history == [(1.0, 0.1, None), (2.0, 0.2, None)]
    assert rig.sent == []


def test_activation_waits_for_a_state_a_search_and_silence_from_other_controllers():
    rig = Rig()
    assert "no usable state" in rig.controller.activation_blocker()
    rig.problem = "the search is warming up"
    rig.run(0.0)
    assert "warming up" in rig.controller.activation_blocker()
    rig.problem = None
    rig.controller.overhear(np.array([3.0]))
    rig.run(0.0)
    with pytest.raises(InputError, match="another controller"):
        rig.controller.activate()
    rig.run(*[0.0] * 20)
    assert rig.controller.activation_blocker() is None
    rig.wait(250)
    assert "stale" in rig.controller.activation_blocker()


def test_the_rate_limit_starts_from_the_last_command_seen():
    rig = Rig(action_rate_limit=10.0, fallback="hold")
    rig.run(0.0)
    assert "no command to start from" in rig.controller.activation_blocker()
    rig.controller.overhear(np.array([3.0]))
    rig.run(*[0.0] * 21)
    rig.controller.activate()
    rig.run(0.0, 0.0)
    assert rig.values == [2.5, 2.0]


def test_a_command_that_the_robot_has_timed_out_counts_as_zero():
    rig = Rig(action_rate_limit=10.0, **{"command.timeout": 0.5})
    rig.controller.overhear(np.array([3.0]))
    rig.run(*[9.0] * 21)
    rig.controller.activate()
    rig.run(9.0)
    assert rig.values == [0.5]


@pytest.mark.parametrize("delay", [0, 1])
@pytest.mark.parametrize("failure", ["stale", "hung", "dead", "not finite"])
def test_a_failure_brings_the_fallback_within_the_timeout_plus_one_tick(failure, delay):
    rig = Rig(delay_steps=delay).started()
    rig.run(1.0, 2.0)
    last_good_ms = rig.now_ms - PERIOD_MS
    if failure == "hung":
        rig.search_ms = 10**9
    elif failure == "dead":
        rig.problem = "its process ended"
    elif failure == "not finite":
        rig.spoil = lambda actions: actions * np.nan
    rig.wait(500) if failure == "stale" else rig.run(*[3.0] * 10)
    first_ms = next(ms for ms, value in rig.sent if value == FALLBACK)
    assert first_ms <= last_good_ms + 200 + PERIOD_MS
    assert {value for ms, value in rig.sent if ms >= first_ms} == {FALLBACK}
    assert status_of(rig.controller).level == Level.ERROR


def test_a_plan_with_no_action_left_has_expired():
    rig = Rig(horizon=2).started()
    rig.run(1.0)
    rig.search_ms = 10**9
    rig.run(2.0, 3.0)
    assert rig.values == [1.0, 1.01, FALLBACK]


@pytest.mark.parametrize(("autostart", "last"), [(True, 3.0), (False, FALLBACK)])
def test_only_autostart_resumes_after_a_fault(autostart, last):
    rig = Rig(autostart=autostart, state_max=10.0).started()
    rig.run(1.0, 11.0, 11.0, 3.0)
    assert rig.values[:3] == [1.0, FALLBACK, FALLBACK] and rig.values[-1] == last
    assert rig.machine.is_active == autostart


@pytest.mark.parametrize(
    ("choice", "command", "level"),
    [("warn", 500.0, Level.WARN), ("fallback", FALLBACK, Level.ERROR)],
)
def test_a_state_outside_the_training_range_warns_or_falls_back(choice, command, level):
    rig = Rig(outside_training=choice).started()
    rig.run(2000.0)
    assert rig.values == [command]
    assert status_of(rig.controller).level == level


def test_an_overrun_is_not_followed_by_a_burst():
    rig = Rig(delay_steps=1, state_timeout=2.0).started()
    rig.run(1.0)
    rig.now_ms += 6 * PERIOD_MS
    for _ in range(6):  # The states that queued up meanwhile.
        rig.measure(2.0)
    rig.wait(PERIOD_MS)
    rig.run(3.0, 4.0)
    assert min(gaps(rig)) >= PERIOD_MS
    assert rig.controller.statistics.missed_ticks >= 6


def test_a_clock_as_coarse_as_the_ticks_cannot_starve_the_robot_of_commands():
    rig = Rig().started()
    for state in range(1, 7):
        rig.measure(float(state))
        rig.now_ms += PERIOD_MS
    assert len(rig.sent) >= 3


@pytest.mark.parametrize("state_interval_ms", [49, 50, 51])
@pytest.mark.parametrize("phase_ms", [1, 20, 45])
def test_ticks_settle_just_behind_states_at_about_the_control_rate(state_interval_ms, phase_ms):
    rig = Rig(search_ms=1).started()
    rig.wait(phase_ms)
    measured_ms = {}
    for state in range(1, 120):
        measured_ms[state] = rig.now_ms
        rig.measure(float(state))
        rig.wait(state_interval_ms)
    assert all(ms - measured_ms[value] == 1 for ms, value in rig.sent[-80:])


@pytest.mark.parametrize("state_interval_ms", [1, 7, 35, 42, 60, 100])
def test_states_at_another_rate_leave_the_ticks_on_their_grid(state_interval_ms):
    rig = Rig(delay_steps=1).started()
    for _ in range(4000 // state_interval_ms):
        rig.measure(1.0)
        rig.wait(state_interval_ms)
    assert set(gaps(rig)[-50:]) == {PERIOD_MS}


def test_a_clock_that_jumps_back_with_no_new_state_brings_the_fallback():
    rig = Rig().started()
    rig.run(1.0)
    rig.now_ms = 0
    rig.controller.advance()
    assert rig.controller.wake_ns == PERIOD_MS * MS
    rig.wait(PERIOD_MS)
    assert rig.values == [1.0, FALLBACK]


def test_a_goal_reaches_the_search_and_a_bad_one_changes_nothing():
    rig = Rig().started()
    configuration = rig.controller.configuration
    aiming = replace(configuration, parameters=replace(configuration.parameters, objective="goal"))
    with pytest.raises(InputError, match="needs a goal"):
        rig.controller.retune(aiming)
    rig.controller.task.set_goal([4.0])
    for bad in ([], [1.0, 2.0], [np.inf], [np.nan]):
        with pytest.raises(InputError, match="must have 1 values"):
            goal_of_array(bad, 1)
    rig.controller.retune(aiming)
    rig.run(1.0)
    assert rig.situations[-1].goal == [4.0]


@pytest.mark.parametrize(("topic", "kept"), [("command", True), ("elsewhere", False)])
def test_a_new_configuration_keeps_the_goal_and_the_last_command_on_the_same_topic(topic, kept):
    old = Rig()
    old.controller.task.set_goal([4.0])
    old.controller.overhear(np.array([3.0]))
    rig = Rig(action_rate_limit=10.0, fallback=0.0, **{"command.topic": topic})
    rig.controller.inherit_state(old.controller)
    rig.run(9.0)
    assert rig.situations[-1].goal == [4.0]
    assert (rig.controller.activation_blocker() is not None) == kept
    rig.run(*[9.0] * 20)
    rig.controller.activate()
    rig.run(9.0)
    assert rig.values == [3.5 if kept else 0.5]
