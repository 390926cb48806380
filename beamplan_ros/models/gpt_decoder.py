"""The decoder of `gpt` on torch, for a GPU: few operators, in shapes that no token decides."""

from typing import Any, NamedTuple, cast

import torch
from torch import Tensor
from torch.nn import functional

from beamplan_ros.models.decoder import Decoder
from beamplan_ros.models.gpt import Block, Gpt
from beamplan_ros.tokens import window_start

_CONSTANT = 8.0  # Which GELU leaves as it is.
_EXTRA_UNITS = 8  # So that a GPU's kernels still find their sizes aligned.


class _Fused(NamedTuple):
    """A block's weights [inputs, outputs] and biases, joined so that they take fewer operators."""

    qkv: Tensor  # Each head's query, key and value lie together, and the query is scaled.
    qkv_bias: Tensor
    up: Tensor
    up_bias: Tensor
    down: Tensor  # Its bias comes through a constant unit, so that `addmm` can add the residual.


@torch.no_grad()
def _fused(block: Block) -> _Fused:
    layers: Any = block.mlp
    up, down = layers[1], layers[3]
    scale = (block.heads / up.in_features) ** 0.5

    def by_head(query: Tensor, key_value: Tensor) -> Tensor:
        joined = torch.cat([query * scale, key_value], dim=-1)
        return joined.unflatten(-1, (3, block.heads, -1)).transpose(-3, -2).flatten(-3)

    return _Fused(
        by_head(block.query.weight.T, block.key_value.weight.T),
        by_head(block.query.bias, block.key_value.bias),
        functional.pad(up.weight.T, (0, _EXTRA_UNITS)),
        functional.pad(up.bias, (0, _EXTRA_UNITS), value=_CONSTANT),
        torch.cat([down.weight.T, (down.bias / _CONSTANT / _EXTRA_UNITS).expand(_EXTRA_UNITS, -1)]),
    )


