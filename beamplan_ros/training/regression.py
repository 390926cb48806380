"""A small, quickly fitted network, for the questions that are asked of logs before training."""

import numpy as np
import torch
from torch import Tensor

from beamplan_ros.models.mlp import mlp
from beamplan_ros.models.token_model import HELPER_WIDTH
from beamplan_ros.training.steps import Steps

_BATCH_SIZE = 256
_CHUNK = 4096


def standardized(values: np.ndarray) -> Tensor:
    """Return values [S, k] with each column at zero mean and unit standard deviation."""
    std = values.std(axis=0, dtype=np.float64).astype(np.float32)
    centred = values - values.mean(axis=0, dtype=np.float64).astype(np.float32)
    centred /= np.where(std > 0, std, 1)
    return torch.from_numpy(centred)


class Regression:
    """Maps a step's `columns` [S, k], and those of the `memory` steps before it, to a target."""

    def __init__(self, steps: Steps, columns: Tensor, memory: int, outputs: int) -> None:
        self._steps = steps
        self._columns = columns
        self._offsets = range(-memory, 1)
        self.net = mlp((memory + 1) * columns.shape[1], HELPER_WIDTH, HELPER_WIDTH, outputs)
        self._optimizer = torch.optim.Adam(self.net.parameters(), fused=True)

    @torch.enable_grad()
    def fit(self, rows: np.ndarray, targets: Tensor, updates: int, rate: float) -> None:
        """Learn targets [S, outputs] at `rows`, by least squares."""
        self._optimizer.param_groups[0]["lr"] = rate
        for draw in torch.randint(len(rows), (updates, _BATCH_SIZE)).numpy():
            error = targets[rows[draw]] - self._predict(rows[draw])
            self._optimizer.zero_grad()
            error.square().mean().backward()
            self._optimizer.step()

    @torch.no_grad()
    def predict(self, rows: np.ndarray) -> Tensor:
        """Return the predictions [rows, outputs]."""
        return torch.cat([self._predict(rows[i : i + _CHUNK]) for i in range(0, len(rows), _CHUNK)])

    def _predict(self, rows: np.ndarray) -> Tensor:
        window = self._columns[self._steps.around(rows, self._offsets)[0]]  # [rows, memory + 1, k]
        window[:, :-1] -= window[:, -1:]
        return self.net(window.flatten(1))
