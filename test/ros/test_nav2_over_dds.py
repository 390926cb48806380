"""Two robots in two namespaces, each under a stand-in for Nav2, over real DDS.

Time is simulated, and a tick waits for its commands, so a loaded machine changes no outcome.
"""

import math
import runpy
import signal
import time
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from action_msgs.msg import GoalStatus
from geometry_msgs.msg import PoseStamped, TwistStamped
from lifecycle_msgs.msg import State, Transition
from rclpy.time import Time
from rosgraph_msgs.msg import Clock
from std_msgs.msg import Empty, String

from beamplan_ros.ros.client import PlannerClient
from beamplan_ros.ros.local_launch import private_domain, run_nodes

for package in ("tf2_msgs", "map_msgs", "nav2_msgs"):
    pytest.importorskip(package, reason="`make test` generates it")
STACK = SimpleNamespace(
    **runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/nav2_stack.py"))
)
SUCCEEDED = (GoalStatus.STATUS_SUCCEEDED, 0)
CANCELED = (GoalStatus.STATUS_CANCELED, 0)
ABORTED = GoalStatus.STATUS_ABORTED
STOPPED = (0.0, 0.0)
VALUES = STACK.VALUES | {
    "beam_width": 64,
    "use_sim_time": True,
    "lockstep": True,
    "state_timeout": 5.0,
    "transform_timeout": 2.0,
    "progress_timeout": 3.0,
    "heartbeat_timeout": 2.0,
}


class Stack:
    """One robot's. Its methods that take time are generators, which yield once a tick."""

    def __init__(self, node, namespace):
        from nav2_msgs.msg import SpeedLimit

        self.node = node
        self.robot = STACK.Robot(node, namespace)
        self.tree = STACK.Tree(node, namespace)
        self.manager = STACK.Manager(node, namespace)
        self.has_costmap = True
        self.is_driving = False
        self.under_way = None  # The commands before it came near its first goal.
        self.heartbeats = []
        self.stop = node.create_publisher(Empty, f"{namespace}/stop", 1)
        self.goal_pose = node.create_publisher(PoseStamped, f"{namespace}/goal_pose", 1)
        self.recoveries = node.create_publisher(TwistStamped, f"{namespace}/cmd_vel_nav", 1)
        limits = node.create_publisher(SpeedLimit, f"{namespace}/speed_limit", 10)
        self.limit_speed = lambda it: limits.publish(SpeedLimit(speed_limit=it))
        node.create_subscription(String, f"{namespace}/heartbeat", self.heartbeats.append, 100)

    def way_to(self, end, yaw=0.0, frame="map"):
        start = self.robot.in_map(self.robot.position)
        return STACK.goal_along(np.linspace(start, end, 40), yaw, frame)

    def follow(self, plan, seconds=60):
        """Send what `plan` returns once a second. Return the result, or None if time runs out."""
        tree = self.tree
        for tick in range(round(10 * seconds)):
            if tick % 10 == 0:
                if tick > 0 and tree.feedback and tree.feedback[-1].distance_to_goal < 0.45:
                    self.under_way = self.under_way or len(self.robot.commands)
                    self.node.spin(0.5)  # Or the new goal could cross the last one's success.
                    if tree.result:
                        return tree.result
                tree.send(plan())
                self.node.until(lambda: tree.handle)
                assert tree.handle.accepted
            yield
            if tree.result:
                return tree.result
        return None

    def result(self):
        while not self.tree.result:
            yield
        return self.tree.result

    def wait(self, seconds):
        yield from [None] * round(10 * seconds)

    def fall_silent(self):
        self.node.until(lambda: '"active": false' in self.heartbeats[-1].data)
        yield
        count = len(self.robot.commands)
        assert self.robot.commands[-1] == STOPPED
        yield from self.wait(0.5)
        assert len(self.robot.commands) == count


def run(node, scripts):
    """Advance each stack's script by a tick in turn, until all have ended."""
    clock = node.create_publisher(Clock, "/clock", 1)
    running = {stack: script(stack) for stack, script in scripts.items()}
    for tick in range(10, 5000):
        stamp = Time(nanoseconds=tick * 10**8).to_msg()
        clock.publish(Clock(clock=stamp))
        node.spin(0.002)
        before = {stack: len(stack.robot.commands) for stack in scripts}
        for stack in scripts:
            stack.robot.step(stamp)
            if tick % 2 == 0 and stack.has_costmap:
                stack.robot.publish_costmap(stamp)
        node.spin(0.01)
        for stack in scripts:
            end_s = time.monotonic() + 5 * stack.is_driving
            while len(stack.robot.commands) == before[stack] and time.monotonic() < end_s:
                if stack.tree.result:
                    break
                node.spin_once(0.01)
            has_commanded = len(stack.robot.commands) > before[stack]
            stack.is_driving = has_commanded and stack.robot.commands[-1] != STOPPED
        running = {key: it for key, it in running.items() if next(it, "ended") != "ended"}
        if not running:
            return
    raise TimeoutError("A script has not ended.")


