"""Distributions over bins that have one peak, and fall off evenly to both sides of it."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

_SHARPEST = 6.0  # Nats per bin: lets one bin take 99.5% of the probability.


class BinLaplace(NamedTuple):
    """p(bin) is proportional to exp(-sharpness * |bin - peak|), for the bins 0 to V - 1.

    Its normaliser and its likeliest bin need no pass over the bins.
    """

    peak: Tensor  # [rows, N], from 0 to V - 1.
    sharpness: Tensor  # [rows, N], positive.
    bins: int

    def log_prob(self, tokens: Tensor) -> Tensor:
        """Return the log-probabilities of `tokens`, which broadcast against [rows, N]."""
        return self.log_height() - self.sharpness * (tokens - self.peak).abs()

    def log_height(self) -> Tensor:
        """Return the log-probability [rows, N] that a bin right at the peak would have."""
        # One geometric series runs down from the peak, and one up.
        fall, below = -self.sharpness, self.peak.detach().floor()
        offset = self.peak - below
        down = (fall * offset).exp() * (fall * (below + 1)).expm1()
        up = (fall * (1 - offset)).exp() * (fall * (self.bins - 1 - below)).expm1()
        return (fall.expm1() / (down + up)).log()

    def likeliest(self) -> Tensor:
        """Return the likeliest tokens [rows, N]; the lower of two that tie."""
        return (self.peak - 0.5).ceil().long()


class PeakedBins(nn.Module):
    """For each of k dimensions, a peak on the bin of a predicted value.

    A dimension's peak has one learned shape in every state. If rest were predicted more sharply
    than motion, the likeliest plan would be to rest. For the same reason, what lies beyond the end
    bins is lost. Format 2 is `truncated`: it shares that out, so a peak near an end is higher.
    """

    edges: Tensor  # [k, V - 1]

    def __init__(self, edges: np.ndarray, truncated: bool) -> None:
        super().__init__()
        self._truncated = truncated
        self.register_buffer("edges", torch.from_numpy(edges).clone(), persistent=False)
        self.sharpness = nn.Parameter(torch.zeros(len(edges)))

    def peaks(self, values: Tensor) -> Tensor:
        """Map values [rows, k] to their bins [k, rows]."""
        return torch.searchsorted(self.edges, values.detach().T.contiguous(), right=True)

    def log_prob(self, values: Tensor, tokens: Tensor) -> Tensor:
        """Return the log-probabilities [rows, k] of `tokens`, given predicted values [rows, k]."""
        return self.around(self.peaks(values).T, tokens)

    def tables(self) -> Tensor:
        """Return the log-probabilities [k, V, V] for each peak, and then each token."""
        bins = torch.arange(self.edges.shape[1] + 1, device=self.edges.device)
        return self.around(bins[:, None, None], bins[:, None]).permute(2, 0, 1).contiguous()

    def around(self, peaks: Tensor, tokens: Tensor) -> Tensor:
        """Return the log-probabilities [..., k] of `tokens`, given the bins `peaks`."""
        # The factor lets it cover its range within a short training run.
        sharpness = _SHARPEST * (4 * self.sharpness - 2).sigmoid() + 0.01
        if self._truncated:
            return BinLaplace(peaks.float(), sharpness, self.edges.shape[1] + 1).log_prob(tokens)
        return (sharpness / 2).tanh().log() - sharpness * (tokens - peaks).abs()
