"""From the actions that a search wants to the commands that the robot would get."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from beamplan_ros.models.model import Model
from beamplan_ros.search.plan import ActionRange
from beamplan_ros.search.request import Request


class Limiter:
    """Applies, in turn: the bounds on actions, a position's lead over its joint, rate and range."""

    def __init__(self, model: Model, action_range: ActionRange) -> None:
        self._model = model
        profile = model.profile

        def tensor(values: ArrayLike) -> Tensor:
            return torch.tensor(np.array(values), device=model.device, dtype=torch.float32)

        self.low, self.high = map(tensor, action_range)
        self.pairing = tensor(profile.pairing[:-1])

    def __call__(
        self, request: Request[Tensor], states: Tensor, last: Tensor, actions: Tensor
    ) -> Tensor:
        """Map actions [rows, M] to commands, at states [rows, N] after the commands `last`."""
        wanted, step = actions.clamp(*request.action_bounds), request.max_change
        if any(self._model.profile.relative):
            bounds = (bound.addmm(states, self.pairing) for bound in request.lead_bounds)
            wanted = self._model.commands_of(last, wanted).clamp_(*bounds)
        return wanted.clamp(last - step, last + step).clamp_(self.low, self.high)
