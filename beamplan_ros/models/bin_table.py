"""Learned vectors for bins, which start out knowing that neighbouring bins are alike."""

import math

import numpy as np
import torch
from torch import Tensor, nn

_WAVES = 12


class BinTable(nn.Module):
    """A vector for each bin of each dimension: a sum of slow cosines, plus a part of its own.

    Free vectors alone must learn every bin from that bin's examples. The cosines let each example
    teach its neighbours too, which is what makes minutes of training enough.
    """

    cosines: Tensor

    def __init__(self, in_use: np.ndarray, width: int, std: float = 0.0) -> None:
        """in_use: [dims, V]. `std` is the size of the first, random cosine weights."""
        super().__init__()
        dims, bins = in_use.shape
        used = torch.from_numpy(in_use)
        position = (torch.arange(bins) + 0.5) / used.sum(dim=1, keepdim=True)  # [dims, V]
        wave = torch.arange(1, _WAVES + 1)
        cosines = torch.cos(math.pi * position[..., None] * wave) * 2 / wave * used[..., None]
        self.register_buffer("cosines", cosines, persistent=False)  # [dims, V, waves]
        self.smooth = nn.Parameter(torch.randn(dims, _WAVES, width) * std)
        self.own = nn.Parameter(torch.zeros(dims, bins, width))

    def forward(self) -> Tensor:
        """Return the vectors [dims, V, width]."""
        return torch.baddbmm(self.own, self.cosines, self.smooth)


class BinHeads(nn.Module):
    """An output head for each dimension."""

    def __init__(self, in_use: np.ndarray, width: int) -> None:
        super().__init__()
        self.table = BinTable(in_use, width)
        self.bias = nn.Parameter(torch.where(torch.from_numpy(in_use), 0.0, -20.0))

    def forward(self, hidden: Tensor) -> Tensor:
        """Map hidden [dims, rows, width] to log-probabilities [dims, rows, V]."""
        logits = torch.baddbmm(self.bias[:, None], hidden, self.table().mT)
        return logits.float().log_softmax(dim=-1)

    def frozen(self) -> list[tuple[Tensor, Tensor]]:
        """Return each head's present weight [V, width] and bias [V]."""
        weights = self.table().detach().mT.contiguous().mT  # The order that multiplies fastest.
        return list(zip(weights, self.bias.detach(), strict=True))
