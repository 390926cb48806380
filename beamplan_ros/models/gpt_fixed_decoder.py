"""The decoder of `gpt` for a GPU, in shapes that no token decides and in few operators."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from beamplan_ros.models.gpt import Block, Gpt
from beamplan_ros.models.gpt_decoder import GptDecoder

_CONSTANT = 8.0  # Which GELU leaves as it is.
_EXTRA_UNITS = 8  # So that a GPU's kernels still find their sizes aligned.


class _Fused(NamedTuple):
    """A block's weights [inputs, outputs] and biases, joined so that they take fewer operators."""

    qkv: Tensor
    qkv_bias: Tensor
    up: Tensor
    up_bias: Tensor
    down: Tensor  # Its bias comes through a constant unit, so that `addmm` can add the residual.


@torch.no_grad()
def _fused(block: Block) -> _Fused:
    layers: Any = block.mlp
    up, down = layers[1], layers[3]
    return _Fused(
        torch.cat([block.query.weight.T, block.key_value.weight.T], dim=1),
        torch.cat([block.query.bias, block.key_value.bias]),
        functional.pad(up.weight.T, (0, _EXTRA_UNITS)),
        functional.pad(up.bias, (0, _EXTRA_UNITS), value=_CONSTANT),
        torch.cat([down.weight.T, (down.bias / _CONSTANT / _EXTRA_UNITS).expand(_EXTRA_UNITS, -1)]),
    )


class FixedShapeDecoder(GptDecoder):
    """Each row has its own keys and values, which are written and attended to where they lie.

    They are copied only when rows have been selected and a further token needs them, so the
    selection that comes just before the window slides copies nothing.
    """

    _cache: Tensor  # [layers, positions, rows, 3 * width]: queries, keys and values.

    def __init__(self, model: Gpt, context_size: int) -> None:
        super().__init__(model, context_size)
        positions = torch.arange(context_size * self._size, device=model.device)
        self._by_position = self._embeddings[positions % self._size]  # [positions, V + 1, width]
        self._by_position += model.positions.detach()[: len(positions), None]
        self._starts = positions[:, None] * self._by_position.shape[1]
        self._may_read = positions[:, None] >= positions
        self._fused = list(map(_fused, self._blocks))
        self._seen = self._shared = 0  # Positions in the cache, and those that all rows agree on.
        self._selected: Tensor | None = None  # The cache's row for each of ours.

    def start(self, context: Tensor) -> None:
        super().start(context)
        self._shared = self._window.shape[1]

    def select(self, rows: Tensor) -> None:
        super().select(rows)
        self._selected = rows if self._selected is None else self._selected.index_select(0, rows)

    def _forget(self, slid: int) -> None:
        self._seen, self._shared = 0, max(self._shared - slid, 0) if slid else 0

    def _catch_up(self) -> Tensor:
        window = self._window
        if self._seen == 0 and self._shared >= 2 * self._size:
            # What was measured is computed once, and not in every row.
            self._cache = self._new_cache(1)
            self._run(window[:1, : self._shared])
            self._selected = window.new_zeros(len(window))
        if self._seen == 0:
            self._cache = self._new_cache(len(window))
        elif self._selected is not None:
            kept = (slice(None), slice(self._seen), slice(None), slice(self._model.width, None))
            old, self._cache = self._cache, self._new_cache(len(window))
            torch.index_select(old[kept], 2, self._selected, out=self._cache[kept])
        self._selected = None
        return self._model.norm(self._run(window))

    def _new_cache(self, rows: int) -> Tensor:
        in_bf16 = torch.is_autocast_enabled("cpu" if self._window.is_cpu else "cuda")
        shape = (len(self._blocks), len(self._starts), rows, 3 * self._model.width)
        return self._by_position.new_empty(shape, dtype=torch.bfloat16 if in_bf16 else None)

    def _run(self, window: Tensor) -> Tensor:
        """Run the positions of `window` [rows, length] that the cache lacks. Return the last's."""
        (rows, length), seen = window.shape, self._seen
        if length == seen + 1:
            hidden = self._by_position[seen].index_select(0, window[:, seen])
        else:
            index = (window[:, seen:].T + self._starts[seen:length]).flatten()
            hidden = self._by_position.flatten(0, 1).index_select(0, index)
        for block, fused, cache in zip(self._blocks, self._fused, self._cache, strict=True):
            normed = block.attention_norm(hidden)
            given = (it.to(cache.dtype) for it in (fused.qkv_bias, normed, fused.qkv))
            torch.addmm(*given, out=cache[seen:length].flatten(0, 1))
            if block is self._blocks[-1]:  # Later tokens read only its keys and values.
                hidden, seen = hidden[-rows:], length - 1
            hidden = hidden + block.attention_out(self._attend(cache[:length], seen))
            wide = functional.gelu(torch.addmm(fused.up_bias, block.mlp[0](hidden), fused.up))
            hidden = torch.addmm(hidden, wide, fused.down).float()
        self._seen = length
        return hidden

    def _attend(self, cache: Tensor, first: int) -> Tensor:
        """Map a cache [length, rows, 3 * width] to [(length - first) * rows, width]."""
        heads, width = self._model.head_count, self._model.width
        query, key, value = cache.unflatten(2, (3, heads, -1)).permute(2, 1, 3, 0, 4)
        length = len(cache)
        mask = self._may_read[first:length, :length] if 0 < first < length - 1 else None
        attended = functional.scaled_dot_product_attention(
            query[:, :, first:], key, value, mask, is_causal=first == 0
        )  # [rows, heads, asking, head width]
        return attended.permute(2, 0, 1, 3).reshape(-1, width)
