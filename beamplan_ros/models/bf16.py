"""Networks that multiply in bf16. What they return, and the search, stay fp32."""

import torch
from torch import Tensor, nn

from beamplan_ros.models.decoder import Decoder


class InBf16(nn.Module):
    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net.bfloat16()

    def forward(self, features: Tensor) -> Tensor:
        return self.net(features.bfloat16()).float()


class Bf16Decoder(Decoder):
    def __init__(self, decoder: Decoder, device: torch.device) -> None:
        self._decoder = decoder
        # Cached casts would not outlive a CUDA graph's capture.
        self._in_bf16 = torch.autocast(device.type, torch.bfloat16, cache_enabled=False)

    def start(self, context: Tensor) -> None:
        with self._in_bf16:
            self._decoder.start(context)

    def logits(self) -> Tensor:
        with self._in_bf16:
            return self._decoder.logits()

    def append(self, tokens: Tensor) -> None:
        with self._in_bf16:
            self._decoder.append(tokens)

    def select(self, rows: Tensor) -> None:
        self._decoder.select(rows)

    def end_probability(self) -> Tensor:
        with self._in_bf16:
            return self._decoder.end_probability()

    def append_likeliest_state(self, state_dim: int) -> Tensor:
        with self._in_bf16:
            return self._decoder.append_likeliest_state(state_dim)
