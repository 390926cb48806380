"""What the nodes must do over real DDS. Each runs as plain processes and under launch_testing."""

import json
import math
import os
import signal
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium
import pytest
from dds_robot import FALLBACK, PERIOD_S, Robot
from nav_msgs.msg import Path as PathMessage
from std_msgs.msg import Empty, Float64, Float64MultiArray, String
from toys import random_model

from beamplan_ros import Planner, SearchSettings
from beamplan_ros.models.checkpoint import save_model
from beamplan_ros.ros.local_launch import private_domain
from beamplan_ros.ros.node_utils import best_effort

# Time-outs are long, so that a loaded machine causes no faults of its own.
COMMON = {
    "beam_width": 4,
    "horizon": 10,
    "device": "cpu",
    "fallback": FALLBACK,
    "state_timeout": 1.5,
    "heartbeat_timeout": 60.0,
    "objective": "reward",
}
TWIST = {
    "command.topic": "cmd_vel",
    "command.type": "geometry_msgs/msg/TwistStamped",
    "command.signals.forward": "linear.x",
    "action": ["forward"],
}


@dataclass(frozen=True)
class Scenario:
    script: Callable[[Robot], None]
    values: dict
    simulate: bool
    planner_exit: int

    def __repr__(self):
        return self.script.__name__

    @contextmanager
    def stage(self):
        """Yield the nodes' parameters, and the robot for the script."""
        with TemporaryDirectory() as name, private_domain():
            folder = Path(name)
            save_model(random_model(width=16), folder / "model.safetensors")
            faults = [
                str(Path(__file__).parent / "faults"),
                *filter(None, [os.getenv("PYTHONPATH")]),
            ]
            os.environ.update(
                ROS_PYTHON_CHECK_FIELDS="1", BEAMPLAN_TEST_FAULTS=name, PYTHONPATH=":".join(faults)
            )
            values = {**COMMON, "model": str(folder / "model.safetensors"), **self.values}
            with Robot(values, folder, simulated=self.simulate) as robot:
                yield values, robot


SCENARIOS = []


def scenario(*, simulate=False, planner_exit=0, **values):
    return lambda script: SCENARIOS.append(Scenario(script, values, simulate, planner_exit))


def return_without_ros(settings):
    planner, env = Planner.load("pendulum", settings, "cpu"), gymnasium.make("Pendulum-v1")
    state, rewards = env.reset(seed=0)[0], [None]
    for _ in range(200):
        state, reward, *_ = env.step(planner.step(state, rewards[-1]).action.astype("float32"))
        rewards.append(reward)
    return sum(rewards[1:])


@scenario(simulate=True, model="pendulum", lockstep=True, use_sim_time=True, horizon=5)
def the_closed_loop_equals_the_library_and_takes_a_parameter_change(robot):
    plans = robot.listen(Float64MultiArray, "beamplan/plan/actions")
    first_return = robot.until(lambda: robot.simulator.get("returns"))[0]
    assert plans[-1].layout.dim[0].size == 5
    assert robot.change(beam_width=24, horizon=6, objective="likelihood") == ""
    robot.until(lambda: plans[-1].layout.dim[0].size == 6)
    assert FALLBACK not in robot.next_commands(20) + robot.commands
    robot.until(lambda: robot.planner.get("ticks"))
    assert robot.simulator["steps_without_command"] == robot.planner["missed_ticks"] == 0
    robot.transition("deactivate")
    assert first_return == pytest.approx(return_without_ros(SearchSettings(4, 5, "reward")))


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
    for state, leave in [
        ("inactive", lambda: robot.stop_publisher.publish(Empty())),
        *ways_out.items(),
    ]:
        leave()
        robot.await_silence()
        assert robot.commands[-1] == FALLBACK != robot.commands[-2]
        assert robot.lifecycle() == state
        if state == "inactive":
            robot.activate()
            robot.await_plans()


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
    assert robot.logged("Planning goes on without rewards") == 0, "format 2 reads none"