def reaches_its_goal(stack):
    robot, tree = stack.robot, stack.tree
    # The gap between the posts is all inflation, and the third post stands on the path.
    robot.posts = [(0.6 + 0.35j, 0.15), (0.6 - 0.35j, 0.15), (1.6 + 0.05j, 0.1)]
    stack.goal_pose.publish(PoseStamped())
    yield from stack.wait(1)
    assert robot.commands == [STOPPED], "it is silent before its first goal"

    def plan():
        origin, yaw = robot.odom_in_map
        robot.odom_in_map = origin + 0.03j, yaw + 0.01
        return stack.way_to(3 + 0.5j, math.pi / 2)

    assert (yield from stack.follow(plan))[:2] == SUCCEEDED
    assert abs(robot.in_map(robot.position) - (3 + 0.5j)) < 0.27 < abs(robot.position - (3 + 0.5j))
    assert robot.base.pose[2] + robot.odom_in_map[1] == pytest.approx(math.pi / 2, abs=0.35)
    assert robot.gap > 0
    assert len(tree.replaced) > 10 and {it[:2] for it in tree.replaced} == {(ABORTED, 0)}
    # It may slow to a planned stop in the gap. One that a new goal brought would be sudden.
    steps = pairwise(robot.commands[: stack.under_way])
    assert not any(before[0] > 0.15 and after == STOPPED for before, after in steps)
    assert tree.feedback[0].distance_to_goal == pytest.approx(3.0, abs=0.1)
    assert tree.feedback[-1].distance_to_goal < 0.5
    assert max(it.speed for it in tree.feedback) == pytest.approx(0.22, abs=0.01)
    yield from stack.fall_silent()

    robot.posts = []
    end = robot.in_map(robot.position) + 3j
    for limit, top in ((0.08, 0.08), (0.0, 0.22)):
        stack.limit_speed(limit)
        yield from stack.follow(lambda: stack.way_to(end), 1)
        start = len(robot.commands)
        assert (yield from stack.follow(lambda: stack.way_to(end), 2)) is None
        assert 0.85 * top < max(forward for forward, _ in robot.commands[start:]) <= top + 1e-9

    stack.nodes["planner"].send_signal(signal.SIGKILL)
    stack.is_driving = False
    stack.node.until(lambda: robot.commands[-3:] == [STOPPED] * 3)  # From the watchdog.


def fails_and_recovers(stack):
    robot, tree, manager = stack.robot, stack.tree, stack.manager

    def ahead():
        return stack.way_to(10 + 0j)

    def fails_with(code, cause, plan=ahead):
        result = yield from stack.follow(plan)
        assert result[:2] == (ABORTED, code) and cause in result.message, result

    def drives():
        assert (yield from stack.follow(ahead, 2)) is None
        while robot.commands[-1] == STOPPED:
            assert (yield from stack.follow(ahead, 1)) is None

    def cancels():
        tree.handle.cancel_goal_async()
        assert (yield from stack.result())[:2] == CANCELED
        yield from stack.fall_silent()
        yield from stack.wait(1)

    def pen_in(distance, radius):
        """The robot stands, so only an update of the costmap shows the posts."""
        grids = robot.grids
        centres = robot.position + distance * np.exp(1j * np.arange(0, 6.3, 0.3))
        robot.posts = [(it, radius) for it in centres]
        yield from stack.wait(0.4)
        assert robot.grids == grids

    yield from fails_with(103, "empty", lambda: STACK.goal_along([]))
    yield from fails_with(102, "'mars'", lambda: stack.way_to(1 + 0j, frame="mars"))
    yield from drives()
    yield from cancels()

    yield from pen_in(0.6, 0.15)
    yield from fails_with(105, "no nearer")
    assert robot.gap > 0
    for turn in [1.0] * 5 + [0.0]:  # The tree's Spin, which begins at once.
        spin = TwistStamped()
        spin.twist.angular.z = turn
        stack.recoveries.publish(spin)
        stack.node.until(lambda: robot.commands[-1] == (0, turn))  # noqa: B023
        stack.is_driving = False
        yield
    robot.posts = []
    yield from drives()

    stack.has_costmap = False
    yield from fails_with(107, "the map is stale")
    stack.has_costmap = True
    yield from drives()

    # Within the footprint, and on every side: from a single post it may drive off.
    yield from cancels()
    yield from pen_in(0.12, 0.06)
    yield from fails_with(106, "no plan meets")
    robot.posts = []

    yield from drives()
    stack.stop.publish(Empty())
    assert (yield from stack.result())[:2] == (ABORTED, 101), "no recovery may follow a stop"
    yield from stack.fall_silent()
    yield from fails_with(101, "not active")
    assert manager.change(Transition.TRANSITION_DEACTIVATE), "a manager may pause after a stop"
    assert manager.change(Transition.TRANSITION_ACTIVATE)
    yield from drives()
    assert manager.change(Transition.TRANSITION_DEACTIVATE)
    assert (yield from stack.result())[:2] == (ABORTED, 101)
    yield from stack.fall_silent()


def test_two_robots_follow_their_trees_goals(monkeypatch):
    monkeypatch.setenv("ROS_PYTHON_CHECK_FIELDS", "1")
    with private_domain(), PlannerClient() as node, ExitStack() as exits:
        stacks = [Stack(node, "/r1"), Stack(node, "/r2")]
        stacks[0].nodes = exits.enter_context(
            run_nodes(VALUES, "planner", "watchdog", namespace="/r1")
        )
        stacks[1].nodes = exits.enter_context(run_nodes(VALUES, "planner", namespace="/r2"))
        exits.callback(lambda: [print(it.nodes["planner"].output) for it in stacks])
        for stack in stacks:
            assert stack.manager.change(Transition.TRANSITION_CONFIGURE)
        activations = [it.manager.request(Transition.TRANSITION_ACTIVATE) for it in stacks]
        node.until(lambda: all(it.done() for it in activations))
        assert [it.manager.state() for it in stacks] == [State.PRIMARY_STATE_ACTIVE] * 2
        node.until(lambda: all(it.tree.client.server_is_ready() for it in stacks))
        run(node, dict(zip(stacks, (reaches_its_goal, fails_and_recovers), strict=True)))
        for stack in stacks:
            output = stack.nodes["planner"].output
            assert output.count("The footprint is now") == output.count("is now 0.105.") == 1
            assert "Traceback" not in output
    assert stacks[1].nodes["planner"].returncode == 0
