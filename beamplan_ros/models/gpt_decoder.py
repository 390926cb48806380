"""What the fast decoders of `gpt` share."""

from abc import abstractmethod
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional

from beamplan_ros.models.decoder import Decoder
from beamplan_ros.models.gpt import Block, Gpt
from beamplan_ros.tokens import window_start


class GptDecoder(Decoder):
    """Runs a token through the network only when a prediction needs it.

    Positions are learned, so when the window slides all keys and values are stale. They are then
    computed again in one pass, once a transition.
    """

    _window: Tensor  # [rows, length]
    _hidden: Tensor | None  # [rows, width], at its last position.

    def __init__(self, model: Gpt, context_size: int) -> None:
        self._model, self._size, self._context_size = model, model.layout.size, context_size
        self._embeddings = model.embeddings().detach()
        self._heads = model.heads.frozen()
        self._blocks = cast("list[Block]", list(model.blocks))

    def start(self, context: Tensor) -> None:
        self._forget(0)
        self._set_window(context[None])
        self._newest_hidden()  # Now, while there is only one row.

    def logits(self) -> Tensor:
        head = self._heads[self._window.shape[1] % self._size]
        return functional.linear(self._newest_hidden(), *head).float()

    def append(self, tokens: Tensor) -> None:
        self._set_window(torch.cat([self._window, tokens[:, None]], dim=1))

    def select(self, rows: Tensor) -> None:
        self._window = self._window.index_select(0, rows)
        if self._hidden is not None:
            self._hidden = self._hidden.index_select(0, rows)

    def end_probability(self) -> Tensor:
        return self._model.end_head(self._newest_hidden())[:, 0].float().sigmoid()

    @abstractmethod
    def _forget(self, slid: int) -> None:
        """Drop all keys and values: `slid` tokens have left the window, or with 0 it is new."""

    @abstractmethod
    def _catch_up(self) -> Tensor:
        """Run the tokens that are new, and return the last position's hidden state."""

    def _embed_all(self) -> tuple[Tensor, Tensor]:
        """Return every token's embedding at every position [positions, V + 1, width], and the row
        [positions] at which each position starts once those two axes are flattened."""
        model, count = self._model, self._embeddings.shape[1]
        positions = torch.arange(self._context_size * self._size, device=model.device)
        tokens = torch.arange(count, device=model.device)
        return model.embed(self._embeddings, tokens, positions[:, None]).detach(), positions * count

    def _set_window(self, tokens: Tensor) -> None:
        if start := window_start(tokens.shape[1], self._size, self._context_size):
            self._forget(start)
        self._window, self._hidden = tokens[:, start:], None

    def _newest_hidden(self) -> Tensor:
        if self._hidden is None:
            self._hidden = self._catch_up()
        return self._hidden
