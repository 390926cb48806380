"""Nav2's FollowPath goals. Each takes control, drives, and ends with a code for the tree."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from beamplan_ros.control.command_tracker import QUIET_NS
from beamplan_ros.control.controller import NO_FOOTPRINT, Controller
from beamplan_ros.control.frames import TransformError
from beamplan_ros.control.obstacles import NOT_ON_FREE_SPACE, UNPLACED_MAP
from beamplan_ros.control.paths import read_path
from beamplan_ros.control.state_monitor import FROZEN, STALE
from beamplan_ros.errors import InputError, as_clause
from beamplan_ros.search.plan import heading_of


class Code(IntEnum):
    """Numbered as in FollowPath's result. The stock trees run recoveries on 100, 105 and 106."""

    NONE = 0
    UNKNOWN = 100
    INVALID_CONTROLLER = 101
    TF_ERROR = 102
    INVALID_PATH = 103
    FAILED_TO_MAKE_PROGRESS = 105
    NO_VALID_CONTROL = 106
    CONTROLLER_TIMED_OUT = 107


class Outcome(NamedTuple):
    code: Code
    reason: str


SUCCEEDED = Outcome(Code.NONE, "")
CANCELLED = Outcome(Code.NONE, "its client cancelled it")
REPLACED = Outcome(Code.NONE, "a newer goal replaced it")
# Somebody has taken control away, so these have a code on which no recovery moves the robot.
INACTIVE = Outcome(Code.INVALID_CONTROLLER, "the controller is not active")
WITHDRAWN = Outcome(Code.INVALID_CONTROLLER, "a message on `cancel` or `reset` ended it")
YIELDED = Outcome(Code.INVALID_CONTROLLER, "another controller has taken over")


@dataclass(frozen=True, eq=False)
class PathGoal:
    serialized: bytes  # A nav_msgs/Path, and whatever follows it.
    report: Callable[[float, float], None]  # Takes the distance that is left, and the speed.
    finish: Callable[[Outcome], None]


