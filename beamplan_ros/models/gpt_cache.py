"""The keys and values of `gpt`, kept so that reordering beams never copies them."""

import warnings
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_MORE_THAN_ANY_TOKEN = 2**16
_POSITIONS_AT_ONCE = 16
_ROWS_AT_ONCE = 16  # So that what is gathered stays in the CPU's cache.


class NewTokens(NamedTuple):
    """The tokens that the network has yet to see, ordered by position."""

    newest: int  # How many stand at the window's last position.
    tokens: Tensor  # [count]
    positions: Tensor  # [count]
    of_row: Tensor  # [rows]: which of those newest each row ends on.


class AttentionCache(ABC):
    """Keys and values lie in a pool of slots, written once. A row is only a list of slots."""

    def __init__(
        self, layers: int, capacity: int, heads: int, width: int, device: torch.device
    ) -> None:
        shape = (layers, capacity, heads, width // heads)
        self._keys, self._values = torch.zeros(2, *shape, device=device)
        self._heads = heads
        self.clear()

    def clear(self) -> None:
        self._slots: Tensor | None = None  # [rows, positions seen]
        self._fresh = slice(0, 0)  # The slots of the last `extend`.

    def select(self, rows: Tensor) -> None:
        if self._slots is not None:
            self._slots = self._slots.index_select(0, rows)

    def extend(self, window: Tensor) -> NewTokens:
        """Give slots to the tokens of `window` [rows, length] that have none."""
        slots = window[:, :0] if self._slots is None else self._slots
        self._slots, new = self._assign(window, slots, first_free=self._fresh.stop)
        self._fresh = slice(self._fresh.stop, self._fresh.stop + len(new.tokens))
        return new

    def store(self, layer: int, keys: Tensor, values: Tensor) -> None:
        """Keep the new tokens' keys and values [count, width]."""
        self._keys[layer, self._fresh] = keys.unflatten(1, (self._heads, -1))
        self._values[layer, self._fresh] = values.unflatten(1, (self._heads, -1))

    @abstractmethod
    def _assign(self, window: Tensor, slots: Tensor, first_free: int) -> tuple[Tensor, NewTokens]:
        """Return `slots` [rows, seen] grown to [rows, length], and the tokens in the new slots."""

    @abstractmethod
    def attend(self, layer: int, queries: Tensor) -> Tensor:
        """Attend from all new tokens, or from the newest alone: [count, width] to the same."""

    def _attend_gathered(self, layer: int, queries: Tensor, paths: Tensor) -> Tensor:
        """Attend from the last positions [rows, asking, width] of `paths` [rows, length] slots."""
        (rows, length), asking = paths.shape, queries.shape[1]
        query = queries.unflatten(2, (self._heads, -1)).transpose(1, 2)
        key, value = (
            pool[layer]
            .index_select(0, paths.flatten())
            .unflatten(0, (rows, length))
            .transpose(1, 2)
            for pool in (self._keys, self._values)
        )  # [rows, heads, length, head width]
        mask = None
        if 1 < asking < length:
            mask = queries.new_ones(asking, length, dtype=torch.bool).tril(length - asking)
        attended = functional.scaled_dot_product_attention(
            query, key, value, mask, is_causal=asking == length
        )
        return attended.transpose(1, 2).flatten(2)


class FixedShapeCache(AttentionCache):
    """Gives every row's token a slot, so that no shape depends on a value. For CUDA graphs."""

    def _assign(self, window: Tensor, slots: Tensor, first_free: int) -> tuple[Tensor, NewTokens]:
        (rows, length), seen = window.shape, slots.shape[1]
        count = torch.arange(rows * (length - seen), device=window.device)
        self._paths = torch.cat([slots, first_free + count.view(-1, rows).T], dim=1)
        new = NewTokens(rows, window[:, seen:].T.flatten(), seen + count // rows, count[:rows])
        return self._paths, new

    def attend(self, layer: int, queries: Tensor) -> Tensor:
        by_row = queries.unflatten(0, (-1, len(self._paths))).transpose(0, 1)
        return self._attend_gathered(layer, by_row, self._paths).transpose(0, 1).flatten(0, 1)


class SharedPrefixCache(AttentionCache):
    """Gives rows one slot for as long as they agree. For the CPU."""

    def _assign(self, window: Tensor, slots: Tensor, first_free: int) -> tuple[Tensor, NewTokens]:
        seen, tokens = slots.shape[1], window.numpy()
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
        self._paths, self._owners = torch.from_numpy(paths), owners
        self._reads = self._newest_reads(paths[owners[-1]], first_free)
        positions = np.arange(seen, window.shape[1]).repeat([len(rows) for rows in owners])
        new = (tokens[np.concatenate(owners), positions], positions, of_row)
        return self._paths, NewTokens(len(rows), *map(torch.from_numpy, new))

    def attend(self, layer: int, queries: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            if len(queries) == len(self._owners[-1]):
                return self._attend_from_newest(layer, queries.float())
            return self._attend_from_all(layer, queries.float())

    def _attend_from_all(self, layer: int, queries: Tensor) -> Tensor:
        """After a slide many positions ask at once, so gathering their keys pays."""
        attended, length = torch.empty_like(queries), self._paths.shape[1]
        seen = length - len(self._owners)
        for stop in range(length, seen, -_POSITIONS_AT_ONCE):
            distinct = self._paths[self._owners[stop - 1 - seen], :stop]
            for paths in distinct.split(_ROWS_AT_ONCE):
                asking = paths[:, max(stop - _POSITIONS_AT_ONCE, seen) :] - self._fresh.start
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
        reads, (count, pool_rows) = self._reads, self._reads.shape
        keys, values = (
            pool[layer].flatten(0, 1)[:pool_rows] for pool in (self._keys, self._values)
        )
        scale = keys.shape[1] ** -0.5
        torch.sparse.sampled_addmm(
            reads, queries.view(count, -1), keys.T, beta=0, alpha=scale, out=reads
        )
        weights = reads.values().view(count, -1).softmax(dim=1)
        attended = functional.embedding_bag(
            reads.col_indices().view(count, -1), values, per_sample_weights=weights, mode="sum"
        )
        return attended.view_as(queries)
