"""Taking control, and giving it up."""

import json
import math
import signal
import subprocess
import sys
from itertools import pairwise

import pytest
from dds_robot import FALLBACK, PERIOD_S
from geometry_msgs.msg import Twist
from lifecycle_msgs.msg import Transition
from rclpy.qos import DurabilityPolicy, QoSProfile
from std_msgs.msg import Empty, Float64MultiArray

from scenarios.stage import TWIST, is_running, scenario


def return_without_ros(folder):
    """From another folder, so that it runs the nodes' installation, and so their back end."""
    search = ["--objective=reward", "--beam-width=4", "--horizon=5", "--device=cpu"]
    command = ["evaluate", "pendulum", "--env=Pendulum-v1", "--episodes=1", *search, "--json"]
    printed = subprocess.check_output(
        [sys.executable, "-m", "beamplan_ros.cli.main", *command], cwd=folder
    )
    return json.loads(printed)["mean_return"]


@scenario(
    simulate=True,
    model="pendulum",
    lockstep=True,
    use_sim_time=True,
    horizon=5,
    action_rate_limit=math.inf,
)
def the_closed_loop_equals_the_library_and_takes_a_parameter_change(robot):
    plans = robot.listen(Float64MultiArray, "beamplan/plan/actions")
    first_return = robot.until(lambda: robot.simulator.get("returns"))[0]
    assert robot.until(lambda: plans)[-1].layout.dim[0].size == 5
    assert robot.change(beam_width=24, horizon=6, objective="likelihood") == ""
    robot.until(lambda: plans[-1].layout.dim[0].size == 6)
    assert FALLBACK not in robot.next_commands(20) + robot.commands
    planner = robot.next_diagnostics()
    assert planner["ticks"] > 0
    assert robot.simulator["steps_without_command"] == planner["missed_ticks"] == 0
    robot.transition("deactivate")
    assert first_return == pytest.approx(return_without_ros(robot.folder))


@scenario(
    simulate=True,
    model="pendulum-gpt",
    objective="likelihood",
    beam_width=256,
    lockstep=True,
    use_sim_time=True,
)
def the_papers_model_swings_the_pendulum_up_at_the_papers_settings(robot):
    plans = robot.listen(Float64MultiArray, "beamplan/plan/states")
    robot.until(lambda: plans and plans[-1].data[0] < 0.9)  # Its cosine: the first start is aslant.
    robot.until(lambda: sum(it.data[0] > 0.98 for it in plans[-20:]) == 20)
    assert plans[-1].layout.dim[0].size == 10
    assert (robot.value_of("beam_width"), robot.value_of("context_size")) == (256, 5)
    assert robot.next_diagnostics()["search_restarts"] == 0


@scenario(autostart=False, action_rate_limit=1.0, action_min=-0.5, action_max=0.75)
def the_lifecycle_is_the_one_switch(robot):
    plans = robot.listen(Float64MultiArray, "beamplan/plan/actions")
    teleop = robot.create_publisher(Float64MultiArray, "command", 1)
    driving = robot.create_timer(PERIOD_S, lambda: teleop.publish(Float64MultiArray(data=[0.7])))
    robot.until(lambda: plans and robot.planner.get("window_transitions") == 4)
    assert not robot.transition("activate")
    robot.await_log("another controller is commanding")
    driving.cancel()
    robot.await_silence()
    assert set(robot.commands) == {0.7}, "shadow mode must command nothing"

    start = len(robot.commands)
    robot.activate()
    robot.await_plans(10)
    ours = [0.7, *robot.commands[start:]]
    assert all(abs(b - a) <= 1.0 * PERIOD_S + 1e-9 and -0.5 <= b <= 0.75 for a, b in pairwise(ours))
    assert all(-0.5 <= action <= 0.75 for plan in plans for action in plan.data)

    ways_out = {
        "inactive": lambda: robot.transition("deactivate"),
        "finalized": lambda: robot.transition("shutdown"),
    }
    for number in (Transition.TRANSITION_ACTIVATE, Transition.TRANSITION_CLEANUP, 99):
        assert not robot.transition(number) and robot.lifecycle() == "active"
    for state, leave in [
        ("inactive", lambda: robot.stop_publisher.publish(Empty())),
        *ways_out.items(),
    ]:
        leave()
        robot.await_silence()
        assert robot.commands[-3:] == [FALLBACK] * 3, "one message may be lost"
        assert robot.lifecycle() == state
        if state == "inactive":
            robot.activate()
            robot.await_plans()


@scenario(autostart=False, flags=("slow.held",))
def an_activation_waits_for_the_warm_up_unless_a_stop_comes_meanwhile(robot):
    assert robot.transition(Transition.TRANSITION_CONFIGURE), "a manager begins with that"
    waiting = "Activation waits"
    stopper = robot.create_timer(
        PERIOD_S, lambda: robot.logged(waiting) and robot.stop_publisher.publish(Empty())
    )
    assert not robot.transition("activate") and robot.lifecycle() == "inactive"
    stopper.cancel()
    robot.spin(0.3)
    assert robot.logged(waiting) == 1 and not robot.commands

    def thaw():
        if robot.logged(waiting) == 2:
            (robot.folder / "slow.held").unlink(missing_ok=True)

    robot.create_timer(PERIOD_S, thaw)
    assert robot.transition("activate")
    robot.await_plans()


def ending_by(name, end, planner_exit=0):
    def script(robot):
        robot.await_plans()
        robot.await_log("Armed.")
        search_pid = robot.until(lambda: robot.planner.get("search_pid"))
        end(robot)
        robot.await_log("Disarmed.")
        robot.await_silence()
        assert robot.commands[-3:] == [FALLBACK] * 3, "one message may be lost"
        robot.until(lambda: not is_running(search_pid))

    script.__name__ = f"the_fallback_is_the_last_word_on_{name}"
    scenario(planner_exit=planner_exit)(script)


ending_by("ctrl_c", lambda robot: robot.signal("planner", signal.SIGINT))
ending_by("ctrl_backslash", lambda robot: robot.signal("planner", signal.SIGQUIT))
ending_by("sigterm", lambda robot: robot.signal("planner", signal.SIGTERM))
ending_by("an_error", lambda robot: (robot.folder / "bug").touch(), planner_exit=1)


@scenario(autostart=False, **TWIST)
def a_controller_that_cannot_be_read_is_a_competitor_only_while_it_speaks(robot):
    with robot.foreign_publisher(Twist, "cmd_vel") as other:
        robot.await_log("as geometry_msgs/msg/Twist, but")
        robot.until(other.get_subscription_count)
        robot.activate()
        robot.await_plans()
        driving = robot.create_timer(PERIOD_S, lambda: other.publish(Twist()))
        assert robot.await_diagnostics("yielded to another controller")["level"] == 1
        assert not robot.transition("activate")
        robot.await_log("Cannot activate: another controller")
        driving.cancel()
        robot.activate()


@scenario()
def a_qos_mismatch_is_logged_with_its_remedy(robot):
    latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    robot.create_subscription(Float64MultiArray, "command", lambda _: None, latched)
    robot.await_log("on /command does not match the planner's")
    assert robot.logged("Make its subscription volatile")
    assert robot.logged("does not match") == robot.logged("of beamplan_remote on /command does")
