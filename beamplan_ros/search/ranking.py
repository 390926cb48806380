"""Keeping the best hypotheses, and finding out afterwards where they came from."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

SHOWN_BEAMS = 16


def best_entries(scores: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the `count` highest of `scores` [rows, columns], and their rows and columns.

    The best comes first; of equals, the earliest.
    """
    if scores.device.type == "cpu":
        return torch.ops.beamplan_ros.best_entries(scores, count)
    best, where = (part[:count] for part in scores.flatten().sort(descending=True, stable=True))
    return best, where // scores.shape[1], where % scores.shape[1]


def _best_entries_on_cpu(scores: Tensor, count: int) -> tuple[Tensor, ...]:
    """The same without sorting the losers. `topk` is slower, and promises nothing about ties."""
    values = scores.numpy().ravel()
    count = min(count, len(values))
    contenders = (values >= np.partition(values, -count)[-count]).nonzero()[0]
    where = contenders[(-values[contenders]).argsort(kind="stable")[:count]]
    return tuple(map(torch.from_numpy, (values[where], *np.divmod(where, scores.shape[1]))))


# As an operator, it is recorded in a trace like torch's own.
_operators = torch.library.Library("beamplan_ros", "DEF")
_operators.define("best_entries(Tensor scores, int count) -> (Tensor, Tensor, Tensor)")
_operators.impl("best_entries", _best_entries_on_cpu, "CPU")


def shown_every(count: int) -> int:
    return -(-count // SHOWN_BEAMS)


def shown_rows(count: int, device: torch.device) -> Tensor:
    """Choose the beams that a plan shows, evenly from `count`, the first among them."""
    return torch.arange(0, count, shown_every(count), device=device)


def trace_back(parents: Sequence[Tensor], choices: Sequence[Tensor]) -> Tensor:
    """Return what each final row and its ancestors chose [rows, steps, ...].

    At step t, row i grew from row parents[t][i] of the step before, by choosing choices[t][i].
    """
    rows, path = parents[-1], [choices[-1]]
    for step in reversed(range(len(choices) - 1)):
        path.append(choices[step].index_select(0, rows))
        rows = parents[step].index_select(0, rows)
    return torch.stack(path[::-1], dim=1)
