"""Plain behaviour cloning: the baseline that imitation must match."""

from collections.abc import Callable

import numpy as np
import torch

from beamplan_ros.models.mlp import mlp

_WIDTH = 256
_BATCH_SIZE = 256
_LEARNING_RATE = 1e-3


@torch.enable_grad()
def clone(
    states: np.ndarray, actions: np.ndarray, updates: int, seed: int = 0
) -> Callable[[np.ndarray], np.ndarray]:
    """Fit an MLP by least squares. Return it, from states [..., N] to actions [..., M]."""
    state_mean, action_mean = states.mean(axis=0, dtype=float), actions.mean(axis=0, dtype=float)
    state_std = np.where(np.ptp(states, axis=0) > 0, states.std(axis=0, dtype=float), np.inf)
    action_std = actions.std(axis=0, dtype=float).clip(min=1e-12)

    def inputs_of(values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy((values - state_mean) / state_std).float()

    inputs, targets = inputs_of(states), torch.from_numpy((actions - action_mean) / action_std)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        net = mlp(len(state_mean), _WIDTH, _WIDTH, len(action_mean))
        batches = torch.randint(len(states), (updates, _BATCH_SIZE))
    optimizer = torch.optim.Adam(net.parameters(), _LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, updates)
    for rows in batches:
        optimizer.zero_grad()
        (net(inputs[rows]) - targets[rows]).square().mean().backward()
        optimizer.step()
        schedule.step()
    net.requires_grad_(False)
    return lambda values: net(inputs_of(values)).numpy() * action_std + action_mean
