"""Any decoder with its matrix multiplies in bf16. What it returns, and the search, stay fp32."""

import torch
from torch import Tensor

from beamplan_ros.models.decoder import Decoder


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
