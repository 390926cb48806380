"""Which actions would take a base where its laser does not look."""

import math

import numpy as np
import torch
from torch import Tensor

from beamplan_ros.models.model import Model
from beamplan_ros.models.rollouts import Options
from beamplan_ros.search.backends.decoders import fastest_rollouts
from beamplan_ros.search.constants import CONE, PROBING_TICKS, SETTLED, SETTLING_TICKS, TRAVELS

_STARTS = 12  # States from which the robot is told to rest.


class BlindSectors:
    """The model says where each action leads, so nothing is assumed of what a command means.

    The bounds hold for a whole plan, since the laser turns with the base. So a base may turn round
    and drive on, and may not reverse.
    """

    @torch.no_grad()
    def __init__(self, model: Model, position: list[int]) -> None:
        """position: the indices of x and y in the state."""
        self._model = model
        self._position = position
        pool, info = model.logged_actions, model.info
        # [2 * M + 1, M]: each action at its least, then each at its greatest, and last none.
        least, greatest = pool.amin(dim=0).clamp(max=0), pool.amax(dim=0).clamp(min=0)
        self._actions = torch.vstack([least.diag(), greatest.diag(), torch.zeros_like(least)])
        self._rollouts = fastest_rollouts(model, Options(len(self._actions), info.context_size))

        size = (_STARTS, len(info.state_min))
        starts = np.random.default_rng(0).uniform(info.state_min, info.state_max, size)
        starts -= model.profile.origin
        ends = np.vstack([self._hold(it, self._actions[-1:], SETTLING_TICKS) for it in starts])
        self._settles = ends.std(axis=0) < SETTLED * starts.std(axis=0)
        self._rest = ends.mean(axis=0)

    def action_bounds(self, state: np.ndarray, sectors: np.ndarray) -> np.ndarray:
        """Return the least and the greatest action [2, M], at a state [N] with sectors [K, 2]."""
        # From rest, or a turn would seem to move a driving base sideways.
        ends = self._hold(np.where(self._settles, self._rest, state), self._actions, PROBING_TICKS)
        x, y = (ends[:-1] - ends[-1])[:, self._position].T
        travels = np.hypot(x, y) > TRAVELS * np.hypot(x, y).max()
        first, width = sectors.T
        is_blind = (np.arctan2(y, x)[:, None] + CONE - first) % math.tau < width + 2 * CONE
        barred = (travels & is_blind.any(axis=1)).reshape(2, -1)
        return np.where(barred, 0, [[-np.inf], [np.inf]])

    def _hold(self, state: np.ndarray, actions: Tensor, ticks: int) -> np.ndarray:
        """Return where actions [rows, M] lead from a state [N], after commands of rest."""
        model, rollouts, profile = self._model, self._rollouts, self._model.profile
        rest = profile.paired_command(state + profile.origin) * profile.relative
        window = model.window_of(state, (), rest, model.info.context_size)
        rollouts.start(actions.new_tensor(window), model.unlimited)
        rollouts.select(actions.new_zeros(len(actions), dtype=torch.long))
        for _ in range(ticks):
            rollouts.act(model.commands_of(rollouts.commands, actions))
            rollouts.advance()
        return rollouts.states.cpu().numpy()
