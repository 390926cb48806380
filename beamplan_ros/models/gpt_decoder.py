"""The decoder of `gpt` on torch: two operations a block, in shapes that no token decides."""

from typing import NamedTuple, cast

import torch
from torch import Tensor
from torch.nn import functional

from beamplan_ros.models.decoder import Decoder
from beamplan_ros.models.gpt import NORM_EPSILON, Block, Gpt
from beamplan_ros.tokens import window_start


class Dense(NamedTuple):
    """In the precision in which it multiplies."""

    weight: Tensor  # [inputs, outputs]
    bias: Tensor  # [outputs]

    def __call__(self, inputs: Tensor) -> Tensor:
        return torch.addmm(self.bias, inputs.to(self.weight.dtype), self.weight).float()

    def after_norm(self, hidden: Tensor) -> Tensor:
        return self(functional.layer_norm(hidden, hidden.shape[1:], eps=NORM_EPSILON))


class _Layers(NamedTuple):
    qkv: Dense
    out: Dense
    up: Dense
    down: Dense


class FixedShapeDecoder(Decoder):
    """Queries, keys and values lie in a pool of slots, written once. A row is only a list of tokens
    and of their slots, so selecting rows copies none. A token is run only when a prediction needs
    it. Positions are learned, so after a slide all run again; the measured ones, only once.
    """

    _cells: Tensor  # [rows, 2, room]: the tokens, and their slots.
    _hidden: list[Tensor]  # [rows, width] at the last token, and at blanks that are expected.

    @torch.no_grad()
    def __init__(
        self, model: Gpt, max_rows: int, context_size: int, dtype: torch.dtype = torch.float32
    ) -> None:
        def dense(weight: Tensor, bias: Tensor) -> Dense:
            return Dense(weight.T.to(dtype).contiguous(), bias.to(dtype))

        self._model = model
        self._size = model.layout.size
        self._sizes = self._size, context_size
        self._room = context_size * self._size
        self._heads = [dense(*it) for it in model.folded_heads()]
        blocks = cast("list[Block]", model.blocks)
        self._blocks = [_Layers(*(dense(*it) for it in block.folded())) for block in blocks]
        self._embedded = model.embed_all(self._room)  # [room, V + 1, width]
        self._slots = torch.arange(max_rows * self._room, device=model.device)
        # [entries, 3 * width] for each block. The first's depend on a token and its position alone.
        self._pools = [self._blocks[0].qkv.after_norm(self._embedded.flatten(0, 1)).to(dtype)]
        size = len(self._slots), 3 * model.width
        self._pools += [self._pools[0].new_empty(size) for _ in self._blocks[1:]]

    def start(self, context: Tensor) -> None:
        self._agreed = len(context)  # Positions that all rows agree on.
        self._begin_with(context[None], window_start(len(context), *self._sizes))
        self._newest_hidden()  # Now, while there is only one row.

    def logits(self) -> Tensor:
        return self._heads[self._length % self._size].after_norm(self._newest_hidden())

    def end_probability(self) -> Tensor:
        return self._heads[-1].after_norm(self._newest_hidden())[:, 0].sigmoid()

    def select(self, rows: Tensor) -> None:
        self._cells = self._cells.index_select(0, rows)
        self._hidden = [it.index_select(0, rows) for it in self._hidden]

    def append(self, tokens: Tensor) -> None:
        if start := window_start(self._length + 1, *self._sizes):
            self._begin_with(self._cells[:, 0, : self._length], start)
        if self._length >= self._seen:  # Or it is a blank that has already run.
            self._cells[:, 0, self._length] = tokens
        self._length += 1
        self._hidden = self._hidden[1:]

    def expect_blanks(self, count: int) -> None:
        if not self._hidden:
            self._cells[:, 0, self._length :].fill_(self._model.tokenizer.blank)
            self._catch_up(self._length + count, count + 1)

    def _begin_with(self, tokens: Tensor, start: int) -> None:
        """Forget all slots, and keep the tokens [rows, length] from `start` on."""
        self._length = tokens.shape[1] - start
        self._agreed = max(self._agreed - start, 0)
        self._seen = self._slots_in_use = 0
        self._cells = functional.pad(tokens[:, None, start:], (0, self._room - self._length, 0, 1))
        self._hidden = []

    def _newest_hidden(self) -> Tensor:
        if not self._hidden:
            self._catch_up(self._length, 1)
        return self._hidden[0]

    def _catch_up(self, stop: int, wanted: int) -> None:
        """Run the positions before `stop`, and keep the hidden states of the last `wanted`."""
        if self._seen == 0 < self._agreed <= stop - wanted:
            self._run(1, self._agreed, 0)
        self._hidden = [*self._run(len(self._cells), stop, wanted).chunk(wanted)]

    def _run(self, rows: int, stop: int, wanted: int) -> Tensor:
        """Run the first `rows`, which are all or one, and return [wanted * rows, width]."""
        seen, (tokens, slots) = self._seen, self._cells[:rows, :, :stop].unbind(dim=1)
        new = slice(self._slots_in_use, self._slots_in_use + rows * (stop - seen))
        self._cells[:, 1, seen:stop] = self._slots[new].view(-1, rows).T
        self._seen = stop
        self._slots_in_use = new.stop
        positions = self._slots[seen:stop, None]
        hidden = self._embedded[positions, tokens[:, seen:].T].flatten(0, 1)
        for layer, block in enumerate(self._blocks):
            stride, following = 0 if layer else self._embedded.shape[1], None
            if layer + 1 < len(self._blocks):
                following = self._blocks[layer + 1].qkv, self._pools[layer + 1][new]
            else:  # Later tokens read only its keys and values.
                hidden = hidden[len(hidden) - wanted * rows :]
            if len(hidden):
                in_use = self._pools[layer][: stride * stop or new.stop]
                self._attend(hidden, in_use, slots if layer else tokens, stride, block.out)
                self._feed_forward(hidden, block.up, block.down, following)
        return hidden

    def _feed_forward(
        self, hidden: Tensor, up: Dense, down: Dense, following: tuple[Dense, Tensor] | None
    ) -> None:
        """Add the MLP to `hidden` [n, width]. `following` is the next block's layer of queries,
        keys and values, and where they go [n, 3 * width]."""
        hidden += down(functional.gelu(up.after_norm(hidden)))
        if following:
            following[1].copy_(following[0].after_norm(hidden))

    def _attend(
        self, hidden: Tensor, pool: Tensor, places: Tensor, stride: int, out: Dense
    ) -> None:
        """Add to `hidden` [asking * rows, width] what the last `asking` positions attend to.

        A row's position k is at `places[row, k] + k * stride` in `pool` [entries, 3 * width].
        """
        (rows, length), width = places.shape, hidden.shape[1]
        positions, first = self._slots[:length], length - len(hidden) // rows
        entries = places.add(positions, alpha=stride)
        query, key, value = (
            part[it].unflatten(2, (self._model.head_count, -1)).transpose(1, 2)
            for part, it in zip(
                pool.split(width, dim=1), (entries[:, first:], entries, entries), strict=True
            )
        )
        may_read = positions[first:, None] >= positions
        attended = functional.scaled_dot_product_attention(query, key, value, may_read, scale=1.0)
        hidden += out(attended.permute(2, 0, 1, 3).reshape(-1, width))
