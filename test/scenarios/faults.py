"""Whatever fails, the fallback leaves."""

import math
import signal
import time
from itertools import pairwise

from action_msgs.msg import GoalStatus, GoalStatusArray
from dds_robot import FALLBACK, PERIOD_S
from geometry_msgs.msg import TwistStamped
from rclpy.qos import DurabilityPolicy, QoSProfile
from std_msgs.msg import Empty, Float64MultiArray
from trajectory_msgs.msg import JointTrajectory

from scenarios.stage import TRAJECTORY, TWIST, is_running, scenario


@scenario()
def bad_states_are_named_once_and_autostart_resumes_but_not_after_stop(robot):
    robot.await_plans()
    for bad, cause in (([0.1, math.nan, 0.3], "is NaN"), ([0.1, 0.2], "has 2 values")):
        robot.state = bad
        robot.await_fallback()
        assert robot.await_diagnostics("stale")["level"] == 2
        assert set(robot.next_commands(3)) == {FALLBACK}
        assert robot.logged(cause) == 1
    robot.state = [0.0, 0.0, 0.0]
    robot.await_plans()
    robot.stop_publisher.publish(Empty())
    robot.await_silence()
    assert robot.commands[-1] == FALLBACK and robot.lifecycle() == "inactive"
    assert robot.logged("Planning goes on without rewards") == 0, "compact reads none"


@scenario(autostart=False, state_max=[9.0, 9.0, 5.0])
def without_autostart_a_fault_deactivates(robot):
    robot.state = [1.5, 0.0, 1.5]
    warning = robot.await_diagnostics("(shadow mode), outside the training range")
    assert (warning["level"], warning["values_outside_training"]) == (1, 2)
    for state, change, cause in (
        ([0.0, 0.0, 6.0], {}, "out of bounds"),
        ([3.0, 0.0, 0.0], {}, "left the training range"),
        ([1.5, 0.0, 0.0], {"outside_training": "fallback"}, "left the training range"),
        (None, {}, "stale"),
    ):
        robot.activate()
        robot.await_plans()
        assert not change or robot.change(**change) == ""
        robot.state = state
        assert robot.await_diagnostics(cause)["level"] == 2
        robot.state = [0.0, 0.0, 0.0]
        robot.await_silence()
        assert robot.commands[-1] == FALLBACK and robot.lifecycle() == "inactive"


@scenario()
def a_dead_hung_or_failing_search_brings_the_fallback_and_restarts(robot):
    failures = (
        lambda: robot.signal("search", signal.SIGKILL),
        lambda: robot.signal("search", signal.SIGSTOP),
        (robot.folder / "gpu").touch,
    )
    robot.await_plans()
    (robot.folder / "model.safetensors").write_text("It must not be read again.")
    for count, fail in enumerate(failures, 1):
        fail()
        robot.await_fallback()
        robot.until(lambda count=count: robot.planner.get("search_restarts") == count)
        robot.await_plans()
    assert robot.logged("CUDA error") == 1


@scenario(use_sim_time=True, state_timeout=0.5, heartbeat_timeout=1.5, planner_exit=-signal.SIGKILL)
def simulated_time_may_race_pause_and_jump_back(robot):
    def run_until_planning():
        start = len(robot.commands)
        robot.until(lambda: robot.run_clock(1) or set(robot.commands[start:][-3:]) - {FALLBACK})

    run_until_planning()
    robot.await_silence()
    start = len(robot.commands)
    robot.run_clock(10, clock_steps=50)
    robot.await_silence(seconds=2.0)  # A pause that outlasts both time-outs.
    assert 1 <= len(robot.commands) - start <= 11
    assert robot.commands[-1] != FALLBACK and not robot.stops

    robot.clock_ns, robot.state, state = 0, None, robot.state
    robot.until(lambda: robot.run_clock(1) or robot.commands[-1] == FALLBACK)
    robot.state = state
    run_until_planning()

    robot.await_silence()
    robot.state = None
    robot.run_clock(round(0.5 / PERIOD_S) + 1)  # state_timeout plus one tick, and no more.
    robot.until(lambda: robot.commands[-1] == FALLBACK)

    robot.await_silence()
    robot.signal("planner", signal.SIGKILL)
    assert robot.next_commands(3) == [FALLBACK] * 3, "the watchdog's clock is steady"


