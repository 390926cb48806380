"""How far the robot is from where it is going. Importing this needs no torch."""

import math
from typing import NamedTuple

import numpy as np

from beamplan_ros.models.angles import nearest
from beamplan_ros.models.info import ModelInfo
from beamplan_ros.search.constants import PROGRESS_CELLS
from beamplan_ros.search.plan import Situation, goal_vector, heading_of
from beamplan_ros.search.settings import SearchSettings


class Remaining(NamedTuple):
    """The way to the path's end or else to the goal, in tolerances."""

    worst: float  # Of all the values that count, the heading among them.
    position: float  # Of a base's position alone; 0 if the goal names none.

    @property
    def is_reached(self) -> bool:
        return self.worst <= 1


def remaining(info: ModelInfo, settings: SearchSettings, situation: Situation) -> Remaining | None:
    """Return None with neither a path nor a goal."""
    scene = situation.scene
    if situation.goal is None and scene.to_path_end is None:
        return None
    tolerance = np.maximum(settings.tolerance_for(info), 1e-30)
    formula = settings.formula_for(info) if settings.objective == "cost" else None
    if formula and scene.to_path_end is not None:
        read = formula.signals_of(formula.first("project") or 0)
        of_position = [tolerance[index] for index in read if index < len(tolerance)]
        if settings.goal_tolerance is None:
            of_position = [scene.travel * info.profile.tolerance_ticks]
        left = scene.to_path_end / max(min(of_position, default=0.0), 1e-30)
        if len(scene.leg_end) == 3 and (columns := settings.heading_for(info)):
            turn = math.remainder(heading_of(situation.state, columns) - scene.leg_end[2], math.tau)
            return Remaining(max(left, abs(turn) / tolerance[columns].max()), left)
        return Remaining(left, left)
    if situation.reference is not None:  # It may pass its own end on the way.
        return None
    offset = situation.state - goal_vector(situation.goal, len(tolerance))
    errors = np.abs(nearest(offset, 0, info.profile.state_periods)) / tolerance
    if np.isnan(errors).all():
        return None
    position = np.fmax.reduce(errors[settings.position_for(info)], initial=0)
    return Remaining(float(np.nanmax(errors)), float(position))


class ProgressMonitor:
    """A robot makes progress when it comes nearer than ever, or when its cost-to-go falls.

    A base's position also counts by itself, since it may have to turn away from the goal's heading
    to get there. Round an obstacle only the cost-to-go falls. That rises when a new obstacle is
    seen, so it counts from its highest since the last progress.
    """

    def __init__(self) -> None:
        self._progressed_s: float | None = None
        self._nearest = np.full(len(Remaining._fields), np.inf)
        self._highest = -math.inf
        self._last_left = Remaining(0, 0)
        self._last_cost = 0.0
        self._since_rebase = 2  # Calls of `waited_s`.

    def rebase(self) -> None:
        """The way has changed. Its jump counts for nothing, and what was gained before it stays."""
        self._since_rebase = 0

    def waited_s(self, left: Remaining, cost_to_go: float | None, now_s: float) -> float:
        """Return the time since the last progress.

        cost_to_go: in cells, by the plan before, so it jumps a call later.
        """
        if self._since_rebase == 0:
            self._nearest += np.subtract(left, self._last_left)
        if cost_to_go is not None:
            self._highest += (cost_to_go - self._last_cost) * (self._since_rebase < 2)
            self._last_cost = cost_to_go
        self._last_left = left
        self._since_rebase += 1
        has_fallen = cost_to_go is not None and cost_to_go < self._highest - PROGRESS_CELLS
        is_nearer = np.less(left, self._nearest - 1)
        if self._progressed_s is None or is_nearer.any() or has_fallen:
            self._progressed_s = now_s
            self._highest = -math.inf
        self._nearest = np.where(is_nearer, left, self._nearest)
        self._highest = max(self._highest, cost_to_go or -math.inf)
        return now_s - self._progressed_s
