"""What training and planning ask of every kind of model."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from beamplan_ros.models.decoder import Decoder, PlainDecoder
from beamplan_ros.models.info import ModelInfo
from beamplan_ros.tokens.tokenizer import Tokenizer


class Batch(NamedTuple):
    """Windows of k transitions. Those outside the episode are blank and weigh nothing."""

    inputs: Tensor  # [rows, k, D] tokens, some blanked.
    targets: Tensor  # [rows, k, D] tokens.
    weights: Tensor  # [rows, k, D]: how much each target counts.
    ends: Tensor  # [rows, k]: 1.0 where the task ended.


class Model(nn.Module, ABC):
    """A network together with its bins and all else that a model file holds."""

    batch_size: ClassVar[int]
    learning_rate: ClassVar[float]

    def __init__(self, info: ModelInfo, tokenizer: Tokenizer) -> None:
        super().__init__()
        self.info = info
        self.tokenizer = tokenizer
        self.layout = info.layout

    @property
    @abstractmethod
    def training_window(self) -> range:
        """The transitions in a training window, counted from the one that was drawn."""

    @abstractmethod
    def losses(self, batch: Batch) -> Tensor:
        """Return the weighted loss [D + 1] of each token of a transition, then of its ending."""

    @abstractmethod
    def next_log_probs(self, tokens: Tensor) -> Tensor:
        """Map windows [rows, <= c*D] to the next token's log-probabilities [rows, V], plainly."""

    @abstractmethod
    def end_probability(self, tokens: Tensor) -> Tensor:
        """Map windows [rows, <= c*D] that end on a whole action to the chance [rows] of an end."""

    @abstractmethod
    def decoder(self, max_rows: int, context_size: int) -> Decoder:
        """Return the fast decoder for the present weights and device."""

    @abstractmethod
    def decoder_bytes(self, max_rows: int, context_size: int) -> int:
        """Return an upper estimate of that decoder's memory."""

    def plain_decoder(self, context_size: int) -> PlainDecoder:
        return PlainDecoder(
            self.next_log_probs, self.layout.size, context_size, self.end_probability
        )

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device
