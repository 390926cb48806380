"""What the robot has been asked to do, and whether it is getting there."""

import numpy as np

from beamplan_ros.control.configuration import Configuration
from beamplan_ros.control.frames import Anchor, Frames
from beamplan_ros.control.goals import Goal, goal_of_pose
from beamplan_ros.errors import InputError, as_clause
from beamplan_ros.search.costs.scene import Scene, checked_points
from beamplan_ros.search.costs.surroundings import Surroundings
from beamplan_ros.search.plan import Situation
from beamplan_ros.search.progress import distance_left
from beamplan_ros.search.settings import AUTO, SearchSettings

_SAME_END_M = 0.1  # A path that ends so near to the last one's end leads to the same place.


class Task:
    def __init__(self, configuration: Configuration, frames: Frames) -> None:
        self.configuration = configuration
        self.goal: Goal | None = None
        self.surroundings = Surroundings()
        self.revision = 0  # Counts the changes of the goal and the path.
        self.is_cancelled = False
        self.is_stuck = False
        self.refusal: str | None = None  # Of the newest goal or path. The one before it stays.
        self.problem: str | None = None  # Why the goal or the path cannot be placed.
        self._frames = frames
        self._pose: Anchor | None = None  # From which `goal` is made anew at each tick.
        self._path_anchor: Anchor | None = None
        self._variables: dict[str, float] = {}
        self._nearest: float | None = None  # The least distance left so far.
        self._progressed_ns: int | None = None

    def set_goal(self, goal: Goal, pose: Anchor | None = None) -> None:
        if self.configuration.settings.objective == AUTO:  # The newer of the two is followed.
            self._drop_path()
        if goal != self.goal:
            self._start_anew()
        self.goal = goal
        self._pose = pose
        self._accept()

    def set_pose(self, pose: Anchor, state: np.ndarray | None) -> None:
        self.set_goal(self._goal_at(pose, state), pose)

    def set_path(self, points: np.ndarray, frame: str = "") -> None:
        """An empty one cancels the path."""
        if len(points) == 0:
            self.refusal = None
            # Under `auto` another objective would take over, where the sender means a stop.
            if self.configuration.settings.objective == AUTO and self.surroundings.path:
                self.cancel()
            self._drop_path()
            return
        anchor, before = self._frames.anchor(frame, "path"), self.surroundings.path
        checked_points(self._frames.place(anchor, "path").apply(points), "path")
        self.surroundings.follow(anchor.pose.apply(points))
        path, self._path_anchor = self.surroundings.path, anchor
        assert path
        if before is None or np.abs(before.points[-1] - path.points[-1]).max() > _SAME_END_M:
            self._start_anew()
        elif path is not before:
            self._nearest = None  # Another way to the same place is no progress in itself.
        if self.configuration.settings.objective == AUTO:
            self.goal = self._pose = None
        self._accept()
        self.place(None)

    def cancel(self) -> None:
        self._drop_path()
        self.goal = self._pose = self.refusal = self.problem = None
        self.is_cancelled = True
        self._start_anew()

    def reset(self) -> None:
        """Begin an episode. The goal stays."""
        if self.surroundings.path and self.configuration.settings.objective == AUTO:
            self.is_cancelled = True  # Or the robot would turn to imitating its logs.
        self._drop_path()
        self._start_anew()

    def rewind(self, now_ns: int) -> None:
        self._start_anew()

    def place(self, state: np.ndarray | None) -> None:
        """Follow the corrections between the frame of the goal or the path, and ours."""
        try:
            if self._pose and state is not None:
                self.goal = self._goal_at(self._pose, state)
            if self._path_anchor and (path := self.surroundings.path):
                rotation, translation = self._frames.lookup(self._path_anchor.frame, "path")
                path.rotation, path.translation = rotation[:2, :2], translation[:2]
            self.problem = None
        except InputError as error:
            self.problem = as_clause(error)

    def resolve(self, settings: SearchSettings) -> SearchSettings:
        """Return the settings with the objective that this task has under them."""
        has_goal, has_path = self.goal is not None, self.surroundings.path is not None
        return settings.for_task(self.configuration.info, has_goal=has_goal, has_path=has_path)

    def missing_aim(self, settings: SearchSettings) -> str | None:
        """Say what a search with these settings must first be told."""
        resolved = self.resolve(settings)
        if resolved.objective == "goal" and self.goal is None:
            if settings.objective == AUTO:
                return "no goal has come, and no path"
            return "the objective is 'goal', and no goal has come"
        if resolved.uses("project", self.configuration.info) and self.surroundings.path is None:
            return "an expression follows a path, and no path has come"
        return None

    @property
    def ignored(self) -> str | None:
        """Say what has come that the objective does not follow."""
        given, info = self.configuration.settings, self.configuration.info
        settings = self.resolve(given)
        if self.surroundings.path and not settings.uses("project", info):
            remedy = (
                "set path_x and path_y" if given.objective == AUTO else "no expression reads it"
            )
            return f"the path is not followed: {remedy}"
        if self.goal and settings.objective != "goal" and not self.surroundings.path:
            return f"the goal is not followed: the objective is '{settings.objective}'"
        return None

    def scene(self, settings: SearchSettings, state: np.ndarray) -> Scene:
        # A search that is about to be replaced may still read a variable that has been unset.
        self._variables |= self.configuration.variables
        return self.surroundings.scene(self.configuration.info, settings, state, self._variables)

    def note_progress(self, situation: Situation | None, now_ns: int) -> None:
        """`situation` is None while the robot is not being driven."""
        configuration, left = self.configuration, None
        settings = self.resolve(configuration.settings)
        if situation and (
            settings.objective == "goal" or settings.follows_path(configuration.info)
        ):
            left = distance_left(configuration.info, settings, situation)
        if left is None or left <= 1:
            self._forget_progress()
            return
        if self._progressed_ns is None or left < (self._nearest or 0) - 1:
            self._nearest, self._progressed_ns = left, now_ns
        self._nearest = self._nearest or left
        waited_s = (now_ns - self._progressed_ns) / 1e9
        self.is_stuck = waited_s > configuration.parameters.progress_timeout

    def _goal_at(self, pose: Anchor, state: np.ndarray | None) -> Goal:
        return goal_of_pose(self._frames.place(pose, "goal"), self.configuration, state)

    def _accept(self) -> None:
        self.refusal = None
        self.is_cancelled &= self.ignored is not None

    def _drop_path(self) -> None:
        if self.surroundings.path:
            self._start_anew()
        self.surroundings.path = self._path_anchor = None

    def _start_anew(self) -> None:
        self.revision += 1
        self._forget_progress()

    def _forget_progress(self) -> None:
        self._nearest = self._progressed_ns = None
        self.is_stuck = False
