"""What is known of the robot's surroundings, kept from one plan to the next."""

import math
from collections.abc import Mapping
from copy import copy
from functools import lru_cache

import numpy as np

from beamplan_ros.expressions import Formula
from beamplan_ros.models.info import ModelInfo
from beamplan_ros.search.constants import USUAL_TICK_S
from beamplan_ros.search.costs.path import Path
from beamplan_ros.search.costs.scene import (
    MOVING_OBSTACLES,
    ROUTE_POINTS,
    SEGMENTS_A_STEP,
    Scene,
    distinct,
    nearest_obstacles,
    section_size,
)
from beamplan_ros.search.costs.sensitivity import Sensitivity
from beamplan_ros.search.navigation.margins import Margins
from beamplan_ros.search.navigation.memory import CELL, Memory
from beamplan_ros.search.navigation.scan import Scan
from beamplan_ros.search.navigation.tracking import Tracker
from beamplan_ros.search.settings import SearchSettings

_NO_POINTS = np.zeros((0, 2))
_WALLS_M = 15.0  # Along x and y. No cost-to-go reaches further from a base of usual size.
_MOST_WALLS = 2048  # Of more, those in one cell count as one.
_LONGEST_PREDICTION_S = 1.0  # An obstacle that was last seen earlier is taken to be where it was.


class Sensed:
    """The newest points of one source, and which of them move."""

    def __init__(self) -> None:
        self.standing = _NO_POINTS
        self._moving = np.zeros((0, 4))
        self._seconds = 0.0
        self._tracker = Tracker()

    def update(
        self, points: np.ndarray, centre: np.ndarray, seconds: float, scan: Scan | None = None
    ) -> np.ndarray:
        """Take points [K, 2] round a robot at `centre` [2], and return which [K] stand."""
        self._tracker, velocities = self._tracker.after(points, centre, seconds, scan)
        stands = np.hypot(*velocities.T) == 0
        self.standing = points if stands.all() else points[stands]
        self._moving = np.hstack([points[~stands], velocities[~stands]])
        self._seconds = seconds
        return stands

    def moving(self, seconds: float) -> np.ndarray:
        """Return x, y and the velocity [K, 4] as they are now."""
        age = seconds - self._seconds
        points, velocities = self._moving[:, :2], self._moving[:, 2:]
        if not 0 <= age < _LONGEST_PREDICTION_S:
            return np.hstack([points, 0 * velocities])
        return np.hstack([points + age * velocities, velocities])


