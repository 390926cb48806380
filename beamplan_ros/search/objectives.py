"""How `reward` and `goal` judge a transition."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from beamplan_ros.models.decoder import Decoder
from beamplan_ros.models.model import Model


class Judgement(NamedTuple):
    """Of one transition in each row [rows]."""

    reward: Tensor  # As the model predicts it.
    gain: Tensor  # What the objective counts for it.
    outlook: Tensor  # What the objective expects after it, unless the episode ends.
    end_probability: Tensor
    next_state: Tensor | None  # [rows, N] tokens, if judging took the decoder that far.


class Objective(Protocol):
    discount: float
    caution: float  # The cost of one nat of an action's unlikeliness.

    def judge(self, decoder: Decoder) -> Judgement:
        """Judge the actions just appended, and complete their transitions."""


class RewardObjective:
    """Discounted predicted rewards, plus the last reward-to-go."""

    CAUTION = 0.0

    def __init__(self, model: Model) -> None:
        centres = model.tokenizer.centres
        self._centres = torch.from_numpy(centres).to(model.device)
        self._layout, self._blank = model.layout, model.tokenizer.blank
        self.discount = model.info.discount
        self.caution = self.CAUTION * float(centres[model.layout.value_slot].std())

    def judge(self, decoder: Decoder) -> Judgement:
        end_probability = decoder.end_probability()
        reward = self._expected(decoder, self._layout.reward_slot)
        value = self._expected(decoder, self._layout.value_slot)
        return Judgement(reward, reward, value, end_probability, None)

    def _expected(self, decoder: Decoder, slot: int) -> Tensor:
        """Return the next token's mean value [rows], and pass over it with a blank."""
        mean = (decoder.log_probs().exp_() * self._centres[slot]).sum(dim=1)
        decoder.append(torch.full_like(mean, self._blank, dtype=torch.long))
        return mean
