"""The decoder of `gpt` on a CPU: rows share the work for as long as they agree, and C does it."""

import ctypes
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from beamplan_ros.models.decoder import Decoder
from beamplan_ros.models.gpt import Block, Gpt
from beamplan_ros.search.backends.layers import Affine
from beamplan_ros.search.backends.library import (
    BF16,
    Arrays,
    Layer,
    check_memory,
    entry_point,
    record,
    shared_function,
)
from beamplan_ros.tokens import window_start

HEADS = 4  # C takes no other number.
_MOST_LANES = 16
_WORTH_A_THREAD = 5e7  # Multiplications. Fewer may be done before another thread has woken.

_Block = record((Layer, "key_value query out up down"), (ctypes.c_void_p, "keys values"))
_Gpt = record(
    (ctypes.c_int, "width padded layers transition_size bins"),
    (ctypes.POINTER(_Block), "blocks"),
    (ctypes.POINTER(Layer), "heads"),
    (ctypes.c_void_p, "embeddings queries hidden"),
)
_Rows = record(
    (ctypes.c_int, "count room length seen slots_in_use capacity new_count last_count"),
    (ctypes.c_void_p, "cells new last"),
)
_Pass = record(
    (ctypes.c_void_p, "tokens"), (ctypes.c_int, "count first_layer stop_layer likeliest taken")
)


class NativeGptDecoder(Decoder):
    """Keys and values lie in a pool of slots, written once. A row is only a list of tokens and of
    their slots, so selecting rows copies none. A token is run only when a prediction needs it.

    It has as many threads as torch had when it was made. They take tiles of tokens as they become
    free, and sleep in between, so one that shares its core holds up no other.
    """

    @torch.no_grad()
    def __init__(
        self,
        model: Gpt,
        max_rows: int,
        context_size: int,
        instruction_set: str,
        by_winograd: bool = False,
    ) -> None:
        if model.head_count != HEADS:
            raise ValueError("The C layers take four heads.")
        self.instruction_set = instruction_set
        self._model = model
        self._size = model.layout.size
        self._sizes = self._size, context_size
        self._layers = len(model.blocks)
        self._through_layers = entry_point("gpt", instruction_set)
        self._through_head = entry_point("gpt_head", instruction_set)
        self._give_slots = shared_function("give_slots")
        self._helpers = torch.get_num_threads() - 1
        self._threads = ThreadPoolExecutor(max(self._helpers, 1))
        self._arrays = arrays = Arrays()
        room = context_size * self._size
        capacity = max_rows * room
        new, last = (arrays.zeros(capacity, 2, dtype=np.int32).ctypes.data for _ in range(2))
        self._rows: Any = _Rows(room=room, capacity=capacity, new=new, last=last)
        described = _describe(model, room, capacity, arrays, instruction_set == BF16, by_winograd)
        self._given = ctypes.byref(described), ctypes.byref(self._rows)

    def start(self, context: Tensor) -> None:
        self._keep(np.zeros((1, 2, self._rows.room), np.int32))
        self._begin_with(context.numpy()[None], window_start(len(context), *self._sizes))
        self._catch_up()  # Now, while there is only one row.

    def logits(self) -> Tensor:
        return self._head(self._rows.length % self._size, self._model.info.bins)

    def log_probs(self) -> Tensor:
        return self._head(self._rows.length % self._size, self._model.info.bins, as_log_probs=True)

    def end_probability(self) -> Tensor:
        return self._head(self._size, 1)[:, 0].sigmoid()

    def append(self, tokens: Tensor) -> None:
        rows = self._rows
        # Positions are learned, so when the window slides all keys and values are stale.
        if start := window_start(rows.length + 1, *self._sizes):
            self._begin_with(self._cells[:, 0], start)
        # The network ignores a reward-to-go. Blank, it lets the rows that differ in it share work.
        is_value = rows.length % self._size == self._model.layout.value_slot
        self._cells[:, 0, rows.length] = self._model.tokenizer.blank if is_value else tokens.numpy()
        rows.length += 1

    def append_likeliest_state(self, state_dim: int) -> Tensor:
        """The first token may slide the window. After the second, each tile goes on by itself."""
        super().append_likeliest_state(min(state_dim, 2))
        rows, more = self._rows, max(state_dim - 2, 0)
        if more:
            self._cells[:, 0, rows.length :] = 0
            rows.length += more
            self._catch_up(likeliest=more)
            # Of equal rows, C has filled in the first.
            _, firsts, groups = np.unique(self._cells[:, 1, rows.length - 1], True, True)
            self._keep(self._cells[firsts[groups]])
        return torch.tensor(self._cells[:, 0, rows.length - state_dim : rows.length]).long()

    def select(self, rows: Tensor) -> None:
        self._keep(self._cells.take(rows.numpy(), axis=0))

    def _keep(self, cells: np.ndarray) -> None:
        self._cells = cells  # [rows, 2, room]: the tokens, and their slots.
        self._rows.cells = cells.ctypes.data
        self._rows.count = len(cells)

    def _begin_with(self, tokens: np.ndarray, start: int) -> None:
        """Forget all slots, and keep the tokens [rows, length] from `start` on."""
        rows = self._rows
        rows.length = tokens.shape[1] - start
        rows.seen = rows.slots_in_use = 0
        self._cells[:, 0, : rows.length] = tokens[:, start:]

    def _head(self, head: int, size: int, as_log_probs: bool = False) -> Tensor:
        self._catch_up()
        outputs = torch.empty(len(self._cells), size)
        given = head, size, as_log_probs, ctypes.c_void_p(outputs.data_ptr())
        check_memory(self._through_head(*self._given, *given))
        return outputs

    def _catch_up(self, likeliest: int = 0) -> None:
        """Run the new tokens. The last `likeliest` are zeros, and are chosen on the way."""
        rows = self._rows
        if not (waiting := rows.length - likeliest - rows.seen):
            return
        check_memory(self._give_slots(self._given[1], rows.seen + waiting - 1))
        # Tokens that read one another wait for one another at each layer. Of the last layer, they
        # read only the keys and values.
        first_layer = 0 if waiting == 1 else self._layers - 1
        for layer in range(first_layer):
            self._run(_Pass(rows.new, rows.new_count, layer, layer + 1))
        self._run(_Pass(rows.last, rows.last_count, first_layer, self._layers, likeliest))

    def _run(self, work: Any) -> None:
        given = *self._given, ctypes.byref(work)
        blocks = work.count * (work.stop_layer - work.first_layer) * (1 + work.likeliest)
        wanted = min(self._helpers, int(blocks * 12 * self._model.width**2 / _WORTH_A_THREAD))
        helpers = [self._threads.submit(self._through_layers, *given) for _ in range(wanted)]
        try:
            check_memory(self._through_layers(*given))
        finally:  # They must not outlive the arrays.
            for helper in helpers:
                if not helper.cancel():
                    helper.result()


