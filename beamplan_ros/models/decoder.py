"""All that a search knows of a model, and the plain way to provide it."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from beamplan_ros.tokens import window_start

NextLogProbs = Callable[[Tensor], Tensor]


class Continuations(ABC):
    """Rows of token sequences that grow together: all that the beam search needs.

    No shape that it returns depends on a tensor's values, so a search can be a CUDA graph.
    """

    @abstractmethod
    def log_probs(self) -> Tensor:
        """Return a new tensor [rows, V] of the next token's log-probabilities."""

    @abstractmethod
    def append(self, tokens: Tensor) -> None:
        """Add one token [rows] to each row."""

    @abstractmethod
    def select(self, rows: Tensor) -> None:
        """Keep `rows` [kept], in that order. A row may be named many times."""


class Decoder(Continuations):
    """That of a model which reads tokens, each row seen through the rolling window."""

    @abstractmethod
    def start(self, context: Tensor) -> None:
        """Become one row that holds `context` [length], which begins with a transition."""

    @abstractmethod
    def logits(self) -> Tensor:
        """Return a new tensor [rows, V]: `log_probs`, give or take a constant in each row."""

    def log_probs(self) -> Tensor:
        return self.logits().log_softmax(dim=1)

    @abstractmethod
    def end_probability(self) -> Tensor:
        """Return the chance [rows] that the action just completed ends the episode."""

    def expect_blanks(self, count: int) -> None:
        """Promise that the next tokens are blanks which end a transition, to be run at once."""
        return

    def append_likeliest_state(self, state_dim: int) -> Tensor:
        """Begin a transition with the likeliest token each time, and return them [rows, N]."""
        state = []
        for _ in range(state_dim):
            state.append(self.logits().argmax(dim=1))
            self.append(state[-1])
        return torch.stack(state, dim=1)


class PlainDecoder(Decoder):
    """Recomputes the whole window for every token: the oracle, and the benchmark's baseline."""

    def __init__(
        self,
        next_log_probs: NextLogProbs,
        transition_size: int,
        context_size: int,
        end_probability: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        self._next_log_probs = next_log_probs
        self._end_probability = end_probability
        self._sizes = (transition_size, context_size)

    def start(self, context: Tensor) -> None:
        self._set_window(context[None])

    def logits(self) -> Tensor:
        return self.log_probs()

    def log_probs(self) -> Tensor:
        return self._next_log_probs(self.window).clone(memory_format=torch.contiguous_format)

    def append(self, tokens: Tensor) -> None:
        self._set_window(torch.cat([self.window, tokens[:, None]], dim=1))

    def select(self, rows: Tensor) -> None:
        self.window: Tensor = self.window[rows]

    def end_probability(self) -> Tensor:
        if self._end_probability is None:
            return torch.zeros(len(self.window), device=self.window.device)
        return self._end_probability(self.window)

    def _set_window(self, tokens: Tensor) -> None:
        self.window = tokens[:, window_start(tokens.shape[1], *self._sizes) :]