@scenario(autostart=False, state_max=[9.0, 9.0, 5.0])
def without_autostart_a_fault_deactivates(robot):
    robot.state = [3.0, 0.0, 3.0]
    warning = robot.await_diagnostics("(shadow mode), outside the training range")
    assert (warning["level"], warning["values_outside_training"]) == (1, 2)
    for state, change, cause in (
        ([0.0, 0.0, 6.0], {}, "out of bounds"),
        ([3.0, 0.0, 0.0], {"outside_training": "fallback"}, "left the training range"),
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


def ending_by(name, end, planner_exit=0):
    def script(robot):
        robot.await_plans()
        robot.await_log("Armed.")
        search_pid = robot.until(lambda: robot.planner.get("search_pid"))
        end(robot)
        robot.await_log("Disarmed.")
        robot.await_silence()
        assert robot.commands[-1] == FALLBACK != robot.commands[-2]
        robot.until(lambda: not is_running(search_pid))

    script.__name__ = f"the_fallback_is_the_last_word_on_{name}"
    scenario(planner_exit=planner_exit)(script)


def is_running(pid):
    try:
        return "zombie" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


ending_by("ctrl_c", lambda robot: robot.signal("planner", signal.SIGINT))
ending_by("sigterm", lambda robot: robot.signal("planner", signal.SIGTERM))
ending_by("an_error", lambda robot: (robot.folder / "bug").touch(), planner_exit=1)


@scenario(heartbeat_timeout=1.5, planner_exit=-signal.SIGKILL, fallback="hold", **TWIST)
def the_watchdog_holds_the_last_command_of_a_killed_planner(robot):
    robot.await_plans()
    robot.await_log("Armed.")
    search_pid = robot.until(lambda: robot.planner.get("search_pid"))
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


@scenario(control_rate=20)
def a_parameter_change_is_checked_whole_or_refused_with_its_reason(robot):
    robot.await_plans()
    described = robot.describe("beam_width")
    assert "wider is slower" in described.description
    assert described.integer_range[0].from_value == 1
    for change, reason in (
        ({"horizon": 7, "objective": "rewards"}, "'likelihood', 'reward' or 'goal'"),
        ({"beam_width": 0}, "out of range"),
        ({"beam_widht": 8}, "Did you mean 'beam_width'"),
        ({"context_size": 6}, "from 2 to 5"),
        ({"state_max": [1.0, 2.0]}, "has 2 values"),
        ({"state_min": math.nan}, "must be a number"),
        ({"objective": "goal"}, "needs a goal"),
        ({"use_sim_time": True}, "Restart"),
        ({"model": "pendulum"}, "while active"),
        ({"fallback": "hold"}, "while active"),
        ({"command.topic": "elsewhere"}, "while active"),
    ):
        assert reason in robot.change(**change)
    assert robot.value_of("horizon") == 10
    assert robot.change(state_timeout=2, state_max="[9, 9.5, 1e3]") == ""

    start = len(robot.commands)
    (robot.folder / "memory").touch()
    assert robot.change(beam_width=5000) == ""
    robot.await_log("Reverting the change")
    assert robot.logged("out of memory") and robot.value_of("beam_width") == 4
    assert robot.value_of("state_timeout") == 2
    robot.await_plans()
    assert FALLBACK not in robot.commands[start:]

    robot.transition("deactivate")
    assert "no model file" in robot.change(model="absent.safetensors")
    assert "trained at 20 Hz" in robot.change(control_rate=10)
    assert robot.change(control_rate=10, allow_rate_mismatch=True, fallback=-FALLBACK) == ""
    robot.activate()
    robot.await_plans()
    robot.transition("deactivate")
    robot.until(lambda: robot.commands[-1] == -FALLBACK)


@scenario(objective="goal", path_x="state_0", path_y="state_1")
def goals_and_rewards_come_in_and_plans_go_out(robot):
    views = robot.listen(String, "beamplan/view")
    paths = robot.listen(PathMessage, "beamplan/plan/path")
    states = robot.listen(Float64MultiArray, "beamplan/state")
    predictions = robot.listen(Float64MultiArray, "beamplan/plan/states")
    robot.create_publisher(String, "reset", 1)
    robot.await_diagnostics("no goal has come")
    robot.await_log("The search is ready")
    assert not robot.commands
    assert robot.change(objective="reward") == ""  # The old search must not be asked meanwhile.
    robot.await_plans()
    assert robot.planner["search_restarts"] == 0
    robot.transition("deactivate")
    assert robot.change(objective="goal") == ""
    robot.await_diagnostics("no goal has come")
    robot.until(lambda: robot.send_goal([0.5, math.nan, math.nan]) or robot.transition("activate"))
    robot.await_plans()
    robot.until(lambda: views and paths and states and predictions)
    view = json.loads(views[-1].data)
    assert (
        list(states[-1].data) == list(predictions[-1].data[:3]) == view["states"][0] == robot.state
    )
    assert view["beam_states"][0] == view["states"] and len(view["actions"]) == 10
    start = paths[-1].poses[0].pose.position
    assert (start.x, start.y, paths[-1].header.frame_id) == (0.1, 0.2, "odom")
    robot.await_log("as std_msgs/msg/String, but the planner uses it as std_msgs/msg/Empty")
    robot.until(lambda: robot.planner.get("surprise_nats", 0) > 0)


@scenario(use_sim_time=True)
def every_reward_between_two_ticks_counts(robot):
    robot.until(lambda: robot.run_clock(1) or robot.commands)
    rewards = robot.publisher(Float64, "reward", best_effort(1))
    robot.run_clock(3)
    for _ in range(200):
        rewards.publish(Float64(data=0.5))
        robot.spin(0.001)
    robot.spin(0.3)
    robot.run_clock(1)
    assert robot.until(lambda: robot.planner.get("last_reward")) == pytest.approx(100)
