"""What training and planning ask of every kind of model."""

import copy
from abc import ABC, abstractmethod
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor, nn

from beamplan_ros.models.info import ModelInfo
from beamplan_ros.tokens import Tokenizer

LOSS_NAMES = ("state", "action", "reward", "reward-to-go", "ending")
_Self = TypeVar("_Self", bound="Model")


class Model(nn.Module, ABC):
    """Networks together with their bins and all else that a model file holds."""

    batch_size: ClassVar[int]
    # For each separately trained network: how its weights' names begin, and the losses it has.
    networks: ClassVar[dict[tuple[str, ...], tuple[str, ...]]] = {("",): LOSS_NAMES}
    trains_in_bf16: ClassVar[bool] = False
    learning_rate: float
    centres: Tensor  # [D, V]

    def __init__(self, info: ModelInfo, tokenizer: Tokenizer) -> None:
        super().__init__()
        self.info = info
        self.tokenizer = tokenizer
        self.layout = info.layout
        self.register_buffer("centres", torch.from_numpy(tokenizer.centres), persistent=False)

    def for_planning(self: _Self, device: torch.device) -> _Self:
        """Return a copy on `device`, its weights laid out in the order that multiplies fastest."""
        model = copy.deepcopy(self).to(device).requires_grad_(False)
        for layer in model.modules():
            if isinstance(layer, nn.Linear):
                layer.weight.data = layer.weight.data.T.contiguous().T
        return model

    def learning_rate_of(self, name: str) -> float:
        """Return the highest rate for the weight of this name."""
        return self.learning_rate

    @abstractmethod
    def losses(self, batch: Any) -> Tensor:
        """Return the weighted loss [D + 1] of each token of a transition, then of its ending."""

    @abstractmethod
    def decoder_bytes(self, max_rows: int, context_size: int) -> int:
        """Return an upper estimate of the memory in which it predicts for so many rows."""

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device
