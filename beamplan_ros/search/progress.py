"""How far the robot is from where it is going. Importing this needs no torch."""

import math

import numpy as np

from beamplan_ros.models.angles import nearest
from beamplan_ros.models.info import ModelInfo
from beamplan_ros.search.constants import PROGRESS_CELLS
from beamplan_ros.search.plan import Situation, goal_vector, heading_of
from beamplan_ros.search.settings import SearchSettings


def distance_left(info: ModelInfo, settings: SearchSettings, situation: Situation) -> float | None:
    """Return the way to the path's end or else to the goal, in tolerances; None with neither."""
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
            return max(left, abs(turn) / tolerance[columns].max())
        return left
    if situation.reference is not None:  # It may pass its own end on the way.
        return None
    offset = situation.state - goal_vector(situation.goal, len(tolerance))
    errors = np.abs(nearest(offset, 0, info.profile.state_periods)) / tolerance
    return None if np.isnan(errors).all() else float(np.nanmax(errors))


class ProgressMonitor:
    """A robot makes progress when it comes nearer than ever, or when its cost-to-go falls.

    Round an obstacle it does only the second. That rises when a new obstacle is seen, so it counts
    from its highest since the last progress.
    """

    def __init__(self) -> None:
        self._progressed_s: float | None = None
        self._nearest = math.inf
        self._highest = -math.inf
        self._last_left = self._last_cost = 0.0
        self._since_rebase = 2  # Calls of `waited_s`.

    def rebase(self) -> None:
        """The way has changed. Its jump counts for nothing, and what was gained before it stays."""
        self._since_rebase = 0

    def waited_s(self, left: float, cost_to_go: float | None, now_s: float) -> float:
        """Return the time since the last progress.

        left: in tolerances. cost_to_go: in cells, by the plan before, so it jumps a call later.
        """
        if self._since_rebase == 0:
            self._nearest += left - self._last_left
        if cost_to_go is not None:
            self._highest += (cost_to_go - self._last_cost) * (self._since_rebase < 2)
            self._last_cost = cost_to_go
        self._last_left = left
        self._since_rebase += 1
        has_fallen = cost_to_go is not None and cost_to_go < self._highest - PROGRESS_CELLS
        is_nearer = left < self._nearest - 1
        if self._progressed_s is None or is_nearer or has_fallen:
            self._progressed_s = now_s
            self._highest = -math.inf
        if is_nearer:
            self._nearest = left
        self._highest = max(self._highest, cost_to_go or -math.inf)
        return now_s - self._progressed_s
