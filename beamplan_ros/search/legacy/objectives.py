"""How `reward` and `goal` score a transition."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from beamplan_ros.models.decoder import Decoder
from beamplan_ros.models.token_model import DRIFT_DISCOUNT, TokenModel


class Score(NamedTuple):
    """Of one transition in each row [rows]."""

    reward: Tensor  # As the model predicts it.
    stage_reward: Tensor  # What the objective counts for it.
    terminal_value: Tensor  # What the objective expects after it, unless the episode ends.
    end_probability: Tensor
    next_state: Tensor | None  # [rows, N] tokens, if scoring took the decoder that far.


class Objective(Protocol):
    discount: float

    def score(self, decoder: Decoder) -> Score:
        """Score the actions just appended, and complete their transitions."""


class RewardObjective:
    """Discounted predicted rewards, and then the reward-to-go."""

    def __init__(self, model: TokenModel) -> None:
        self._model, self.discount = model, model.info.discount

    def score(self, decoder: Decoder) -> Score:
        model = self._model
        decoder.expect_blanks(2)
        end_probability = decoder.end_probability()
        reward = _pass_over(decoder, model, model.layout.reward_slot)
        value = _pass_over(decoder, model, model.layout.value_slot)
        return Score(reward, reward, value, end_probability, None)


class GoalObjective:
    """Discounted nearness to a goal: within the plan, and wherever its last state then drifts."""

    discount = DRIFT_DISCOUNT

    def __init__(self, model: TokenModel, goal: Tensor) -> None:
        """goal: [N] at the model's unit scale, NaN where a value is free."""
        self._model = model
        low, high = model.scaled_centres[model.layout.state_slots].aminmax(dim=1)
        self._goal = goal.nan_to_num().clamp(low, high)
        self._shares = ~goal.isnan() / (~goal.isnan()).sum()
        # Nearness is counted from the furthest state, so that ending the episode never pays.
        self._furthest = torch.maximum(high - self._goal, self._goal - low).square() @ self._shares

    def score(self, decoder: Decoder) -> Score:
        model, layout = self._model, self._model.layout
        decoder.expect_blanks(2)
        end_probability = decoder.end_probability()
        reward = _pass_over(decoder, model, layout.reward_slot)
        decoder.append(torch.full_like(reward, model.tokenizer.blank, dtype=torch.long))
        next_state = decoder.append_likeliest_state(layout.state_dim)

        state = model.scaled(next_state)
        error = state - self._goal
        move, squared_move = model.drift_net(state).chunk(2, dim=1)
        nearness = self._furthest - error.square() @ self._shares
        later = nearness - (2 * error * move + squared_move) @ self._shares
        return Score(reward, nearness, later / (1 - self.discount), end_probability, next_state)


def _pass_over(decoder: Decoder, model: TokenModel, slot: int) -> Tensor:
    """Return the next token's mean value [rows], and append a blank in its place."""
    mean = decoder.logits().softmax(dim=1) @ model.centres[slot]
    decoder.append(torch.full_like(mean, model.tokenizer.blank, dtype=torch.long))
    return mean
