"""Which moves would take a base where its laser does not look."""

import math

import numpy as np
import torch

from beamplan_ros.models.compact import Compact

_CONE = math.radians(25)  # To either side of its direction of travel, a base must see this far.
_SETTLING_TICKS = 40  # In which speeds die away.
_SETTLED = 0.1  # Of a value's standard deviation, once the robot has been told to rest.
_PROBING_TICKS = 6  # Longer than any delay that a model can learn.
_TRAVELS = 0.2  # Of the furthest that a move takes the base. A move that does less only turns it.


class BlindSectors:
    """The model says where each move leads, so nothing is assumed of what a command means.

    The bounds hold for a whole plan, since the laser turns with the base. So a base may turn round
    and drive on, and may not reverse.
    """

    @torch.no_grad()
    def __init__(self, model: Compact, position: list[int]) -> None:
        """position: the indices of x and y in the state."""
        self._model = model
        self._position = position
        pool, info = model.logged_moves, model.info
        # [2 * M + 1, M]: each move at its least, then each at its greatest, and last none.
        least, greatest = pool.amin(dim=0).clamp(max=0), pool.amax(dim=0).clamp(min=0)
        self._moves = torch.vstack([least.diag(), greatest.diag(), torch.zeros_like(least)])

        size = (64, len(info.state_min))
        starts = np.random.default_rng(0).uniform(info.state_min, info.state_max, size)
        starts -= model.profile.origin
        ends = self._hold(starts, pool.new_zeros(len(starts), pool.shape[1]), _SETTLING_TICKS)
        self._settles = ends.std(axis=0) < _SETTLED * starts.std(axis=0)
        self._rest = ends.mean(axis=0)

    def move_bounds(self, window: np.ndarray, sectors: np.ndarray) -> np.ndarray:
        """Return the least and the greatest move [2, M], at a window [W] with sectors [K, 2]."""
        # From rest, or a turn would seem to move a driving base sideways.
        state = np.where(self._settles, self._rest, window[: len(self._rest)])
        ends = self._hold(np.tile(state, (len(self._moves), 1)), self._moves, _PROBING_TICKS)
        x, y = (ends[:-1] - ends[-1])[:, self._position].T
        travels = np.hypot(x, y) > _TRAVELS * np.hypot(x, y).max()
        first, width = sectors.T
        is_blind = (np.arctan2(y, x)[:, None] + _CONE - first) % math.tau < width + 2 * _CONE
        barred = (travels & is_blind.any(axis=1)).reshape(2, -1)
        return np.where(barred, 0, [[-np.inf], [np.inf]])

    def _hold(self, states: np.ndarray, moves: torch.Tensor, ticks: int) -> np.ndarray:
        """Return where moves [rows, M] lead from states [rows, N], after commands of rest."""
        model, layout = self._model, self._model.window
        rest = model.profile.paired_command(states + model.profile.origin) * model.profile.relative
        past_states, past_commands = (
            it[:, None].repeat(count, axis=1)
            for it, count in ((states, layout.past + 1), (rest, layout.past))
        )
        built = layout.build(past_states, past_commands, np.zeros(len(states), int))
        windows = torch.from_numpy(built).to(moves.device)
        for _ in range(ticks):
            commands = model.commands(windows, moves)
            changes = model.dynamics(windows, commands)
            windows = layout.slide(windows, commands, changes, layout.context_size)
        return layout.state(windows).cpu().numpy()
