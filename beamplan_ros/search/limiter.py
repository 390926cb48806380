"""From the moves that a search wants to the commands that the robot would get."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from beamplan_ros.models.compact import Compact
from beamplan_ros.search.plan import ActionRange
from beamplan_ros.search.request import Request

_LEAD_MARGIN = 1.5  # Of the logs' largest change in one tick.


class Limiter:
    """Applies, in turn: the bounds on moves, a position's lead over its joint, rate and range."""

    def __init__(self, model: Compact, action_range: ActionRange) -> None:
        self._model, profile = model, model.profile
        centres = model.tokenizer.centres[model.layout.action_slots]
        lead = profile.pairing_error + _LEAD_MARGIN * np.abs(centres).max(axis=1)
        lead = np.where(profile.relative, lead, np.inf)
        pairing = np.array(profile.pairing)

        def tensor(values: ArrayLike) -> Tensor:
            return torch.tensor(np.array(values), device=model.device, dtype=torch.float32)

        self.low, self.high = map(tensor, action_range)
        self.pairing = tensor(pairing[:-1])
        self.lead_bounds = tensor(pairing[-1] - lead), tensor(pairing[-1] + lead)

    def __call__(self, windows: Tensor, moves: Tensor, request: Request[Tensor]) -> Tensor:
        """Map windows [rows, W] and moves [rows, M] to commands [rows, M]."""
        model, max_change = self._model, request.max_change
        moves = moves.clamp(*request.move_bounds)
        last = model.window.last_command(windows)
        if any(model.profile.relative):
            state = model.window.state(windows)
            bounds = (bound.addmm(state, self.pairing) for bound in self.lead_bounds)
            moves = moves.addcmul(last, model.relative).clamp_(*bounds)
        return moves.clamp(last - max_change, last + max_change).clamp_(self.low, self.high)
