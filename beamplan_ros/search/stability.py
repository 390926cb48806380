"""Whether a robot must be balanced, and what a plan for it pays for leaving its logs."""

import numpy as np
import torch

from beamplan_ros.models.features import RANGE_MARGIN
from beamplan_ros.models.model import Model
from beamplan_ros.models.profile import MAX_STOP_TICKS
from beamplan_ros.models.rollouts import Options
from beamplan_ros.search.constants import FAR_MARGIN, OUTSIDE_COST
from beamplan_ros.search.plan import Situation, goal_vector


class Stability:
    """Of a robot that does not come to rest by itself. For any other, it changes nothing."""

    def __init__(self, model: Model) -> None:
        info, profile = model.info, model.profile
        logged = np.array([info.state_min, info.state_max])
        outward = np.outer([-1, 1], np.ptp(logged, axis=0))
        self._range = logged + RANGE_MARGIN * outward
        self._far_range = logged + FAR_MARGIN * outward
        # Beyond the logs a model is blind, so a plan would let such a robot fall to gain speed.
        may_run_away = not (profile.stop_ticks or profile.binned_states or all(profile.relative))
        is_guarded = np.logical_and(profile.dynamics_inputs, may_run_away)
        is_guarded &= np.equal(profile.state_periods, 0)
        self._costs = OUTSIDE_COST * is_guarded / profile.typical_step
        self.is_unstable = False
        if is_guarded.any():
            last = _left_alone(model, logged.mean(axis=0))
            self.is_unstable = bool((last != last.clip(*self._range))[is_guarded].any())

    def outside_costs(self, state: np.ndarray) -> np.ndarray:
        """Return those [N] of a unit. A robot that is somewhere else altogether is left there."""
        return self._costs * (state == state.clip(*self._far_range))

    def trusted_range(self, situation: Situation) -> np.ndarray:
        """Return that [2, N] of the states, which holds the goal."""
        goal = goal_vector(situation.goal, len(situation.state))
        return np.array([np.fmin(self._range[0], goal), np.fmax(self._range[1], goal)])


@torch.no_grad()
def _left_alone(model: Model, state: np.ndarray) -> np.ndarray:
    """Return where the robot ends [N] from `state`, under the logs' median action."""
    profile, context_size = model.profile, model.info.context_size
    action = model.logged_actions.median(dim=0, keepdim=True).values
    command = np.where(profile.relative, profile.paired_command(state), action[0].cpu())
    window = model.window_of(state - profile.origin, (), command, context_size)
    rollouts = model.rollouts(Options(1, context_size))
    rollouts.start(action.new_tensor(window), model.unlimited)
    for _ in range(MAX_STOP_TICKS):
        rollouts.act(model.commands_of(rollouts.commands, action))
        rollouts.advance()
    return rollouts.states[0].cpu().numpy() + profile.origin
