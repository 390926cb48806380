"""What the robot has been asked to do, and whether it is getting there."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from beamplan_ros.control.configuration import Configuration
from beamplan_ros.control.frames import Anchor, Frames
from beamplan_ros.control.references import Goal, Trajectory, as_goal, goal_of_pose
from beamplan_ros.errors import InputError, as_clause
from beamplan_ros.models.info import ModelInfo
from beamplan_ros.search.costs.scene import Scene, checked_points
from beamplan_ros.search.costs.surroundings import Surroundings
from beamplan_ros.search.plan import Situation
from beamplan_ros.search.progress import ProgressMonitor, remaining
from beamplan_ros.search.settings import AUTO, SearchSettings


class Task:
    """Only a controller calls `configure`, which poses need."""

    _configuration: Configuration

    def __init__(self, info: ModelInfo, settings: SearchSettings, frames: Frames) -> None:
        self.info = info
        self.settings = settings
        self.goal: Goal | None = None
        self.reference: np.ndarray | None = None  # [K, N]: the way to the goal, from the next tick.
        self.surroundings = Surroundings()
        self.variables: dict[str, float] = {}
        self.revision = 0  # Counts the changes of the goal and the path.
        self.is_cancelled = False
        self.is_stuck = False
        self.refusal: str | None = None  # Of the newest goal or path. The one before it stays.
        self.problem: str | None = None  # Why the goal or the path cannot be placed.
        self._frames = frames
        self._pose: Anchor | None = None  # From which `goal` is made anew at each tick.
        self._path_anchor: Anchor | None = None
        self._trajectory: Trajectory | None = None  # And `reference` from this.
        self._progress = ProgressMonitor()
        self._resolved: dict[tuple[SearchSettings, bool, bool], SearchSettings] = {}

    def configure(self, configuration: Configuration) -> None:
        new = configuration.settings
        if (new.objective, new.cost) != (self.settings.objective, self.settings.cost):
            self.is_cancelled = False  # That is a new task.
        self._configuration = configuration
        self.info = configuration.info
        self.settings = new
        # A search that is about to be replaced may still read a variable that has been unset.
        self.variables |= new.variables
        self._resolved.clear()

    @contextmanager
    def undone_on_error(self) -> Iterator[None]:
        before = vars(self) | {"surroundings": self.surroundings.copy()}
        try:
            yield
        except BaseException:
            vars(self).update(before)
            raise

    def set_goal(self, goal: Goal, pose: Anchor | None = None) -> None:
        if self.settings.objective == AUTO:  # The newer of the two is followed.
            self._drop_path()
        self._drop_reference()
        if goal != self.goal:
            self.start_anew()
        self.goal = goal
        self._pose = pose
        self._accept()

    def set_trajectory(self, trajectory: Trajectory) -> None:
        self.set_goal(as_goal(trajectory.states[-1]))
        self.start_anew()  # It may end where the robot stands.
        self._trajectory = trajectory

    def pass_time(self, now_ns: int) -> None:
        """Move the reference on to a state that was measured at this time."""
        if self._trajectory:
            ticks = self.settings.horizon * (self.settings.stride or self.info.profile.stride)
            self.reference = self._trajectory.ahead(now_ns, self._configuration.period_ns, ticks)
            if self.reference is None:
                self._trajectory = None

    def set_pose(self, pose: Anchor, state: np.ndarray | None) -> None:
        self.set_goal(self._goal_at(pose, state), pose)

    def set_path(
        self, points: np.ndarray, frame: str = "", end_heading: float | None = None
    ) -> None:
        """Take points [K, 2 or 3] in any frame. With none, the path is cancelled."""
        if len(points) == 0:
            self.refusal = None
            # Under `auto` another objective would take over, where the sender means a stop.
            if self.settings.objective == AUTO and self.surroundings.path:
                self.cancel()
            self._drop_path()
            return
        anchor = self._frames.anchor(frame, "path")
        checked_points(self._frames.place(anchor, "path").apply(points), "path", points.shape[1])
        self.follow(
            anchor.pose.apply(points),
            None if end_heading is None else end_heading + anchor.pose.yaw,
        )
        self._path_anchor = anchor
        self.place(None)

    def follow(self, points: np.ndarray, end_heading: float | None = None) -> None:
        """Take points [K, 2 or 3] as they are. With none, the path ends where the robot stands."""
        before = self.surroundings.path
        self.surroundings.follow(points, end_heading)
        if (path := self.surroundings.path) and path is not before:
            self._progress.rebase()  # Another way to the same place is no progress in itself.
            if not (before and path.ends_like(before)):
                self.start_anew()
        if self.settings.objective == AUTO:
            self.goal = self._pose = None
            self._drop_reference()
        self._accept()

    def cancel(self) -> None:
        self._drop_reference()
        self._drop_path()
        self.goal = self._pose = self.refusal = self.problem = None
        self.is_cancelled = True
        self.start_anew()

    def reset(self) -> None:
        """Begin an episode. The goal stays."""
        self.interrupt_reference()
        if self.surroundings.path and self.settings.objective == AUTO:
            self.is_cancelled = True  # Or the robot would turn to imitating its logs.
        self._drop_path()
        self.start_anew()
        self.surroundings.forget_scans()

    def interrupt_reference(self) -> None:
        """Its time means nothing any more, and its end must not be reached by another way."""
        if self._trajectory:
            self.cancel()

    def start_anew(self) -> None:
        self.revision += 1
        self._forget_progress()

    def place(self, state: np.ndarray | None) -> None:
        """Follow the corrections between the frame of the goal or the path, and ours."""
        try:
            if self._pose and state is not None:
                self.goal = self._goal_at(self._pose, state)
            if self._path_anchor and (path := self.surroundings.path):
                rotation, translation = self._frames.lookup(self._path_anchor.frame, "path")
                size = path.points.shape[1]
                path.rotation = rotation[:size, :size]
                path.translation = translation[:size]
            self.problem = None
        except InputError as error:
            self.problem = as_clause(error)

    def resolve(self, settings: SearchSettings) -> SearchSettings:
        """Return the settings with the objective that this task has under them."""
        has_goal = self.goal is not None
        has_path = self.surroundings.path is not None
        key = settings, has_goal, has_path
        if key not in self._resolved:  # A tick asks many times.
            self._resolved[key] = settings.for_task(self.info, has_goal=has_goal, has_path=has_path)
        return self._resolved[key]

    @property
    def objective(self) -> str:
        return self.resolve(self.settings).objective

    def uses(self, operation: str) -> bool:
        """Whether the cost in use or a constraint has such an operation."""
        return self.resolve(self.settings).uses(operation, self.info)

    def dimensions(self, operation: str) -> int:
        return self.settings.dimensions(operation, self.info)

    def missing_aim(self, settings: SearchSettings) -> str | None:
        """Say what a search with these settings must first be told."""
        resolved = self.resolve(settings)
        if resolved.objective == "goal" and self.goal is None:
            if settings.objective == AUTO:
                return "no goal has come, and no path"
            return "the objective is 'goal', and no goal has come"
        if resolved.uses("project", self.info):
            if (path := self.surroundings.path) is None:
                return "an expression follows a path, and no path has come"
            if path.points.shape[1] != resolved.dimensions("project", self.info):
                return "the path came for another number of coordinates, and must be sent again"
        return None

    @property
    def ignored(self) -> str | None:
        """Say what has come that the objective does not follow."""
        if self.surroundings.path and not self.uses("project"):
            is_auto = self.settings.objective == AUTO
            remedy = "set path_x and path_y" if is_auto else "no expression reads it"
            return f"the path is not followed: {remedy}"
        if self.goal and self.objective != "goal" and not self.surroundings.path:
            return f"the goal is not followed: the objective is '{self.objective}'"
        return None

    def scene(self, settings: SearchSettings, state: np.ndarray) -> Scene:
        return self.surroundings.scene(self.info, settings, state, self.variables)

    def note_progress(
        self, situation: Situation | None, cost_to_go: float | None, now_s: float, timeout_s: float
    ) -> None:
        """`situation` is None while the robot is not being driven."""
        settings = self.resolve(self.settings)
        has_end = settings.objective == "goal" or settings.follows_path(self.info)
        left = remaining(self.info, settings, situation) if situation and has_end else None
        if left is None or left.is_reached:
            self._forget_progress()
        else:
            self.is_stuck = self._progress.waited_s(left, cost_to_go, now_s) > timeout_s

    def _goal_at(self, pose: Anchor, state: np.ndarray | None) -> Goal:
        return goal_of_pose(self._frames.place(pose, "goal"), self._configuration, state)

    def _accept(self) -> None:
        self.refusal = None
        self.is_cancelled &= self.ignored is not None

    def _drop_reference(self) -> None:
        self.reference = self._trajectory = None

    def _drop_path(self) -> None:
        if self.surroundings.path:
            self.start_anew()
        self.surroundings.path = self._path_anchor = None

    def _forget_progress(self) -> None:
        self._progress = ProgressMonitor()
        self.is_stuck = False
