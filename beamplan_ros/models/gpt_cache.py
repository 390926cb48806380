"""The keys and values of `gpt`, kept so that reordering beams never copies them."""

import warnings
from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

_MORE_THAN_ANY_TOKEN = 2**16


class NewTokens(NamedTuple):
    """The tokens that the network has yet to see, ordered by position."""

    tokens: Tensor  # [count]
    positions: Tensor  # [count]
    newest: int  # How many stand at the window's last position.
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


class FixedShapeCache(AttentionCache):
    """Gives every row's token a slot, so that no shape depends on a value. For CUDA graphs."""

    def _assign(self, window: Tensor, slots: Tensor, first_free: int) -> tuple[Tensor, NewTokens]:
        (rows, length), seen = window.shape, slots.shape[1]
        count = torch.arange(rows * (length - seen), device=window.device)
        self._paths = torch.cat([slots, first_free + count.view(-1, rows).T], dim=1)
        new = NewTokens(window[:, seen:].T.flatten(), seen + count // rows, rows, count[:rows])
        return self._paths, new

    def attend(self, layer: int, queries: Tensor) -> Tensor:
        rows, length = self._paths.shape
        asking = len(queries) // rows
        query = queries.view(asking, rows, self._heads, -1).permute(1, 2, 0, 3)
        key = self._keys[layer][self._paths].transpose(1, 2)  # [rows, heads, length, head width]
        value = self._values[layer][self._paths].transpose(1, 2)
        mask = None
        if 1 < asking < length:
            mask = queries.new_ones(asking, length, dtype=torch.bool).tril(length - asking)
        attended = functional.scaled_dot_product_attention(
            query, key, value, mask, is_causal=asking == length
        )
        return attended.permute(2, 0, 1, 3).flatten(2).flatten(0, 1)


class SharedPrefixCache(AttentionCache):
    """Gives rows one slot for as long as they agree, and attends in place. For the CPU."""

    def _assign(self, window: Tensor, slots: Tensor, first_free: int) -> tuple[Tensor, NewTokens]:
        rows, seen = slots.shape
        slots = torch.cat([slots, torch.empty_like(window[:, seen:])], dim=1)
        every_row = torch.arange(rows)
        owners = []  # For each position, one row that holds each distinct prefix.
        for position in range(seen, window.shape[1]):
            prefix = slots[:, position - 1] * _MORE_THAN_ANY_TOKEN if position else 0
            distinct, of_row = (prefix + window[:, position]).unique(return_inverse=True)
            slots[:, position] = first_free + of_row
            first_free += len(distinct)
            owners.append(torch.empty_like(distinct).scatter_(0, of_row, every_row))
        self._counts = [len(rows) for rows in owners]
        positions = torch.arange(seen, window.shape[1]).repeat_interleave(
            torch.tensor(self._counts)
        )
        # For each position, the rows of the flattened pool that each head of each token reads.
        head = torch.arange(self._heads)[:, None]
        self._reads = [
            (slots[rows, None, : position + 1] * self._heads + head).flatten(0, 1)
            for position, rows in enumerate(owners, start=seen)
        ]
        tokens = window[torch.cat(owners), positions]
        return slots, NewTokens(tokens, positions, self._counts[-1], of_row)

    def attend(self, layer: int, queries: Tensor) -> Tensor:
        asking = len(self._counts) if len(queries) > self._counts[-1] else 1
        keys = self._keys[layer, : self._fresh.stop].flatten(0, 1)
        values = self._values[layer].flatten(0, 1)
        with torch.autocast("cpu", enabled=False):
            attended = [
                _attend_in_place(query.float().view(len(reads), -1), keys, values, reads)
                for query, reads in zip(
                    queries.split(self._counts[-asking:]), self._reads[-asking:], strict=True
                )
            ]
        return torch.cat(attended).view(len(queries), -1)


def _attend_in_place(queries: Tensor, keys: Tensor, values: Tensor, reads: Tensor) -> Tensor:
    """Let queries [count, head width] attend to the rows `reads` [count, length] of the pool.

    Gathering those rows first would move more bytes than all else in the search together.
    """
    count, length = reads.shape
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse")  # torch calls its CSR layout a beta.
        wanted = torch.sparse_csr_tensor(
            torch.arange(0, (count + 1) * length, length),
            reads.flatten(),
            torch.zeros(count * length),
            (count, len(keys)),
            check_invariants=False,
        )
    scale = queries.shape[1] ** -0.5
    scores = torch.sparse.sampled_addmm(wanted, queries, keys.T, beta=0, alpha=scale).values()
    weights = scores.view(count, length).softmax(dim=1)
    return functional.embedding_bag(reads, values, per_sample_weights=weights, mode="sum")
