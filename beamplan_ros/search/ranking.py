"""The best few of many scores, with ties broken the same way every run."""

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