@scenario(heartbeat_timeout=1.5, planner_exit=-signal.SIGKILL, fallback="hold", **TWIST)
def the_watchdog_holds_the_last_command_of_a_killed_planner(robot):
    robot.await_plans()
    robot.await_log("Armed.")
    search_pid = robot.until(lambda: robot.planner.get("search_pid"))
    robot.signal("search", signal.SIGSTOP)  # Even a hung one must end with its node.
    robot.signal("planner", signal.SIGKILL)
    robot.until(lambda: robot.stops)
    robot.next_commands(3)
    pauses = [b - a for a, b in pairwise(robot.command_times)]
    first_repeat = pauses.index(max(pauses)) + 1
    # The kill may fall between a command and the heartbeat that tells of it.
    assert set(robot.commands[first_repeat:]) <= set(
        robot.commands[first_repeat - 2 : first_repeat]
    )
    assert robot.twists[-1].header.stamp != robot.twists[-2].header.stamp
    robot.until(lambda: not is_running(search_pid))


@scenario(heartbeat_timeout=1.5)
def a_frozen_planner_is_stopped_and_stays_stopped_when_it_thaws(robot):
    robot.await_plans()
    robot.await_log("Armed.")
    robot.signal("watchdog", signal.SIGTSTP)  # Ctrl-Z reaches every process of a launch.
    robot.signal("planner", signal.SIGSTOP)
    try:
        robot.await_fallback()
        robot.until(lambda: robot.stops)
        start = len(robot.commands)
    finally:
        robot.signal("planner", signal.SIGCONT)
    robot.await_log("Disarmed.")
    robot.await_silence()
    assert set(robot.commands[start:]) == {FALLBACK} and robot.lifecycle() == "inactive"
    robot.activate()
    robot.await_plans()


@scenario(delay_steps=1, state_timeout=5.0, heartbeat_timeout=2.0, planner_exit=-signal.SIGKILL)
def an_overrun_brings_no_burst_and_a_kill_while_inactive_no_alarm(robot):
    robot.await_plans()
    robot.signal("planner", signal.SIGSTOP)
    robot.spin(12 * PERIOD_S)
    start, began_s = len(robot.commands), robot.command_times[-1] + 12 * PERIOD_S
    robot.signal("planner", signal.SIGCONT)
    robot.next_commands(12)
    assert robot.command_times[start + 11] - began_s > 5 * PERIOD_S
    robot.until(lambda: robot.planner.get("missed_ticks", 0) >= 10)

    robot.transition("deactivate")
    robot.await_log("Disarmed.")
    robot.await_silence()
    count = len(robot.commands)
    robot.signal("planner", signal.SIGKILL)
    robot.spin(2.5)
    assert len(robot.commands) == count and not robot.stops


@scenario(autostart=False, state_timeout=1.0)
def states_that_waited_through_a_stall_are_stale(robot):
    robot.activate()
    robot.await_plans()
    robot.signal("planner", signal.SIGSTOP)
    robot.state = [0.5, 0.5, 0.5]
    robot.spin(0.3)
    robot.state = None
    robot.spin(1.2)
    start = len(robot.commands)
    robot.signal("planner", signal.SIGCONT)
    robot.await_diagnostics("stale")
    robot.await_silence()
    assert set(robot.commands[start:]) == {FALLBACK}


@scenario(autostart=False, state_max=5.0, state_timeout=1.0)
def neither_a_short_excursion_nor_a_hang_behind_resets_is_missed(robot):
    resets = robot.publisher(Empty, "reset")
    robot.activate()
    robot.await_plans()
    for value in (0.0, 6.0, 0.0):
        robot.state_publisher.publish(Float64MultiArray(data=[value] * 3))
        time.sleep(0.002)
    robot.await_diagnostics("out of bounds")
    robot.activate()
    robot.await_plans()
    robot.signal("search", signal.SIGSTOP)
    robot.create_timer(4 * PERIOD_S, lambda: resets.publish(Empty()))
    robot.await_diagnostics("Deactivated by a fault: the plan has expired")


