"""What training and planning ask of every kind of model."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from beamplan_ros.models.decoder import Continuations
from beamplan_ros.models.info import ModelInfo
from beamplan_ros.models.leads import Leads
from beamplan_ros.models.profile import RobotProfile
from beamplan_ros.models.rollouts import Caution, Options, Rollouts
from beamplan_ros.tokens import Tokenizer, Transition

LOSS_NAMES = ("state", "action", "reward", "reward-to-go", "ending")
PROPOSAL_POOL = 256
KINDS: dict[str, type["Model"]] = {}  # Every class that names a `kind`, by that.
_Self = TypeVar("_Self", bound="Model")


class Model(nn.Module, ABC):
    """Networks together with their bins and all else that a model file holds."""

    # Whether its windows have one length, however short the past. One recording then serves all.
    one_shape: ClassVar[bool] = True
    correction_size = 0  # The rows of what `Rollouts.correct` takes; none if it cannot adapt.
    batch_size: ClassVar[int]
    # For each separately trained network: how its weights' names begin, and the losses it has.
    networks: ClassVar[dict[tuple[str, ...], tuple[str, ...]]] = {("",): LOSS_NAMES}
    trains_in_bf16: ClassVar[bool] = False
    learning_rate: float
    centres: Tensor  # [D, V]
    relative: Tensor  # [M] bool
    neutral: Tensor  # [M]
    action_std: Tensor  # [M]: of the bins.
    logged_actions: Tensor  # [PROPOSAL_POOL, M]: actions from wherever the robot was driven.
    typical_action_change: Tensor  # [M]: how much the logs' actions differed from tick to tick.

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if kind:
            KINDS[kind] = cls

    def __init__(self, info: ModelInfo, tokenizer: Tokenizer) -> None:
        super().__init__()
        self.info = info
        self.tokenizer = tokenizer
        self.layout = info.layout
        centres = torch.from_numpy(tokenizer.centres)
        actions = centres[self.layout.action_slots]
        std = actions.std(dim=1, correction=0)
        std = torch.where(std > 0, std, 1)
        # The bins follow the logs' density, so they stand in where a model stores no more.
        draws = np.random.default_rng(0).random((len(actions), PROPOSAL_POOL))
        bins = draws * tokenizer.in_use[self.layout.action_slots].sum(axis=1, keepdims=True)
        for name, value in {
            "centres": centres,
            "relative": torch.tensor(info.profile.relative),
            "neutral": torch.zeros_like(std) + torch.tensor(info.profile.neutral),
            "action_std": std,
            "logged_actions": actions.gather(1, torch.from_numpy(bins).long()).T.contiguous(),
            "typical_action_change": std.clone(),
        }.items():
            self.register_buffer(name, value, persistent=False)

    @abstractmethod
    def window_of(
        self,
        state: np.ndarray,
        history: Sequence[Transition],
        last_command: np.ndarray,
        context_size: int,
    ) -> np.ndarray:
        """Return what its rollouts start from, as a vector. `history` is oldest first."""

    @abstractmethod
    def rollouts(self, options: Options) -> Rollouts:
        """Return its fastest, for its present weights and device."""

    @abstractmethod
    def plain_decoder(self, window: Tensor, context_size: int) -> Continuations:
        """Return one that recomputes all for every token, to check and time the fast one by."""

    @abstractmethod
    def surprise(
        self, state: np.ndarray, history: Sequence[Transition], context_size: int
    ) -> float:
        """Return the mean negative log-probability of the state's tokens, after its history."""

    @property
    def profile(self) -> RobotProfile:
        return self.info.profile

    @cached_property
    def leads(self) -> Leads:
        """Only a copy for planning is asked, whose profile no longer changes."""
        return Leads(self.profile, self.tokenizer.centres[self.layout.action_slots])

    def update_profile(self, **changes: Any) -> None:
        self.info = replace(self.info, profile=replace(self.profile, **changes))

    @property
    def reward_std(self) -> float:
        """The unit of `caution`: of the temporal-difference error, or else of the reward."""
        return self.profile.td_std or float(self.tokenizer.centres[self.layout.reward_slot].std())

    def caution(self, setting: float | None) -> Caution:
        return Caution((self.profile.caution if setting is None else setting) * self.reward_std)

    def lead_bounds(self, window: np.ndarray, correction: np.ndarray | None) -> np.ndarray:
        """Return `Leads.bounds` [2, M] for a plan from this window."""
        return self.leads.unloaded_bounds

    def commands_of(self, last_commands: Tensor, actions: Tensor) -> Tensor:
        """Map actions [rows, M] to commands [rows, M], with no limits."""
        return actions.addcmul(last_commands, self.relative)

    def unlimited(self, states: Tensor, last_commands: Tensor, actions: Tensor) -> Tensor:
        """The `Limit` that limits nothing."""
        return self.commands_of(last_commands, actions)

    def actions_of(self, last_commands: Tensor, commands: Tensor) -> Tensor:
        return commands - last_commands * self.relative if any(self.profile.relative) else commands

    def decode(self, tokens: Tensor, slots: slice) -> Tensor:
        """Return the values [rows, slots] of those slots of transitions' tokens [rows, D]."""
        return self.centres[slots].T.gather(0, tokens[:, slots])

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

    def losses(self, batch: Any) -> Tensor:
        """Return the weighted loss [D + 1] of each token of a transition, then of its ending."""
        raise NotImplementedError

    def decoder_bytes(self, max_rows: int, context_size: int) -> int:
        """Return an upper estimate of the memory in which it predicts for so many rows."""
        return 0

    @property
    def device(self) -> torch.device:
        return self.centres.device
