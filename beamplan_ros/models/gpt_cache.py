"""The keys and values of `gpt` on a CPU, kept so that reordering beams never copies them."""

import warnings
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_MORE_THAN_ANY_TOKEN = 2**16
_CACHE_LINE = 64  # Bytes.
_POSITIONS_AT_ONCE = 16
_ROWS_AT_ONCE = 16  # So that what is gathered stays in the CPU's cache.


class NewTokens(NamedTuple):
    """The tokens that the network has yet to see, ordered by position."""

    newest: int  # How many stand at the window's last position.
    tokens: Tensor  # [count]
    positions: Tensor  # [count]
    owners: Tensor  # [count]: a row that holds it.
    of_row: Tensor  # [rows]: which of those newest each row ends on.


class SharedPrefixCache:
    """Keys and values lie in a pool of slots, written once. A row is only a list of slots, and rows
    have the same ones for as long as they agree."""

    def __init__(self, layers: int, capacity: int, heads: int, width: int) -> None:
        # numpy asks the kernel for large pages, which makes scattered reads much faster.
        size = 2 * layers * capacity * width
        memory = torch.from_numpy(np.zeros(size + _CACHE_LINE // 4, np.float32))
        aligned = memory[-memory.data_ptr() % _CACHE_LINE // 4 :][:size]
        self.keys, self.values = aligned.view(2, layers, capacity, heads, -1)
        self._heads = heads
        self._reads: Tensor | None = None
        self.clear()

    def clear(self) -> None:
        self._slots: Tensor | None = None  # [rows, positions seen]
        self.fresh = slice(0, 0)  # The slots of the last `extend`.

    def select(self, rows: Tensor) -> None:
        if self._slots is not None:
            self._slots = self._slots.index_select(0, rows)

    def extend(self, window: Tensor) -> NewTokens:
        """Give slots to the tokens of `window` [rows, length] that have none."""
        slots = window[:, :0] if self._slots is None else self._slots
        seen, tokens, first_free = slots.shape[1], window.numpy(), self.fresh.stop
        paths = np.hstack([slots.numpy(), tokens[:, seen:]])
        owners = []  # For each new position, one row that holds each distinct prefix.
        for position in range(seen, window.shape[1]):
            before = paths[:, position - 1] * _MORE_THAN_ANY_TOKEN if position else 0
            _, rows, of_row = np.unique(
                before + tokens[:, position], return_index=True, return_inverse=True
            )
            paths[:, position] = first_free + of_row
            first_free += len(rows)
            owners.append(rows)
        self._slots = self.paths = torch.from_numpy(paths)
        self._owners, self._reads, self.fresh = owners, None, slice(self.fresh.stop, first_free)
        positions = np.arange(seen, window.shape[1]).repeat([len(rows) for rows in owners])
        owner = np.concatenate(owners)
        new = (tokens[owner, positions], positions, owner, of_row)
        return NewTokens(len(rows), *map(torch.from_numpy, new))

    def store(self, layer: int, keys: Tensor, values: Tensor) -> None:
        """Keep the new tokens' keys and values [count, width]."""
        self.keys[layer, self.fresh] = keys.unflatten(1, (self._heads, -1))
        self.values[layer, self.fresh] = values.unflatten(1, (self._heads, -1))

    def _attend_gathered(self, layer: int, queries: Tensor, paths: Tensor) -> Tensor:
        """Attend from the last positions [rows, asking, width] of `paths` [rows, length] slots."""
        (rows, length), asking = paths.shape, queries.shape[1]
        query = queries.unflatten(2, (self._heads, -1)).transpose(1, 2)
        key, value = (
            pool[layer]
            .index_select(0, paths.flatten())
            .unflatten(0, (rows, length))
            .transpose(1, 2)
            for pool in (self.keys, self.values)
        )  # [rows, heads, length, head width]
        mask = None
        if 1 < asking < length:
            mask = queries.new_ones(asking, length, dtype=torch.bool).tril(length - asking)
        attended = functional.scaled_dot_product_attention(
            query, key, value, mask, is_causal=asking == length
        )
        return attended.transpose(1, 2).flatten(2)

    def attend(self, layer: int, queries: Tensor) -> Tensor:
        """Attend from all new tokens, or from the newest alone: [count, width] to the same."""
        with torch.autocast("cpu", enabled=False):
            if len(queries) == len(self._owners[-1]):
                return self._attend_from_newest(layer, queries.float())
            return self._attend_from_all(layer, queries.float())

    def _attend_from_all(self, layer: int, queries: Tensor) -> Tensor:
        """After a slide many positions ask at once, so gathering their keys pays."""
        attended, length = torch.empty_like(queries), self.paths.shape[1]
        seen = length - len(self._owners)
        for stop in range(length, seen, -_POSITIONS_AT_ONCE):
            distinct = self.paths[self._owners[stop - 1 - seen], :stop]
            for paths in distinct.split(_ROWS_AT_ONCE):
                asking = paths[:, max(stop - _POSITIONS_AT_ONCE, seen) :] - self.fresh.start
                found = self._attend_gathered(layer, functional.embedding(asking, queries), paths)
                attended.index_copy_(0, asking.flatten(), found.flatten(0, 1))
        return attended

    def _newest_reads(self, paths: np.ndarray, slots_in_use: int) -> Tensor:
        """Return which rows of the flattened pool each head of each newest token reads."""
        reads = (
            paths[:, None].astype(np.int32) * self._heads
            + np.arange(self._heads, dtype=np.int32)[:, None]
        )
        starts = torch.arange(0, reads.size + 1, paths.shape[1], dtype=torch.int32)
        shape = (len(paths) * self._heads, slots_in_use * self._heads)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse")  # torch calls its CSR layout a beta.
            return torch.sparse_csr_tensor(
                starts,
                torch.from_numpy(reads).flatten(),
                torch.zeros(reads.size),
                shape,
                check_invariants=False,
            )

    def _attend_from_newest(self, layer: int, queries: Tensor) -> Tensor:
        """Attend in place. Gathering would move more bytes than all else in the search together."""
        if self._reads is None:
            self._reads = self._newest_reads(self.paths.numpy()[self._owners[-1]], self.fresh.stop)
        reads, (count, pool_rows) = self._reads, self._reads.shape
        keys, values = (pool[layer].flatten(0, 1)[:pool_rows] for pool in (self.keys, self.values))
        scale = keys.shape[1] ** -0.5
        torch.sparse.sampled_addmm(
            reads, queries.view(count, -1), keys.T, beta=0, alpha=scale, out=reads
        )
        weights = reads.values().view(count, -1).softmax(dim=1)
        attended = functional.embedding_bag(
            reads.col_indices().view(count, -1), values, per_sample_weights=weights, mode="sum"
        )
        return attended.view_as(queries)