class PathGoals:
    """The controller is active only during a goal. Call `update` after each of its `advance`."""

    def __init__(self, controller: Controller, now_ns: Callable[[], int]) -> None:
        self.goal: PathGoal | None = None
        self.failure: Outcome | None = None  # Of the last goal, if it failed.
        self.waits_for: str | None = None  # Why the goal has not taken control yet.
        self._controller = controller
        self._now_ns = now_ns
        self._has_started = False
        self._since_ns: dict[str, int] = {}  # For each condition that may only last so long.
        self._reported_tick = 0

    def begin(self, goal: PathGoal) -> None:
        """A goal that replaces another keeps its plan and its time-outs, and so keeps moving."""
        controller = self._controller
        self._watch()  # A fault still ends the goal before it.
        if self.goal:
            self.goal.finish(REPLACED)
        else:
            controller.follower.clear()
        self.goal = goal
        self.failure = None
        keeps_heading = controller.configuration.parameters.yaw_goal_tolerance < math.pi
        try:
            frame, points, heading = read_path(goal.serialized)
            if len(points) == 0:
                raise InputError("The path is empty.")
            # To Nav2, an orientation that is left at its default is a heading of zero.
            controller.task.set_path(points, frame, (heading or 0.0) if keeps_heading else None)
        except TransformError as error:
            self.end(Outcome(Code.TF_ERROR, as_clause(error)))
        except InputError as error:
            self.end(Outcome(Code.INVALID_PATH, as_clause(error)))

    def end(self, outcome: Outcome) -> None:
        """Stop the robot, and only then tell the client."""
        if not (goal := self.goal):
            return
        controller = self._controller
        if controller.machine.is_active:
            controller.deactivate()
        controller.machine.fault = None  # It ends with its goal, whose outcome names it.
        controller.task.cancel()
        self.goal = None
        self.waits_for = None
        self.failure = outcome if outcome.code else None
        self._has_started = False
        self._since_ns.clear()
        goal.finish(outcome)

    def update(self, *, is_warming_up: bool = False) -> None:
        self._watch()
        if self.goal and not self._has_started:
            self._start(is_warming_up)

    def _watch(self) -> None:
        if self.goal and self._controller.task.surroundings.path is None:
            self.end(WITHDRAWN)
        elif self.goal and self._has_started:
            self._drive(self.goal)

    def _start(self, is_warming_up: bool) -> None:
        controller = self._controller
        # After a recovery, its last command must first have become old.
        patience_s = controller.configuration.parameters.failure_tolerance + QUIET_NS / 1e9
        self.waits_for = controller.activation_blocker()
        if self.waits_for is None:
            controller.activate()
            self._has_started = True
        elif self._lasts("start", not is_warming_up, patience_s):
            self.end(self._failure(self.waits_for))

    def _drive(self, goal: PathGoal) -> None:
        controller = self._controller
        machine = controller.machine
        parameters = controller.configuration.parameters
        source = controller.follower.source
        left = None
        if source and source.task_revision == controller.task.revision:
            left = source.situation.scene.to_path_end
        if machine.fault:
            self.end(self._failure(machine.fault))
        elif not machine.is_active:
            self.end(YIELDED)
        elif left is not None and self._has_arrived(left):
            self.end(SUCCEEDED)
        elif self._lasts("infeasible", controller.rejects_plan, parameters.failure_tolerance):
            self.end(Outcome(Code.NO_VALID_CONTROL, "no plan meets the constraints"))
        elif controller.task.is_stuck:
            reason = "it has come no nearer for progress_timeout"
            self.end(Outcome(Code.FAILED_TO_MAKE_PROGRESS, reason))
        # Within goal_tolerance the task is never stuck, and that may be the wider of the two.
        elif self._lasts("near", controller.follower.reached, parameters.progress_timeout):
            reason = "it comes no nearer than goal_tolerance, which is wider than the goal's"
            self.end(Outcome(Code.FAILED_TO_MAKE_PROGRESS, reason))
        elif left is not None and controller.tick != self._reported_tick:
            self._reported_tick = controller.tick
            goal.report(left, controller.configuration.speed_of(controller.commands.last))

    def _has_arrived(self, left: float) -> bool:
        """`left` is the way to the path and along it, which keeps a loop from ending at once."""
        controller = self._controller
        configuration = controller.configuration
        parameters = configuration.parameters
        path = controller.task.surroundings.path
        state = controller.observations.state
        if path is None or state is None or left > 2 * parameters.xy_goal_tolerance:
            return False
        end = path.rotation @ path.points[-1] + path.translation
        if math.dist(state[configuration.path_columns], end) > parameters.xy_goal_tolerance:
            return False
        if path.end_heading is None:
            return True
        wanted = path.end_heading + math.atan2(path.rotation[1, 0], path.rotation[0, 0])
        turn = math.remainder(heading_of(state, configuration.heading_columns) - wanted, math.tau)
        return abs(turn) <= parameters.yaw_goal_tolerance

    def _lasts(self, name: str, holds: bool, seconds: float) -> bool:
        if not holds:
            self._since_ns.pop(name, None)
            return False
        now_ns = self._now_ns()
        self._since_ns[name] = min(self._since_ns.get(name, now_ns), now_ns)  # Clocks jump back.
        return now_ns - self._since_ns[name] >= seconds * 1e9

    def _failure(self, problem: str) -> Outcome:
        """Choose the code that Nav2's own controller server gives for the like of `problem`."""
        controller = self._controller
        placing = (controller.monitor.problem, controller.frames.problem, controller.task.problem)
        if problem == FROZEN:  # As when the collision monitor holds the base.
            code = Code.FAILED_TO_MAKE_PROGRESS
        elif problem in (STALE, *placing) or problem.startswith(UNPLACED_MAP):
            code = Code.TF_ERROR
        elif problem == NOT_ON_FREE_SPACE:
            code = Code.NO_VALID_CONTROL
        elif problem == controller.obstacles.problem or problem.startswith(NO_FOOTPRINT):
            code = Code.CONTROLLER_TIMED_OUT
        elif controller.commands.hears_another(self._now_ns()):
            code = Code.INVALID_CONTROLLER
        else:
            code = Code.UNKNOWN
        return Outcome(code, problem)
