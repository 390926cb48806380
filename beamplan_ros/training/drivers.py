"""Which episodes one behaviour policy drove, where logs mix several.

The mean of several drivers' actions is none of their gaits. So the policy imitates one of them.
"""

import numpy as np
import torch
from torch import Tensor, nn

from beamplan_ros.models.mlp import mlp
from beamplan_ros.models.token_model import HELPER_WIDTH
from beamplan_ros.training.regression import standardized
from beamplan_ros.training.steps import Steps

_CODE_SIZE = 8
# Noise and a cost keep a code from telling more of its episode than the actions need.
_CODE_NOISE, _CODE_COST = 0.3, 2e-3
_BATCH_SIZE = 512
_CANDIDATES = 64
_ALIKE = 4 * _CODE_NOISE  # The distance within which codes are one driver's.
_STRETCH, _ONE_HELD_OUT_OF = 25, 5  # Ticks, and stretches.
_TESTED_STEPS = 10_000
_ERROR_RATIOS = 1.15, 1.3  # Under another's code: what chance gives, and what a driver does.
_OTHERS = 0.01  # Their weight. They still teach the states to which only they went.


class _Drivers(nn.Module):
    """A policy that also reads a code, which it learns for each episode."""

    def __init__(self, state_dim: int, action_dim: int, episodes: int) -> None:
        super().__init__()
        self.net = mlp(state_dim + _CODE_SIZE, HELPER_WIDTH, HELPER_WIDTH, action_dim)
        self.codes = nn.Parameter(torch.zeros(episodes, _CODE_SIZE))

    def forward(self, states: Tensor, codes: Tensor) -> Tensor:
        """Map states [..., N] and codes that broadcast against them to actions [..., M]."""
        return self.net(torch.cat([states, codes.expand(*states.shape[:-1], -1)], dim=-1))

    @torch.enable_grad()
    def fit(self, states: Tensor, actions: Tensor, episodes: Tensor, updates: int) -> None:
        """states: [S, N]. actions: [S, M]. episodes: [S], the number of each step's."""
        optimizer = torch.optim.Adam(self.net.parameters(), 8e-3, fused=True)
        optimizer.add_param_group({"params": [self.codes], "lr": 5e-2})
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, updates)
        for rows in torch.randint(len(states), (updates, _BATCH_SIZE)):
            codes = self.codes.index_select(0, episodes[rows])
            predicted = self(states[rows], codes + _CODE_NOISE * torch.randn_like(codes))
            loss = (predicted - actions[rows]).abs().mean()
            optimizer.zero_grad()
            (loss + _CODE_COST * codes.square().sum(dim=1).mean()).backward()
            optimizer.step()
            schedule.step()


@torch.no_grad()
def merits_for_one_driver(
    steps: Steps, actions: np.ndarray, merits: np.ndarray, updates: int
) -> np.ndarray:
    """Return `merits` [S] that favour the driver whose steps have most of them in all.

    That is seldom the driver of the best episode, who may have too few steps to learn from.
    actions: [S, M]. With one driver, or a random one, they stay as they are.
    """
    rows = np.flatnonzero(steps.imitated)
    firsts, episodes = np.unique(steps.first[rows], return_inverse=True)
    is_held_out = np.arange(len(rows)) // _STRETCH % _ONE_HELD_OUT_OF == 1
    if len(firsts) < 2 or not is_held_out.any():
        return merits
    logged = standardized(steps.states[rows]), standardized(actions[rows]), torch.tensor(episodes)
    drivers = _Drivers(steps.states.shape[1], actions.shape[1], len(firsts))
    states, targets, numbers = (it[~is_held_out] for it in logged)
    drivers.fit(states, targets, numbers, updates)

    codes, totals = drivers.codes.numpy(), np.bincount(episodes, merits[rows])
    likeness = _likeness(codes[(-totals).argsort()[:_CANDIDATES], None], codes)  # [candidates, E]
    chosen = np.average(codes, axis=0, weights=likeness[(likeness @ totals).argmax()] * totals)
    strangeness = 1 - _likeness(chosen, codes)[episodes]

    # A code can also fit its episode's noise. Only a driver's own ways show in held-out steps.
    tested = np.flatnonzero(is_held_out)
    tested = tested[:: -(-len(tested) // _TESTED_STEPS)]
    states, targets, numbers = (it[tested] for it in logged)
    own, as_chosen = (
        (drivers(states, it) - targets).abs().mean(dim=1).numpy() @ strangeness[tested]
        for it in (drivers.codes[numbers], torch.tensor(chosen).float())
    )
    differ = np.interp(as_chosen / (own or 1), _ERROR_RATIOS, (0, 1))
    # What is left between one driver's episodes is largely luck, so they count more alike.
    favoured = merits ** np.float32(1 - differ / 2)
    favoured[rows] *= 1 - differ * (1 - _OTHERS) * strangeness
    return favoured


def _likeness(code: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return 1 for each of the codes [E, size] that is near, and 0 for each that is far."""
    return np.exp(-((np.linalg.norm(codes - code, axis=-1) / _ALIKE) ** 4))
