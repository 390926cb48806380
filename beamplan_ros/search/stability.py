"""Whether a robot must be balanced, and what a plan for it pays for leaving its logs."""

import numpy as np
import torch

from beamplan_ros.models.features import RANGE_MARGIN
from beamplan_ros.models.model import Model
from beamplan_ros.models.profile import MAX_STOP_TICKS
from beamplan_ros.models.rollouts import Options
from beamplan_ros.search.constants import OUTSIDE_COST


class Stability:
    """Of a robot that does not come to rest by itself. For any other, it changes nothing."""

    def __init__(self, model: Model) -> None:
        info, profile = model.info, model.profile
        low, high = np.array([info.state_min, info.state_max])
        self._range = np.array([low, high]) + RANGE_MARGIN * np.outer([-1, 1], high - low)
        # Beyond the logs a model is blind, so a plan would let such a robot fall to gain speed.
        may_run_away = not (profile.stop_ticks or profile.binned_states or all(profile.relative))
        is_guarded = np.logical_and(profile.dynamics_inputs, may_run_away)
        is_guarded &= np.equal(profile.state_periods, 0)
        self.outside_costs = OUTSIDE_COST * is_guarded / profile.typical_step  # [N], for a unit.
        self.is_unstable = False
        if is_guarded.any():
            last = _left_alone(model, (low + high) / 2)
            self.is_unstable = bool((last != last.clip(*self._range))[is_guarded].any())

    def trusted_range(self, goal: np.ndarray) -> np.ndarray:
        """Return that [2, N] of the states. It holds the goal [N], which is NaN where free."""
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
