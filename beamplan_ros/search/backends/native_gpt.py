"""The decoder of `gpt` on a CPU: rows share the work for as long as they agree, and C does it."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from beamplan_ros.models.gpt import Block, Gpt
from beamplan_ros.models.gpt_decoder import GptDecoder
from beamplan_ros.search.backends.layers import Affine
from beamplan_ros.search.backends.library import Arrays, Layer, entry_point, record

HEADS = 4  # C takes no other number.
_MOST_LANES = 16
_WORTH_A_THREAD = 1e7  # Multiplications. Fewer are done before another thread has woken.

_Block = record((Layer, "key_value query out up down"), (ctypes.c_void_p, "keys values"))
_Gpt = record(
    (ctypes.c_int, "width padded layers transition_size bins"),
    (ctypes.POINTER(_Block), "blocks"),
    (ctypes.POINTER(Layer), "heads"),
    (ctypes.c_void_p, "embeddings"),
)
_Pass = record(
    (ctypes.c_int, "length count first_layer stop_layer likeliest taken"),
    (ctypes.c_void_p, "hidden entries slots rows positions"),
)


class Prefixes(NamedTuple):
    """The distinct prefixes of some rows of tokens, each named by where it ends."""

    numbers: np.ndarray  # [rows, length]: of the prefix that ends at each place.
    rows: np.ndarray  # [count]
    positions: np.ndarray  # [count]


def distinct_prefixes(tokens: np.ndarray, shared: int = 0) -> Prefixes:
    """Number them depth first, so that neighbours have most in common. tokens: [rows, length].

    The first `shared` columns tell rows apart, and get no numbers.
    """
    order = np.lexsort(tokens.T[::-1])
    in_order, differs = tokens[order], np.ones(tokens.shape, bool)
    differs[1:] = in_order[1:] != in_order[:-1]
    is_new = np.logical_or.accumulate(differs, axis=1)[:, shared:]
    numbers = np.empty(is_new.shape, np.int64)
    numbers[order] = np.maximum.accumulate(is_new.cumsum().reshape(is_new.shape) * is_new) - 1
    rows, positions = is_new.nonzero()
    return Prefixes(numbers, order[rows], positions)


class NativeGptDecoder(GptDecoder):
    """Keys and values lie in a pool of slots, written once. A row is only a list of slots, so
    selecting rows copies none.

    It has as many threads as torch had when it was made. They take tiles of tokens as they become
    free, and sleep in between, so one that shares its core holds up no other.
    """

    @torch.no_grad()
    def __init__(self, model: Gpt, max_rows: int, context_size: int, instruction_set: str) -> None:
        if model.head_count != HEADS:
            raise ValueError("The C layers take four heads.")
        super().__init__(model, context_size)
        self.instruction_set = instruction_set
        self._entry = entry_point("gpt", instruction_set)
        self._arrays = Arrays()
        self._helpers = torch.get_num_threads() - 1
        self._threads = ThreadPoolExecutor(max(self._helpers, 1))
        self._capacity = max_rows * context_size * self._size
        self._padded = -(-model.width // _MOST_LANES) * _MOST_LANES
        embedded, starts = self._embed_all()
        self._starts = starts.numpy()
        self._record = self._describe(embedded.flatten(0, 1))

    def append(self, tokens: Tensor) -> None:
        if self._window.shape[1] % self._size == self._model.layout.value_slot:
            # The network ignores it anyway. Blank, it lets the rows that differ in it share work.
            tokens = torch.full_like(tokens, self._model.tokenizer.blank)
        super().append(tokens)

    def append_likeliest_state(self, state_dim: int) -> Tensor:
        """The first token may slide the window. After the second, each tile goes on by itself."""
        super().append_likeliest_state(min(state_dim, 2))
        if state_dim > 2:
            self._window = functional.pad(self._window, (0, state_dim - 2))
            self._hidden = self._catch_up(likeliest=state_dim - 2)
        return self._window[:, -state_dim:]

    def select(self, rows: Tensor) -> None:
        super().select(rows)
        self._slots = self._slots[rows.numpy()] if self._slots.size else self._slots

    def _forget(self, slid: int) -> None:
        self._slots: np.ndarray = np.zeros((0, 0), np.int64)  # [rows, positions seen]
        self._slots_in_use = 0

    def _catch_up(self, likeliest: int = 0) -> Tensor:
        """The last `likeliest` tokens of the window are zeros, and are chosen on the way."""
        window, seen, layers = self._window.numpy(), self._slots.shape[1], len(self._blocks)
        known = self._slots if seen else window[:, :0]
        new = distinct_prefixes(np.hstack([known[:, -1:], window[:, seen:]]), shared=min(seen, 1))
        self._slots = np.hstack([known, self._slots_in_use + new.numbers])
        self._slots_in_use += len(new.rows)
        if self._slots_in_use > self._capacity:
            raise ValueError("The decoder has more rows than it was made for.")
        starts = self._starts[: window.shape[1]]
        entries, positions = window + starts, new.positions + seen
        hidden = np.empty((len(positions), self._padded), np.float32)

        newest = window.shape[1] - 1 - likeliest
        first_layer = 0 if newest == seen else layers - 1
        # Tokens that read one another wait for one another at each layer. Of the last layer, they
        # read only the keys and values.
        for layer in range(first_layer):
            self._run(range(layer, layer + 1), hidden, entries, new.rows, positions)
        last = np.flatnonzero(positions == newest)
        hidden, tokens = hidden[last], (new.rows[last], positions[last])
        self._run(range(first_layer, layers), hidden, entries, *tokens, likeliest=likeliest)

        of_row = last.searchsorted(new.numbers[:, newest - seen])
        if likeliest:
            window[:] = entries[tokens[0][of_row]] - starts
        return self._model.norm(torch.from_numpy(hidden[of_row, : self._model.width]))

    def _run(
        self,
        layers: range,
        hidden: np.ndarray,
        entries: np.ndarray,
        *tokens: np.ndarray,
        likeliest: int = 0,
    ) -> None:
        """`tokens` are rows and positions [count], whose `hidden` states change in place."""
        arrays = hidden, entries, self._slots, *tokens
        sizes = entries.shape[1], len(hidden), layers.start, layers.stop, likeliest, 0
        work = _Pass(*sizes, *(it.ctypes.data for it in arrays))
        given = ctypes.byref(self._record), ctypes.byref(work)
        multiplications = hidden.size * 12 * self._padded * len(layers) * (1 + likeliest)
        wanted = min(self._helpers, int(multiplications / _WORTH_A_THREAD))
        helpers = [self._threads.submit(self._entry, *given) for _ in range(wanted)]
        try:
            has_memory = self._entry(*given)
        finally:  # They must not outlive the arrays.
            for helper in helpers:
                if not helper.cancel():
                    helper.result()
        if not has_memory:
            raise MemoryError("The search ran out of memory.")

    def _describe(self, embedded: Tensor) -> Any:
        """embedded: [entries, width], every token at every position."""
        model, arrays, padded = self._model, self._arrays, self._padded
        blocks = []
        for block in self._blocks:
            layers = _layers(block, padded)
            if blocks:
                pool = [arrays.zeros(self._capacity, padded).ctypes.data for _ in "kv"]
            else:  # These depend on the entry alone.
                normed = functional.layer_norm(embedded, [model.width])
                table = layers[0].bias.addmm(normed, layers[0].weight)
                pool = [arrays(it, len(embedded), padded) for it in table.chunk(2, dim=1)]
            blocks.append(_Block(*(arrays.layer(len(it.weight), it) for it in layers), *pool))
        heads = [arrays.layer(model.width, _affine(*it, model.norm)) for it in self._heads]
        return _Gpt(
            *(model.width, padded, len(blocks), self._size, model.info.bins),
            (_Block * len(blocks))(*blocks),
            (Layer * len(heads))(*heads),
            arrays(functional.pad(embedded, (0, padded - model.width)), len(embedded), padded),
        )


def _layers(block: Block, padded: int) -> list[Affine]:
    """Return those of a `_Block`. Queries, keys and values hold their heads in turns."""
    layers: Any = block.mlp
    (norm, up, _, down), width = layers, block.query.in_features
    in_turns = torch.eye(padded, width)[:, torch.arange(width).view(-1, HEADS).T.flatten()]
    query, key_value, out = block.query, block.key_value, block.attention_out
    both, scaled = torch.block_diag(in_turns, in_turns), in_turns * (HEADS / width) ** 0.5
    return [
        _affine(both @ key_value.weight, both @ key_value.bias, block.attention_norm),
        _affine(scaled @ query.weight, scaled @ query.bias, block.attention_norm),
        Affine.of(out.weight @ in_turns.T, out.bias),
        _affine(up.weight, up.bias, norm),
        Affine.of(down.weight, down.bias),
    ]


def _affine(weight: Tensor, bias: Tensor, norm: nn.LayerNorm) -> Affine:
    """Fold in the scale and the shift of the norm before it."""
    return Affine.of(weight * norm.weight, bias + weight @ norm.bias)
