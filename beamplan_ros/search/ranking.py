"""Keeping the best hypotheses, and finding out afterwards where they came from."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def best_indices(scores: Tensor, count: int) -> Tensor:
    """Return where the `count` highest of `scores` [n] are, best first; of equals, the earliest."""
    if scores.device.type != "cpu" or count >= len(scores):
        return scores.argsort(descending=True, stable=True)[:count]
    # The same answer without sorting the losers. `topk` is slower, and promises nothing of ties.
    values = scores.numpy()
    contenders = np.flatnonzero(values >= np.partition(values, -count)[-count])
    return torch.from_numpy(contenders[np.argsort(-values[contenders], kind="stable")[:count]])


def trace_back(parents: Sequence[Tensor], choices: Sequence[Tensor]) -> Tensor:
    """Return what each final row and its ancestors chose [rows, steps, ...].

    At step t, row i grew from row parents[t][i] of the step before, by choosing choices[t][i].
    """
    rows, path = parents[-1], [choices[-1]]
    for step in reversed(range(len(choices) - 1)):
        path.append(choices[step].index_select(0, rows))
        rows = parents[step].index_select(0, rows)
    return torch.stack(path[::-1], dim=1)
