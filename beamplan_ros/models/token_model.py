"""Models that read tokens, and whose state tokens are bins of the values: `gpt` and format 1."""

from abc import abstractmethod
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from beamplan_ros.models.decoder import PlainDecoder
from beamplan_ros.models.info import ModelInfo
from beamplan_ros.models.mlp import mlp
from beamplan_ros.models.model import Model
from beamplan_ros.tokens import Tokenizer

DRIFT_DISCOUNT = 0.95  # The drift network looks about 20 steps ahead.
HELPER_WIDTH = 128


class Batch(NamedTuple):
    """Windows of k transitions. Those outside the episode are blank and weigh nothing."""

    inputs: Tensor  # [rows, k, D] tokens, some blanked.
    targets: Tensor  # [rows, k, D] tokens.
    weights: Tensor  # [rows, k, D]: how much each target counts.
    ends: Tensor  # [rows, k]: 1.0 where the task ended.


class TokenModel(Model):
    trains_in_bf16 = True
    # Whether its decoder's shapes are the same for every context, on the CPU too, given that a
    # short past is filled with blank transitions. One recording then serves every plan.
    one_shape: ClassVar[bool] = False
    scaled_centres: Tensor  # [D, V + 1], at unit scale; a blank is zero.
    _row_starts: Tensor

    def __init__(self, info: ModelInfo, tokenizer: Tokenizer) -> None:
        super().__init__(info, tokenizer)
        layout = self.layout
        scaled = torch.from_numpy(tokenizer.scaled(tokenizer.centres.T).T).float()
        for name, table in {
            "scaled_centres": functional.pad(scaled, (0, 1)).contiguous(),
            "_row_starts": torch.arange(layout.size) * (info.bins + 1),
        }.items():
            self.register_buffer(name, table, persistent=False)
        # From a scaled state to the mean and the mean square of each value's coming move.
        self.drift_net = mlp(layout.state_dim, HELPER_WIDTH, HELPER_WIDTH, 2 * layout.state_dim)

    def scaled(self, tokens: Tensor) -> Tensor:
        """Map the first k tokens [..., k] of transitions to their values at unit scale."""
        index = tokens + self._row_starts[: tokens.shape[-1]]
        return self.scaled_centres.view(-1).index_select(0, index.flatten()).view(tokens.shape)

    @property
    @abstractmethod
    def training_window(self) -> range:
        """The transitions in a training window, counted from the one that was drawn."""

    @abstractmethod
    def next_log_probs(self, tokens: Tensor) -> Tensor:
        """Map windows [rows, <= c*D] to the next token's log-probabilities [rows, V], plainly."""

    @abstractmethod
    def end_probability(self, tokens: Tensor) -> Tensor:
        """Map windows [rows, <= c*D] that end on a whole action to the chance [rows] of an end."""

    def plain_decoder(self, context_size: int) -> PlainDecoder:
        return PlainDecoder(
            self.next_log_probs, self.layout.size, context_size, self.end_probability
        )
