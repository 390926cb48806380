"""Which state values are functions of those that the commands move, as a tip is of the joints."""

import numpy as np
import torch
from torch import Tensor

from beamplan_ros.models.compact_networks import Jacobian
from beamplan_ros.training.command_kinds import CommandKinds
from beamplan_ros.training.statistics import correlations, unit_scale
from beamplan_ros.training.steps import Steps

_MOVED = 0.7  # A correlation of a value's change with an action.
_WORTH_A_JACOBIAN = 0.5  # It must leave less than this share of a linear model's error.
_FEWEST_ROWS = 100
_BATCH_SIZE = 256
_LEARNING_RATE = 1e-2


def find_dependents(
    steps: Steps, kinds: CommandKinds, commands: np.ndarray, updates: int
) -> tuple[list[int], list[int]]:
    """Return the indices of the sources and of their dependents; or else none of either.

    commands: [S, k], what the dynamics are told of the commands. The first M are the actions.
    """
    rows, moving = steps.sample(after=1), np.flatnonzero(kinds.relative | kinds.velocity)
    if len(rows) < _FEWEST_ROWS:
        return [], []
    changes = steps.changes()[rows]
    moved = np.abs(correlations(commands[rows][:, moving], changes)) * ~kinds.rates
    sources = sorted({int(it.argmax()) for it in moved if it.max() > _MOVED})
    others = [int(it) for it in np.flatnonzero(~kinds.rates) if it not in sources]
    if not (sources and others):
        return [], []

    fitted = int(0.9 * len(rows))
    terms = unit_scale(np.hstack([steps.states[rows], commands[rows], changes[:, sources]]))
    targets = changes[:, others] - changes[:, others].mean(axis=0)
    line = np.linalg.lstsq(terms[:fitted], targets[:fitted], rcond=1e-6)[0]
    linear_errors = np.abs(terms[fitted:] @ line - targets[fitted:]).mean(axis=0)

    jacobian = Jacobian(changes.shape[1], sources, others)
    states, after = torch.from_numpy(steps.states[rows]), torch.from_numpy(changes)
    fit_jacobian(jacobian, states[:fitted], after[:fitted], updates)
    with torch.no_grad():
        predicted = jacobian(states[fitted:], after[fitted:]).numpy()
    errors = np.abs(predicted - changes[fitted:, others]).mean(axis=0)
    dependents = np.compress(errors < _WORTH_A_JACOBIAN * linear_errors, others).tolist()
    return sources if dependents else [], dependents


@torch.enable_grad()
def fit_jacobian(jacobian: Jacobian, states: Tensor, changes: Tensor, updates: int) -> None:
    """Fit it to states [rows, N] and the changes [rows, N] that followed them."""
    sizes = changes.square().mean(dim=0).sqrt().clamp(min=1e-12)
    units = sizes[jacobian.dependents]
    jacobian.features.fit(torch.eye(len(sizes))[:, jacobian.sources], states)
    jacobian.scale.copy_((units[:, None] / sizes[jacobian.sources]).flatten())
    optimizer = torch.optim.Adam(jacobian.parameters(), fused=True)
    for update, rows in enumerate(torch.randint(len(states), (updates, _BATCH_SIZE))):
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * (1 - update / updates)
        errors = jacobian(states[rows], changes[rows]) - changes[rows][:, jacobian.dependents]
        optimizer.zero_grad()
        (errors / units).abs().mean().backward()
        optimizer.step()
