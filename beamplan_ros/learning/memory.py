"""Whether a robot's state tells all, or its past has to be read too."""

import numpy as np
import torch

from beamplan_ros.learning.regression import Regression, standardized
from beamplan_ros.learning.steps import Steps


def gain_from_past(steps: Steps, memory: int, updates: int) -> float:
    """Return the factor by which reading `memory` past steps cuts the next state's error."""
    rows = np.flatnonzero(steps.has_next & (np.arange(len(steps)) - steps.first >= memory))
    if len(rows) < 100:
        return 1.0
    rows = rows[:: -(-len(rows) // 100_000)]
    columns = standardized(np.hstack([steps.states, steps.actions]))
    changes = torch.zeros(steps.states.shape)
    changes[rows] = standardized(steps.states[rows + 1] - steps.states[rows])
    fitted, tested = np.split(rows, [int(0.9 * len(rows))])
    errors = []
    for length in (0, memory):
        probe = Regression(steps, columns, length, outputs=changes.shape[1])
        for rate in (5e-3, 5e-3, 1e-3):
            probe.fit(fitted, changes, -(-updates // 6), rate)
        errors.append((probe.predict(tested) - changes[tested]).square().mean(dim=0) + 0.01)
    return float((errors[0] / errors[1]).max())
