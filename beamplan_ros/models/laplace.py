"""A peak over bins whose normaliser and likeliest bin need no pass over the bins."""

from typing import NamedTuple

from torch import Tensor


class BinLaplace(NamedTuple):
    """p(bin) is proportional to exp(-sharpness * |bin - peak|), for the bins 0 to V - 1."""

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
