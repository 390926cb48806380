"""How far the robot is from where it is going. Importing this needs no torch."""

import numpy as np

from beamplan_ros.models.info import ModelInfo
from beamplan_ros.search.plan import Situation, goal_vector
from beamplan_ros.search.settings import SearchSettings


def distance_left(info: ModelInfo, settings: SearchSettings, situation: Situation) -> float | None:
    """Return the way to the path's end or else to the goal, in tolerances; None with neither."""
    tolerance, scene = np.maximum(settings.tolerance_for(info), 1e-30), situation.scene
    formula = settings.formula_for(info) if settings.objective == "cost" else None
    if formula and scene.to_path_end is not None:
        read = formula.signals_of(formula.first("project") or 0)
        of_position = [tolerance[index] for index in read if index < len(tolerance)]
        if settings.goal_tolerance is None:
            of_position = [scene.travel * info.profile.tolerance_ticks]
        return scene.to_path_end / max(min(of_position, default=0.0), 1e-30)
    errors = np.abs(situation.state - goal_vector(situation.goal, len(tolerance))) / tolerance
    return None if np.isnan(errors).all() else float(np.nanmax(errors))