@scenario(use_sim_time=True, state_timeout=0.5)
def a_clock_that_dies_while_states_come_brings_the_fallback(robot):
    robot.until(lambda: robot.run_clock(1) or set(robot.commands[-3:]) - {FALLBACK})
    robot.create_timer(PERIOD_S, robot.report)
    robot.await_fallback()
    robot.await_diagnostics("/clock has ceased")


@scenario(use_sim_time=True, lockstep=True)
def in_lockstep_a_repeated_state_is_not_taken_for_the_next(robot):
    def repeat_until_commands(count):
        def repeat():
            robot.report_clock()
            robot.report()
            robot.spin(PERIOD_S)

        robot.until(lambda: repeat() or len(robot.commands) >= count)

    robot.clock_ns = 0
    repeat_until_commands(1)
    robot.run_clock(1)
    repeat_until_commands(2)
    robot.signal("planner", signal.SIGSTOP)  # So that both wait, and /clock is taken first.
    robot.report()
    robot.state = None
    robot.run_clock(1)
    robot.signal("planner", signal.SIGCONT)
    robot.spin(1.0)
    assert len(robot.commands) == 2
    robot.state = [0.3, 0.2, 0.1]
    repeat_until_commands(3)
    assert FALLBACK not in robot.commands


@scenario(heartbeat_timeout=1.0)
def a_watchdog_that_stalled_does_not_trip_on_waking(robot):
    robot.await_plans()
    robot.await_log("Armed.")
    start = len(robot.commands)
    robot.signal("watchdog", signal.SIGSTOP)
    robot.spin(1.5)
    robot.signal("watchdog", signal.SIGCONT)
    robot.spin(1.0)
    assert not robot.stops and FALLBACK not in robot.commands[start:]


@scenario(heartbeat_timeout=1.0, planner_exit=-signal.SIGKILL, fallback="hold", **TRAJECTORY)
def every_trajectory_starts_on_receipt_and_ends_at_rest(robot):
    sent = robot.listen(JointTrajectory, "joint_trajectory")
    robot.await_log("Armed.")
    robot.until(lambda: len(sent) > 3)
    robot.signal("planner", signal.SIGKILL)
    robot.until(lambda: len(robot.stops) > 2)
    for message in sent:
        [point] = message.points
        assert (message.header.stamp.sec, message.header.stamp.nanosec) == (0, 0)
        assert (message.joint_names, len(point.positions), len(point.velocities)) == (["hip"], 1, 0)
        assert point.time_from_start.nanosec > 0


@scenario(**TWIST)
def it_yields_to_a_person_on_the_command_topic(robot):
    robot.await_plans()
    robot.publisher(TwistStamped, "cmd_vel").publish(TwistStamped())
    robot.await_diagnostics("yielded to another controller")
    robot.await_silence(1.5)
    assert robot.commands[-1] == FALLBACK and robot.lifecycle() == "inactive"


@scenario(**TRAJECTORY, fallback="hold")
def it_yields_to_a_goal_on_the_trajectory_controllers_action(robot):
    sent = robot.listen(JointTrajectory, "joint_trajectory")
    latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    statuses = robot.publisher(GoalStatusArray, "follow_joint_trajectory/_action/status", latched)

    def report(status):
        statuses.publish(GoalStatusArray(status_list=[GoalStatus(status=status)]))

    report(GoalStatus.STATUS_SUCCEEDED)
    robot.until(lambda: len(sent) > 20)
    report(GoalStatus.STATUS_EXECUTING)
    robot.await_diagnostics("yielded to another controller")
    robot.spin(0.3)
    count = len(sent)
    robot.spin(1.2)
    assert not robot.transition("activate") and len(sent) == count
    report(GoalStatus.STATUS_SUCCEEDED)
    robot.activate()