def _describe(
    model: Gpt, positions: int, capacity: int, arrays: Arrays, in_bf16: bool, by_winograd: bool
) -> Any:
    def packed(values: Tensor) -> Tensor:
        """In bf16, two neighbours of the last dimension lie in one float."""
        return values.bfloat16().contiguous().view(torch.float) if in_bf16 else values

    def for_c(layer: Affine) -> Any:
        if by_winograd:
            return _for_winograd(layer, arrays)
        weight = packed(layer.weight.T).T
        return arrays.layer(len(weight), layer._replace(weight=weight))

    width, embedded, blocks = model.width, model.embed_all(positions).flatten(0, 1), list[Any]()
    padded = -(-width // _MOST_LANES) * _MOST_LANES
    stored = padded // 2 if in_bf16 else padded
    for block in model.blocks:
        assert isinstance(block, Block)
        layers = _layers(block, padded)
        if blocks:
            pool = [arrays.zeros(capacity, stored).ctypes.data for _ in range(2)]
        else:  # These depend on a token and its position alone.
            normed = functional.layer_norm(embedded, [width])
            table, queries = (it.bias.addmm(normed, it.weight) for it in layers[:2])
            pool = [arrays(packed(it), len(embedded), stored) for it in table.chunk(2, dim=1)]
        blocks.append(_Block(*map(for_c, layers), *pool))
    heads = [for_c(Affine.of(*it)) for it in model.folded_heads()]
    return _Gpt(
        *(width, padded, len(blocks), model.layout.size, model.info.bins),
        (_Block * len(blocks))(*blocks),
        (Layer * len(heads))(*heads),
        arrays(functional.pad(embedded, (0, padded - width)), len(embedded), padded),
        arrays(queries, len(embedded), padded),
        arrays.zeros(capacity, padded).ctypes.data,
    )


def _for_winograd(layer: Affine, arrays: Arrays) -> Any:
    """Return the layer as c/winograd.h takes it. Inputs are about 1 in size."""
    scale = 2.0 ** (math.frexp(layer.weight.square().mean().sqrt())[1] // 2)  # Exact to apply.
    weight = layer.weight / scale
    triples = weight[: len(weight) // 3 * 3].double()
    bias = layer.bias - (triples[0::3] * triples[1::3]).sum(dim=0)
    described = arrays.layer(len(weight), layer._replace(weight=weight, bias=bias))
    described.input_scale = scale
    return described


def _layers(block: Block, padded: int) -> list[Affine]:
    """Return those of a `_Block`. Queries, keys and values hold their heads in turns."""
    (weight, bias), out, up, down = block.folded()
    width = weight.shape[1]
    in_turns = torch.eye(padded, width)[:, torch.arange(width).view(-1, HEADS).T.flatten()]
    both = torch.block_diag(in_turns, in_turns)
    return [
        Affine.of(both @ weight[width:], both @ bias[width:]),
        Affine.of(in_turns @ weight[:width], in_turns @ bias[:width]),
        Affine.of(out[0] @ in_turns.T, out[1]),
        Affine.of(*up),
        Affine.of(*down),
    ]
