"""A formula at the measured state: its values, and how fast they change. This needs no torch."""

import math
from typing import Any

import numpy as np

from beamplan_ros.expressions import NUMPY_OPERATIONS, Formula
from beamplan_ros.models.profile import RobotProfile
from beamplan_ros.search.constants import BAND, BELOW_CLEARANCE, OVERSHOOT
from beamplan_ros.search.costs.scene import FREE_SPACE, MAX_COORDINATE, Scene, project


class Sensitivity:
    """A formula's results at one state, and how far a typical step moves each."""

    def __init__(
        self, formula: Formula, profile: RobotProfile, state: np.ndarray, scene: Scene
    ) -> None:
        self._formula = formula
        self._scene = scene
        signals = np.append(state, profile.paired_command(state))
        steps = np.eye(len(signals), len(profile.typical_step)) * profile.typical_step
        tried = signals[:, None] + np.column_stack([np.zeros(len(signals)), steps, -steps])
        scalars = np.outer(formula.scalars(scene.variables), np.ones(tried.shape[1]))
        size = formula.dimensions.get("clearance")  # A polygon's heading may follow.
        distances: dict[str, Any] = {
            "clearance": lambda *pose: self._clearance(pose[:size]) + _moved(*pose[:size]),
            "project": lambda *point: self._on_path(np.array(point)[:, 0]),
            "path_distance": lambda x, y, on_path, *z: on_path[0] + _moved(x, y, *z),
            "path_remaining": lambda x, y, on_path, *z: on_path[1] + _moved(x, y, *z),
        }
        with np.errstate(all="ignore"):
            self._results = formula.evaluate(tried, scalars, NUMPY_OPERATIONS | distances)

    def value(self, place: int) -> float:
        return float(self._results[place][0])

    def travel(self, place: int) -> float:
        with np.errstate(all="ignore"):
            changes = np.abs(self._results[place][1:] - self._results[place][0]).reshape(2, -1)
        # The smaller way, since an angle may wrap round or a condition switch on the other.
        smaller = changes.min(axis=0)
        return math.hypot(*smaller[np.isfinite(smaller)])

    def position(self, operation: str) -> tuple[np.ndarray, float]:
        """Return the point at which `operation` is first asked, and its travel in a tick."""
        formula = self._formula
        instruction = formula.instructions[formula.first(operation) or 0]
        places = instruction.arguments[: formula.dimensions[operation]]
        point = np.nan_to_num([*map(self.value, places)])
        return point.clip(-MAX_COORDINATE, MAX_COORDINATE), math.hypot(*map(self.travel, places))

    def bands(self) -> list[float]:
        """For each constraint, the margin that keeps noise and model error from breaking it."""
        return [BAND * self.travel(place) for place in self._formula.margins]

    def priorities(self) -> list[float]:
        """For each constraint, how it ranks where no plan meets them all.

        Those on clearance come first, then those that hold now, and last those already violated.
        """
        return [*map(self._priority, self._formula.margins)]

    def _priority(self, place: int) -> float:
        if math.isnan(margin := self.value(place)):
            return 0.0
        if any(it.operation == "clearance" for it in self._formula.needed_for(place)):
            return 1.0
        return BELOW_CLEARANCE * (margin >= -OVERSHOOT * self.travel(place))

    def _clearance(self, tried: tuple[np.ndarray, ...]) -> float:
        point = np.array(tried)[:, 0]
        squares = np.square(self._scene.obstacles.reshape(-1, len(point)) - point).sum(axis=1)
        return min(np.sqrt(squares.min(initial=np.inf)), self._scene.known_circle[-1], FREE_SPACE)

    def _on_path(self, point: np.ndarray) -> tuple[float, float]:
        """Return the distance to the path, and the length that remains from there."""
        if (path := self._scene.path) is None:
            return 0.0, 0.0
        distances, remaining = project(point, path[:, :-1], path[:, -1])
        return distances.min(), remaining[distances.argmin()]


def _moved(*coordinates: np.ndarray) -> np.ndarray:
    """A distance to the scene changes by at most so much."""
    return np.linalg.norm([it - it[0] for it in coordinates], axis=0)