class FixedShapeDecoder(Decoder):
    """Each row has its own keys and values, which are written and attended to where they lie.

    A token is run only when a prediction needs it, and they are copied only then, so the selection
    that comes just before the window slides copies nothing. Positions are learned, so after a slide
    all are computed again. Those of the measured tokens, on which all rows agree, are kept once.
    """

    _window: Tensor  # [rows, length]
    _hidden: list[Tensor]  # [rows, width] at its last position, and at blanks that are expected.
    _cache: Tensor  # [layers, positions, rows, heads, 3, head width]: queries, keys and values.
    _measured: Tensor  # The same for one row.

    def __init__(self, model: Gpt, context_size: int) -> None:
        self._model = model
        self._size = model.layout.size
        self._context_size = context_size
        self._heads = model.heads.frozen()
        self._blocks = cast("list[Block]", list(model.blocks))
        self._fused = list(map(_fused, self._blocks))
        self._by_position = model.embed_all(context_size * self._size)
        positions, tokens, _ = self._by_position.shape
        self._starts = torch.arange(positions, device=model.device) * tokens
        self._may_read = self._starts[:, None] >= self._starts
        self._seen = self._agreed = 0  # Positions in the cache, and those that all rows agree on.
        self._shared = 0  # Positions that are read from `_measured`.
        self._selected: Tensor | None = None  # The cache's row for each of ours.

    def start(self, context: Tensor) -> None:
        self._seen = self._shared = self._agreed = 0
        self._hidden = []
        self._set_window(context[None])
        self._newest_hidden()  # Now, while there is only one row.
        self._agreed = self._shared = self._window.shape[1]
        self._measured = self._cache

    def logits(self) -> Tensor:
        head = self._heads[self._window.shape[1] % self._size]
        return functional.linear(self._newest_hidden(), *head).float()

    def end_probability(self) -> Tensor:
        return self._model.end_head(self._newest_hidden())[:, 0].float().sigmoid()

    def select(self, rows: Tensor) -> None:
        self._window = self._window.index_select(0, rows)
        self._hidden = [it.index_select(0, rows) for it in self._hidden]
        self._selected = rows if self._selected is None else self._selected.index_select(0, rows)

    def append(self, tokens: Tensor) -> None:
        self._set_window(torch.cat([self._window, tokens[:, None]], dim=1))
        self._hidden = self._hidden[1:]

    def expect_blanks(self, count: int) -> None:
        if not self._hidden:
            window = functional.pad(self._window, (0, count), value=self._model.tokenizer.blank)
            self._hidden = [*self._hidden_states(window, count + 1).chunk(count + 1)]

    def _set_window(self, tokens: Tensor) -> None:
        if start := window_start(tokens.shape[1], self._size, self._context_size):
            self._seen = self._shared = 0
            self._agreed = max(self._agreed - start, 0)
        self._window = tokens[:, start:]

    def _newest_hidden(self) -> Tensor:
        self._hidden = self._hidden or [self._hidden_states(self._window, 1)]
        return self._hidden[0]

    def _hidden_states(self, window: Tensor, wanted: int) -> Tensor:
        """Return those [wanted * rows, width] of the last positions of `window` [rows, length]."""
        if self._seen == 0 and self._agreed >= self._size:
            self._cache = self._measured = self._new_cache(1)
            self._run(window[:1, : self._agreed], 1)
            self._cache, self._shared = self._new_cache(len(window)), self._agreed
        elif self._seen == 0:
            self._cache = self._new_cache(len(window))
        elif self._selected is not None:
            kept = (slice(None), slice(self._shared, self._seen), ..., slice(1, None), slice(None))
            old, self._cache = self._cache, self._new_cache(len(window))
            torch.index_select(old[kept], 2, self._selected, out=self._cache[kept])
        self._selected = None
        return self._model.norm(self._run(window, wanted))

    def _new_cache(self, rows: int) -> Tensor:
        in_bf16 = torch.is_autocast_enabled("cpu" if self._window.is_cpu else "cuda")
        heads, width = self._model.head_count, self._model.width
        shape = (len(self._blocks), len(self._starts), rows, heads, 3, width // heads)
        return self._by_position.new_empty(shape, dtype=torch.bfloat16 if in_bf16 else None)

    def _run(self, window: Tensor, wanted: int) -> Tensor:
        """Run the positions of `window` that the cache lacks, and return the last `wanted`."""
        (rows, length), seen = window.shape, self._seen
        if length == seen + 1:
            hidden = self._by_position[seen].index_select(0, window[:, seen])
        else:
            index = (window[:, seen:].T + self._starts[seen:length, None]).flatten()
            hidden = self._by_position.flatten(0, 1).index_select(0, index)
        for layer, (block, fused) in enumerate(zip(self._blocks, self._fused, strict=True)):
            normed, cache = block.attention_norm(hidden), self._cache[layer, :length]
            given = (it.to(cache.dtype) for it in (fused.qkv_bias, normed, fused.qkv))
            torch.addmm(*given, out=cache[seen:].flatten(0, 1).flatten(1))
            if block is self._blocks[-1]:  # Later tokens read only its keys and values.
                hidden, seen = hidden[-wanted * rows :], length - wanted
            if self._shared:
                attended = self._attend_to_both(self._measured[layer, : self._shared], cache, seen)
            else:
                attended = self._attend(cache, seen)
            hidden = hidden + block.attention_out(attended)
            wide = functional.gelu(torch.addmm(fused.up_bias, block.mlp[0](hidden), fused.up))
            hidden = torch.addmm(hidden, wide, fused.down).float()
        self._seen = length
        return hidden

    def _attend(self, cache: Tensor, first: int) -> Tensor:
        """Map a layer's cache [length, rows, ...] to [(length - first) * rows, width]."""
        length, (query, key, value) = len(cache), cache.permute(3, 1, 2, 0, 4)
        mask = self._may_read[first:length, :length] if 0 < first < length - 1 else None
        attended = functional.scaled_dot_product_attention(
            query[:, :, first:], key, value, mask, is_causal=first == 0, scale=1.0
        )  # [rows, heads, asking, head width]
        return attended.permute(2, 0, 1, 3).reshape(-1, self._model.width)

    def _attend_to_both(self, measured: Tensor, cache: Tensor, first: int) -> Tensor:
        """The same, with the first positions read from `measured` [shared, 1, ...]."""
        shared, length, queries = len(measured), len(cache), cache[first:, :, :, 0]

        def by_head(it: Tensor) -> Tensor:
            return it.flatten(0, 1).transpose(0, 1)

        def by_row_and_head(it: Tensor) -> Tensor:
            return it.flatten(1, 2).transpose(0, 1)

        (_, keys, values), (_, own_keys, own_values) = measured.unbind(3), cache[shared:].unbind(3)
        scores = queries.new_empty(*queries.shape[:3], length)  # [asking, rows, heads, length]
        torch.bmm(by_head(queries), by_head(keys).mT, out=by_head(scores)[..., :shared])
        own_scores = by_row_and_head(scores)[..., shared:]
        torch.bmm(by_row_and_head(queries), by_row_and_head(own_keys).mT, out=own_scores)
        if first < length - 1:
            later = ~self._may_read[first:length, None, None, first:length]
            scores[..., first:].masked_fill_(later, -torch.inf)
        weights, attended = scores.softmax(3, scores.dtype), queries.new_empty(queries.shape)
        own_weights = by_row_and_head(weights)[..., shared:]
        torch.bmm(own_weights, by_row_and_head(own_values), out=by_row_and_head(attended))
        by_head(attended).baddbmm_(by_head(weights)[..., :shared], by_head(values))
        return attended.view(-1, self._model.width)
