"""The transformer layers of `gpt` in C. `SharedPrefixDecoder` is its reference."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from beamplan_ros.models.gpt import Block, Gpt
from beamplan_ros.models.gpt_cache import NewTokens
from beamplan_ros.models.gpt_decoder import SharedPrefixDecoder
from beamplan_ros.search.backends.layers import Affine
from beamplan_ros.search.backends.library import Arrays, Layer, entry_point, record

_Block = record((Layer, "key_value query out up down"), (ctypes.c_void_p, "keys values"))
_Tokens = record(
    (ctypes.c_int64, "width length"), (ctypes.c_void_p, "hidden paths next_paths owners positions")
)
_TOKENS_A_JOB = 64
_HEADS, _MOST_LANES = 4, 16


def has_native_layers(model: Gpt) -> bool:
    return model.head_count == _HEADS and model.width % _MOST_LANES == 0


class NativeGptDecoder(SharedPrefixDecoder):
    """It has as many threads as torch had when it was made. They take jobs as they become free,
    and sleep in between, so one that shares its core holds up no other."""

    def __init__(self, model: Gpt, max_rows: int, context_size: int, instruction_set: str) -> None:
        if not has_native_layers(model):
            raise ValueError("The C layers take four heads, and a width that is a multiple of 16.")
        super().__init__(model, max_rows, context_size)
        self.instruction_set, self._entry = instruction_set, entry_point("gpt", instruction_set)
        self._arrays, self._helpers = Arrays(), torch.get_num_threads() - 1
        self._pool = ThreadPoolExecutor(max(self._helpers, 1))
        # The first layer's keys and values depend on a token and its position alone.
        (embedded, self._starts), first = self._embed_all(), self._blocks[0]
        with torch.no_grad():
            table = first.key_value(first.attention_norm(embedded)).unflatten(2, (2, -1))
        self._table = table[..., _in_turns(model.width)].movedim(2, 0).contiguous()
        keys = [self._table[0], *self._cache.keys[1:]]
        values = [self._table[1], *self._cache.values[1:]]
        layers = zip(self._blocks, keys, values, strict=True)
        self._records = [ctypes.pointer(_describe(*it, self._arrays)) for it in layers]

    def _through_blocks(self, hidden: Tensor, new: NewTokens) -> Tensor:
        if self._cache.fresh.stop > self._cache.keys.shape[1]:
            raise ValueError("The decoder has more rows than it was made for.")
        # Row by row, so that the keys which a token reads are still in the CPU's cache.
        order = new.of_row[new.owners].argsort(stable=True)
        tokens = [it.index_select(0, order) for it in (hidden, new.owners, new.positions)]
        paths = self._window + self._starts[: self._window.shape[1]]
        for block, following in pairwise(self._records):
            self._run(block, following, paths, *tokens)
            paths = self._cache.paths
        # Of the last layer, later tokens read only the keys and values.
        tokens = [it.index_select(0, order.argsort()[-new.newest :]) for it in tokens]
        self._run(self._records[-1], None, paths, *tokens)
        return tokens[0]

    def _run(
        self, block: Any, following: Any, paths: Tensor, hidden: Tensor, *places: Tensor
    ) -> None:
        count, both_paths = len(hidden), (paths.contiguous(), self._cache.paths.contiguous())
        sizes = self._model.width, paths.shape[1]
        given = ctypes.byref(
            _Tokens(*sizes, *(it.data_ptr() for it in (hidden, *both_paths, *places)))
        )
        jobs = iter(range(0, count, _TOKENS_A_JOB))

        def work() -> None:
            for first in jobs:
                span = map(ctypes.c_int64, (first, min(first + _TOKENS_A_JOB, count)))
                if not self._entry(block, following, given, *span):
                    raise MemoryError("The search ran out of memory.")

        helpers = [
            self._pool.submit(work) for _ in range(min(self._helpers, count // _TOKENS_A_JOB))
        ]
        try:
            work()
        finally:  # They must not outlive the tensors.
            for helper in helpers:
                if not helper.cancel():
                    helper.result()


def _in_turns(width: int) -> Tensor:
    """Return the order [width] in which C keeps a query, key or value."""
    return torch.arange(width).view(_HEADS, -1).T.flatten()


def _describe(block: Block, keys: Tensor, values: Tensor, arrays: Arrays) -> Any:
    (norm, up, _, down), width = block.mlp, block.query.in_features
    in_turns = _in_turns(width)
    key_value = _affine(block.key_value, block.attention_norm)
    query = _affine(block.query, block.attention_norm).scaled(torch.tensor(_HEADS / width).sqrt())
    out = _affine(block.attention_out)
    return _Block(
        arrays.layer(width, key_value.outputs(torch.cat([in_turns, in_turns + width]))),
        arrays.layer(width, query.outputs(in_turns)),
        arrays.layer(width, out._replace(weight=out.weight[in_turns])),
        arrays.layer(width, _affine(up, norm)),
        arrays.layer(4 * width, _affine(down)),
        keys.data_ptr(),
        values.data_ptr(),
    )


def _affine(linear: Any, norm: nn.Module | None = None) -> Affine:
    """Fold in the scale and the shift of the norm before it."""
    weight, bias = linear.weight.detach(), linear.bias.detach()
    if isinstance(norm, nn.LayerNorm):
        weight, bias = weight * norm.weight.detach(), bias + weight @ norm.bias.detach()
    return Affine.of(weight, bias)
