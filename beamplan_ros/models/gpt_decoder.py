"""The fast decoder of `gpt`."""

from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor
from torch.nn import functional

from beamplan_ros.models.decoder import Decoder
from beamplan_ros.models.gpt_cache import AttentionCache
from beamplan_ros.tokens.layout import window_start

if TYPE_CHECKING:
    from beamplan_ros.models.gpt import Block, Gpt

_TOKENS_IN_CPU_CACHE = 256


class GptDecoder(Decoder):
    """Runs a token through the network only when a prediction needs it.

    Positions are learned, so when the window slides the whole cache is stale. It is then filled
    again in one pass, once a transition.
    """

    def __init__(
        self, model: "Gpt", cache: type[AttentionCache], max_rows: int, context_size: int
    ) -> None:
        self._model, self._size, self._context_size = model, model.layout.size, context_size
        self._embeddings = model.embeddings().detach()
        self._heads = model.heads.frozen()
        self._blocks = cast("list[Block]", list(model.blocks))
        capacity = max_rows * context_size * self._size
        self._cache = cache(
            len(self._blocks), capacity, model.head_count, model.width, model.device
        )

    def start(self, context: Tensor) -> None:
        self._cache.clear()
        self._set_window(context[None])
        self._newest_hidden()  # Now, while there is only one row.

    def logits(self) -> Tensor:
        head = self._heads[self._window.shape[1] % self._size]
        return functional.linear(self._newest_hidden(), *head).float()

    def append(self, tokens: Tensor) -> None:
        if self._window.shape[1] % self._size == self._model.layout.value_slot:
            # The network ignores it anyway. Blank, it lets the rows that differ in it share work.
            tokens = torch.full_like(tokens, self._model.tokenizer.blank)
        self._set_window(torch.cat([self._window, tokens[:, None]], dim=1))

    def select(self, rows: Tensor) -> None:
        self._window: Tensor = self._window.index_select(0, rows)
        self._cache.select(rows)
        if self._hidden is not None:
            self._hidden: Tensor | None = self._hidden.index_select(0, rows)

    def end_probability(self) -> Tensor:
        return self._model.end_head(self._newest_hidden())[:, 0].float().sigmoid()

    def _set_window(self, tokens: Tensor) -> None:
        start = window_start(tokens.shape[1], self._size, self._context_size)
        if start:
            self._cache.clear()
        self._window, self._hidden = tokens[:, start:], None

    def _newest_hidden(self) -> Tensor:
        """Catch up with the window, and return its last position's hidden state [rows, width]."""
        if self._hidden is None:
            new = self._cache.extend(self._window)
            hidden = self._model.embed(self._embeddings, new.tokens, new.positions)
            chunk = _TOKENS_IN_CPU_CACHE if hidden.is_cpu else len(hidden)
            for layer, block in enumerate(self._blocks):
                normed = block.attention_norm(hidden)
                self._cache.store(layer, *block.key_value(normed).chunk(2, dim=1))
                if block is self._blocks[-1]:
                    # Of the last layer, later tokens read only the keys and values.
                    hidden, normed = hidden[-new.newest :], normed[-new.newest :]
                attended = self._cache.attend(layer, block.query(normed))
                for part, heard in zip(hidden.split(chunk), attended.split(chunk), strict=True):
                    part.copy_(block.after_attention(part, heard))
            self._hidden = self._model.norm(hidden).index_select(0, new.of_row)
        return self._hidden
