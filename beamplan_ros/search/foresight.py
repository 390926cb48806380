"""How far a search for a goal or a cost must look.

A detour pays only at the horizon, so it needs long steps and a λ of 1. But the first action is then
chosen by the luck of the far steps, so a robot that needs no detour tracks better without them.
"""

import numpy as np

from beamplan_ros.models.angles import nearest
from beamplan_ros.models.info import ModelInfo
from beamplan_ros.search.constants import NEAR_GOAL
from beamplan_ros.search.navigation.guide import Guide
from beamplan_ros.search.plan import Situation, goal_vector
from beamplan_ros.search.settings import SearchSettings


class Foresight:
    def __init__(
        self, info: ModelInfo, settings: SearchSettings, guide: Guide, is_unstable: bool
    ) -> None:
        """An unstable robot must first move the wrong way, however near its goal is."""
        self._profile = info.profile
        self._stride = settings.stride_for(info)
        self._has_goal = settings.objective == "goal"
        self._follows_path = settings.follows_path(info)
        self._guide = guide
        self._is_unstable = is_unstable

    def is_tracking(self, situation: Situation) -> bool:
        """Whether short steps serve the goal better than long ones."""
        if situation.reference is not None:
            return True
        is_direct = not (self._is_unstable or self._guide.manoeuvres)
        return is_direct and self._steps_to_goal(situation) <= NEAR_GOAL[0]

    def far_sight(self, situation: Situation, has_cost_to_go: bool) -> float:
        """Return 1 where the robot may need a detour, and 0 where it cannot."""
        guide = self._guide
        if all(self._profile.relative):
            return 0.0
        if self._is_unstable:
            return 1.0
        if self._follows_path:
            return guide.slowness(situation) if has_cost_to_go else 0.0
        if not self._has_goal or (has_cost_to_go and guide.manoeuvres):
            return 1.0
        by_distance = float(np.interp(self._steps_to_goal(situation), NEAR_GOAL, (0, 1)))
        return max(by_distance, guide.slowness(situation) if guide.manoeuvres else 0.0)

    def _steps_to_goal(self, situation: Situation) -> float:
        """In planned steps, for the value that is furthest."""
        profile, reference = self._profile, situation.reference
        goal = goal_vector(situation.goal, len(situation.state))
        offset = situation.state - (goal if reference is None else reference[0])
        ticks = np.abs(nearest(offset, 0, profile.state_periods)) / profile.typical_step
        return float(np.fmax.reduce(ticks)) / self._stride