class Surroundings:
    """The obstacles, the remembered scene, the path and the progress along it."""

    def __init__(self) -> None:
        self.seconds = 0.0  # The time now, on any clock.
        self.outline = _NO_POINTS  # Of a map's free space.
        self.known_radius = np.inf  # Of that outline, round the robot.
        self.turned = 0.0  # Radians, by the robot since the newest scan.
        self.path: Path | None = None
        self._given: np.ndarray | None = None  # Obstacles that are not tracked yet.
        self._points = Sensed()
        self._cloud = np.zeros((0, 3))
        self.forget_scans()

    def forget_scans(self) -> None:
        self.memory: Memory | None = None
        self._frontier = _NO_POINTS
        self._hits = Sensed()

    def copy(self) -> "Surroundings":
        other = copy(self)
        other.path = copy(self.path)
        other._points = copy(self._points)
        other._hits = copy(self._hits)
        return other

    def set_obstacles(self, points: np.ndarray) -> None:
        """Take points [K, 2 or 3] in the place of the last. Only flat ones are tracked."""
        if points.shape[1] == 3:
            self._cloud = points
        else:
            self._given = points

    def add_scan(self, scan: Scan, seconds: float) -> None:
        stands = self._hits.update(scan.hits[:, :2], scan.origin[:2], seconds, scan)
        self.memory = Memory.after(self.memory, scan, scan.hits[stands])
        self._frontier = self.memory.frontier()

    def follow(self, points: np.ndarray, end_heading: float | None = None) -> None:
        """Take a path [K, 2 or 3]. An equal one keeps its progress."""
        old = self.path
        if old is None or not (
            np.array_equal(points, old.points) and end_heading == old.end_heading
        ):
            self.path = Path(points, end_heading, old)

    def scene(
        self,
        info: ModelInfo,
        settings: SearchSettings,
        state: np.ndarray,
        variables: Mapping[str, float],
    ) -> Scene:
        """Return what a plan from `state` [N] can reach, and move the progress on to there."""
        scene, formula = Scene(variables), settings.formula_for(info)
        if formula is None:
            return scene
        sensitivity = Sensitivity(formula, info.profile, state, scene)
        if formula.dimensions.get("clearance") == 3:
            position, _ = sensitivity.position("clearance")
            near, radius = nearest_obstacles(self._cloud, position)
            scene = scene._replace(obstacles=near, known_circle=(*position.tolist(), radius))
        elif formula.first("clearance") is not None:
            position, _ = sensitivity.position("clearance")
            needed = 0.0
            if self.memory and (columns := settings.position_for(info)):
                values = tuple({**settings.variables, **variables}.items())
                needed = _radius(formula, (*columns, *settings.heading_for(info)), values)
            scene = self._with_obstacles(scene, position, needed, info.time_step or USUAL_TICK_S)
        if formula.first("project") is not None and self.path is not None:
            position, travel = sensitivity.position("project")
            if len(self.path.points) == 0:  # Cancelled, so the robot stops where it is.
                self.path = Path(position[None])
            # `likelihood` carries no progress, so its whole plan must lie in the first segments.
            whole_plan = settings.horizon * (settings.objective == "likelihood")
            ticks = max(settings.stride_for(info), SEGMENTS_A_STEP, whole_plan)
            spacing = max(ticks * travel / SEGMENTS_A_STEP, 1e-6)
            scene = scene._replace(
                to_path_end=self.path.advance(position, spacing),
                path=self.path.section(spacing, section_size(settings.horizon)),
                route=self.path.section(max(spacing, CELL), ROUTE_POINTS),
                leg_end=self.path.leg_end(),
                travel=travel,
            )
        return scene

    def _with_obstacles(
        self, scene: Scene, position: np.ndarray, needed: float, tick_s: float
    ) -> Scene:
        if self._given is not None:
            self._points.update(self._given, position, self.seconds)
            self._given = None
        radius, parts = self.known_radius, [self._points.standing, self.outline]
        if memory := self.memory:
            scan = memory.scan
            parts.append(memory.obstacles(position, needed))
            radius = min(radius, scan.range_max - math.dist(position, scan.origin[:2]))
            scene = scene._replace(blind_sectors=scan.blind_sectors + np.array([self.turned, 0]))
        walls = np.vstack(parts)

        moving = np.vstack([it.moving(self.seconds) for it in (self._points, self._hits)])
        spacing = CELL / 2
        while len(moving) > MOVING_OBSTACLES and spacing <= 2 * CELL:
            moving = moving[distinct(moving[:, :2], spacing)]
            spacing *= 2
        moving = moving[np.hypot(*(moving[:, :2] - position).T).argsort()]
        others = [walls, self._frontier, moving[MOVING_OBSTACLES:, :2]]
        near, whole = nearest_obstacles(np.vstack(others), position)

        if len(walls) > _MOST_WALLS:
            walls = walls[np.abs(walls - position).max(axis=1) < _WALLS_M]
            walls = walls[distinct(walls, CELL)]
        return scene._replace(
            obstacles=near,
            known_circle=(*position.tolist(), max(min(radius, whole), 0.0)),
            moving=moving[:MOVING_OBSTACLES] * [1, 1, tick_s, tick_s],
            walls=walls,
        )


@lru_cache(maxsize=4)
def _radius(
    formula: Formula, pose: tuple[int, ...], variables: tuple[tuple[str, float], ...]
) -> float:
    return Margins(formula, [*pose[:2]], [*pose[2:]]).radius(dict(variables))
