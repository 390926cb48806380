"""What a network reads: linear functions of the signals, at unit scale."""

import torch
from torch import Tensor, nn

RANGE_MARGIN = 0.1  # Of a feature's range: how far beyond the logs a network is trusted.


class Features(nn.Module):
    """Clamped to about the logs' range, so that a network never extrapolates far."""

    weight: Tensor  # [inputs, features]
    bias: Tensor  # [features], like the two below.
    low: Tensor
    high: Tensor

    def __init__(self, inputs: int, features: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(inputs, features))
        for name in ("bias", "low", "high"):
            self.register_buffer(name, torch.zeros(features))

    def forward(self, values: Tensor) -> Tensor:
        """Map [rows, inputs] to [rows, features]."""
        return torch.addmm(self.bias, values, self.weight).clamp_(self.low, self.high)

    def fit(self, combinations: Tensor, values: Tensor) -> None:
        """Scale the `combinations` [inputs, features] of logged `values` [rows, inputs]."""
        raw = values.double() @ combinations.double()
        std, mean = torch.std_mean(raw, dim=0, correction=0)
        scale = torch.where(std > 0, 1 / std, 0)
        low, high = ((raw - mean) * scale).aminmax(dim=0)
        self.weight.copy_(combinations * scale)
        self.bias.copy_(-mean * scale)
        self.low.copy_(low - RANGE_MARGIN * (high - low))
        self.high.copy_(high + RANGE_MARGIN * (high - low))

    def widen(self, values: Tensor) -> None:
        """Let further logged `values` [rows, inputs] pass unclamped."""
        low, high = torch.addmm(self.bias, values, self.weight).aminmax(dim=0)
        self.low.copy_(self.low.minimum(low - RANGE_MARGIN * (high - low)))
        self.high.copy_(self.high.maximum(high + RANGE_MARGIN * (high - low)))
