"""What the next state and the logs' actions depend on: the past, and which present values."""

import numpy as np
import torch
from torch import Tensor

from beamplan_ros.training.regression import Regression, standardized
from beamplan_ros.training.steps import Steps

PAST_MATTERS = 3.0  # A hidden velocity gives a far greater gain, and a full state a far smaller.
_PAST_HELPS_ACTIONS = 1.5  # A factor on their squared error.
_VALUE_MATTERS = 1.1  # Hiding it raises some error by this factor.
_PROBES = 4  # That factor is their mean. One alone may lean on a position by chance.
_FEWEST_ROWS = 100
_ERROR_FLOOR = 0.01  # Of a change's variance: less than this is as good as none.


class _Probe:
    """Predicts `targets` [S, n], at unit scale, from `columns` [S, k] and their past."""

    def __init__(
        self,
        steps: Steps,
        rows: np.ndarray,
        columns: Tensor,
        targets: np.ndarray,
        memory: int,
        updates: int,
    ) -> None:
        self._targets = torch.zeros(targets.shape)
        self._targets[rows] = standardized(targets[rows])
        fitted, self._tested = np.split(rows, [int(0.9 * len(rows))])
        self._regression = Regression(steps, columns, memory, outputs=self._targets.shape[1])
        for rate in (5e-3, 5e-3, 1e-3):
            self._regression.fit(fitted, self._targets, -(-updates // 6), rate)

    def errors(self) -> Tensor:
        """Return the mean squared errors [N] on rows that it was not fitted to."""
        errors = self._regression.predict(self._tested) - self._targets[self._tested]
        return errors.square().mean(dim=0) + _ERROR_FLOOR


def gain_from_past(steps: Steps, memory: int, updates: int) -> float:
    """Return the factor by which reading `memory` past steps cuts the next state's error."""
    rows = steps.sample(before=memory, after=1)
    if len(rows) < _FEWEST_ROWS:
        return 1.0
    columns = standardized(np.hstack([steps.states, steps.actions]))
    without, within = (
        _Probe(steps, rows, columns, steps.changes(), past, updates).errors()
        for past in (0, memory)
    )
    return float((without / within).max())


def actions_need_past(steps: Steps, memory: int, updates: int) -> bool:
    """Whether the logs' actions depend on more than the state, as on a speed that it lacks."""
    rows = steps.sample(before=memory)
    if not memory or len(rows) < _FEWEST_ROWS:
        return False
    without, within = (
        _Probe(steps, rows, standardized(_with_changes(steps, it)), steps.actions, 0, updates)
        for it in (0, memory)
    )
    return bool((without.errors() / within.errors()).mean() > _PAST_HELPS_ACTIONS)


def _with_changes(steps: Steps, memory: int) -> np.ndarray:
    """Return each state and its last changes [S, (1 + memory) * N]."""
    past, known = steps.around(np.arange(len(steps)), range(-memory, 0))
    changes = steps.changes()[past] * known[..., None]
    return np.hstack([steps.states, changes.reshape(len(steps), -1)])


def probe_dynamics(
    steps: Steps, commands: np.ndarray, most_memory: int, updates: int
) -> tuple[int, np.ndarray]:
    """Return how many past changes `compact` should read, and which state values [N] matter.

    commands: [S, k], what its dynamics are told of the present and the last commands. The memory is
    as short as will do, since a longer one also tells which controller made the log.
    """
    rows, state_dim = steps.sample(before=most_memory, after=1), steps.states.shape[1]
    if len(rows) < _FEWEST_ROWS:
        return 0, np.ones(state_dim, bool)
    probes = {}
    for memory in sorted({0, 1, most_memory}):
        columns = standardized(np.hstack([_with_changes(steps, memory), commands]))
        probes[memory] = _Probe(steps, rows, columns, steps.changes(), 0, updates), columns
    least = probes[most_memory][0].errors()
    memory = next(m for m, (it, _) in probes.items() if (it.errors() / least).max() < PAST_MATTERS)

    # A base moves alike wherever it is. If it reads no position, its model does so too.
    probe, columns = probes[memory]
    others = (_Probe(steps, rows, columns, steps.changes(), 0, updates) for _ in range(_PROBES - 1))
    several = [probe, *others]
    errors, matters = torch.stack([it.errors() for it in several]), np.zeros(state_dim, bool)
    for index in range(state_dim):
        values, columns[:, index] = columns[:, index].clone(), 0
        ratios = torch.stack([it.errors() for it in several]) / errors
        matters[index] = ratios.mean(dim=0).max() > _VALUE_MATTERS
        if matters[index]:
            columns[:, index] = values
    return memory, matters
