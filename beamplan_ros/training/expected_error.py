"""Learning where the trained dynamics are wrong, so that `reward` can keep away from there."""

import torch

from beamplan_ros.models.compact import Compact
from beamplan_ros.models.compact_networks import Batch

# In typical steps. Without it, a nearly exact model would avoid errors that do no harm.
_LEAST_UNIT = 0.05
_LEARNING_RATE = 1e-2


def fit_expected_error(model: Compact, batch: Batch, updates: int) -> None:
    """Fit `model.expected_error` to the errors in `batch`, which should be large."""
    assert model.error_net
    with torch.no_grad():
        errors = model.dynamics(batch.windows, batch.commands) - batch.changes
        # Capped, or a jump, such as a relocalisation, would outweigh all else.
        sizes = (errors / errors.new_tensor(model.profile.typical_step)).abs().clamp(max=1)
        sizes, weights = sizes.mean(dim=1), batch.weights[:, 0]
        usual = float(sizes @ weights / weights.sum().clamp(min=1))
        # Centred, since a cost at every step would make an ending look like a relief.
        targets = (sizes - usual) / max(usual, _LEAST_UNIT)

    optimizer = torch.optim.Adam(model.error_net.parameters(), fused=True)
    generator = torch.Generator().manual_seed(0)
    for update in range(updates):
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * (1 - update / updates)
        rows = torch.randint(len(targets), (model.batch_size,), generator=generator)
        predicted = model.expected_error(batch.windows[rows], batch.commands[rows])
        optimizer.zero_grad()
        ((predicted - targets[rows]).square() * weights[rows]).mean().backward()
        optimizer.step()
