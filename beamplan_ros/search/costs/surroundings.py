"""What the user has said of the robot's surroundings, kept from one plan to the next."""

from collections.abc import Mapping
from copy import copy

import numpy as np

from beamplan_ros.models.info import ModelInfo
from beamplan_ros.search.costs.scene import (
    SEGMENTS_A_STEP,
    Path,
    Scene,
    nearest_obstacles,
    section_size,
)
from beamplan_ros.search.costs.sensitivity import Sensitivity
from beamplan_ros.search.settings import SearchSettings


class Surroundings:
    """The obstacles, the path and the progress along it."""

    def __init__(self) -> None:
        self.obstacles = np.zeros((0, 2))
        self.known_radius = np.inf  # Around the robot. Nothing is known of what lies beyond.
        self.blind_sectors = np.zeros((0, 2))
        self.path: Path | None = None

    def copy(self) -> "Surroundings":
        other = copy(self)
        other.path = copy(self.path)
        return other

    def follow(self, points: np.ndarray) -> None:
        """Take a path [K, 2]. An equal one keeps its progress."""
        if self.path is None or not np.array_equal(points, self.path.points):
            self.path = Path(points)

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
        if formula.first("clearance") is not None:
            position, _ = sensitivity.position("clearance")
            near, radius = nearest_obstacles(self.obstacles, position)
            circle = (*position.tolist(), min(radius, self.known_radius))
            scene = scene._replace(
                obstacles=near, known_circle=circle, blind_sectors=self.blind_sectors
            )
        if formula.first("project") is not None and self.path is not None:
            position, travel = sensitivity.position("project")
            if len(self.path.points) == 0:  # Cancelled, so the robot stops where it is.
                self.path = Path(position[None])
            # `likelihood` carries no progress, so its whole plan must lie in the first segments.
            whole_plan = settings.horizon * (settings.objective == "likelihood")
            ticks = max(settings.stride_for(info), SEGMENTS_A_STEP, whole_plan)
            spacing = max(ticks * travel / SEGMENTS_A_STEP, 1e-6)
            section, to_end = self.path.advance(position, spacing, section_size(settings.horizon))
            scene = scene._replace(path=section, to_path_end=to_end, travel=travel)
        return scene
