"""What the robot has been asked to do and to avoid, and whether it is getting there."""

from typing import Any

import numpy as np

from beamplan_ros.control.configuration import Configuration
from beamplan_ros.control.geometry import Map, Transform
from beamplan_ros.control.goals import Goal
from beamplan_ros.control.parameters.nodes import AUTO
from beamplan_ros.search.costs.scene import Scene
from beamplan_ros.search.costs.surroundings import Surroundings
from beamplan_ros.search.plan import Situation
from beamplan_ros.search.progress import distance_left
from beamplan_ros.search.settings import SearchSettings

_MAP_PLACED_NS = 1_000_000_000  # A map's frame drifts against odometry, so it is placed again.


class Task:
    def __init__(self) -> None:
        self.goal: Goal | None = None
        self.surroundings = Surroundings()
        self.is_stuck = False
        self.grid: Any = None  # The newest OccupancyGrid, and from its frame to ours:
        self.grid_transform = Transform.planar()
        self._map: tuple[Any, bool, Map] | None = None  # Made only once a plan needs it.
        self._map_points, self._map_placed_ns = np.zeros((0, 2)), 0
        self._scan = np.zeros((0, 2))
        self._scan_ns: int | None = None
        self.scan_is_current = False  # One has come since the last reset.
        self._variables: dict[str, float] = {}
        self._nearest: float | None = None  # The least distance left so far.
        self._progressed_ns: int | None = None

    def set_goal(self, goal: Goal) -> None:
        if goal != self.goal:
            self._start_anew()
        self.goal = goal

    def set_path(self, points: np.ndarray) -> None:
        """An empty one cancels the path."""
        before = self.surroundings.path
        if len(points) == 0:
            self.surroundings.path = None
            return
        self.surroundings.follow(points)
        if before is None or not np.allclose(before.points[-1], points[-1], rtol=0, atol=0.1):
            self._start_anew()
        elif self.surroundings.path is not before:
            self._nearest = None  # Another way to the same place is no progress in itself.

    def set_scan(self, points: np.ndarray, received_ns: int) -> None:
        self._scan, self._scan_ns, self.scan_is_current = points, received_ns, True

    def cancel(self) -> None:
        self.goal = self.surroundings.path = None
        self._start_anew()

    def reset(self) -> None:
        """The goal stays, and so does the map, which is not sent again."""
        self.surroundings.path, self.scan_is_current = None, False
        self._start_anew()

    def rewind(self, now_ns: int) -> None:
        self.scan_is_current, self._scan_ns = False, self._scan_ns and now_ns
        self._start_anew()

    def missing_aim(self, configuration: Configuration, settings: SearchSettings) -> str | None:
        """Say what a search with these settings must first be told."""
        if settings.objective == "goal" and self.goal is None:
            return "the objective is 'goal', and no goal has come"
        if _uses("project", configuration, settings) and self.surroundings.path is None:
            return "an expression follows a path, and no path has come"
        return None

    def sensor_problem(
        self, configuration: Configuration, settings: SearchSettings, now_ns: int
    ) -> str | None:
        """Say why a search with these settings would not know of every obstacle."""
        parameters = configuration.parameters
        if not _uses("clearance", configuration, settings):
            return None
        for name, heard in (("scan", self._scan_ns), ("map", self.grid)):
            topic = getattr(parameters, f"{name}_topic")
            if heard is None and topic not in (AUTO, ""):
                return f"no usable {name} has come on {topic}"
        if self._scan_ns is None:
            return None if self.grid else "clearance needs a scan or a map, and neither has come"
        if now_ns - self._scan_ns > parameters.scan_timeout * 1e9:
            return "the scan is stale: no usable one has come within scan_timeout"
        return None

    def awaits_scan(self, configuration: Configuration, settings: SearchSettings) -> bool:
        outdated = self._scan_ns is not None and not self.scan_is_current
        return outdated and _uses("clearance", configuration, settings)

    def scene(
        self, configuration: Configuration, settings: SearchSettings, state: np.ndarray, now_ns: int
    ) -> Scene:
        # A search that is about to be replaced may still read a variable that has been unset.
        self._variables |= configuration.settings.variables
        if _uses("clearance", configuration, settings):
            self._place_map(configuration, state, now_ns)
            self.surroundings.obstacles = np.vstack([self._scan, self._map_points])
        return self.surroundings.scene(configuration.info, settings, state, self._variables)

    def note_progress(
        self, configuration: Configuration, situation: Situation | None, now_ns: int
    ) -> None:
        """`situation` is None while the robot is not being driven."""
        settings = configuration.settings
        aims = situation is not None and settings.proposes_widely
        if aims and situation and settings.objective == "cost":
            aims = situation.scene.to_path_end is not None
        left = (
            distance_left(configuration.info, settings, situation) if aims and situation else None
        )
        if left is None or left <= 1:
            self._start_anew()
            return
        if self._progressed_ns is None or left < (self._nearest or 0) - 1:
            self._nearest, self._progressed_ns = left, now_ns
        self._nearest = self._nearest or left
        self.is_stuck = (
            now_ns - self._progressed_ns > configuration.parameters.progress_timeout * 1e9
        )

    def _start_anew(self) -> None:
        self._nearest, self._progressed_ns, self.is_stuck = None, None, False

    def _place_map(self, configuration: Configuration, state: np.ndarray, now_ns: int) -> None:
        unknown = configuration.parameters.map_unknown == "occupied"
        if self.grid is None:
            return
        if self._map is None or self._map[0] is not self.grid or self._map[1] != unknown:
            self._map = self.grid, unknown, Map(self.grid, unknown)
        elif 0 <= now_ns - self._map_placed_ns < _MAP_PLACED_NS:
            return
        robot = state[configuration.path_columns] if configuration.path_columns else None
        self._map_points, self._map_placed_ns = (
            self._map[2].points(self.grid_transform, robot),
            now_ns,
        )


def _uses(operation: str, configuration: Configuration, settings: SearchSettings) -> bool:
    formula = settings.formula_for(configuration.info)
    return formula is not None and formula.first(operation) is not None
