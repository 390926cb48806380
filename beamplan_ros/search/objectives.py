"""How `reward` and `goal` score a planned step. They only read what the rollout has predicted."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from beamplan_ros.models.compact import Compact

_TICKS_AFTER_PLAN = 10  # For which the last distance counts again.
_EFFORT = 0.1  # What a usual move costs, as a distance in ticks of travel.
_ENDING_COST = 100.0  # The same for an episode that has ended.
_UNLIKELY_ENDING = 0.05  # Below this, the predicted chance of an ending is noise.


class Step(NamedTuple):
    """One planned step in each row."""

    windows: Tensor  # [ticks + 1, rows, W]: before the step, and after each of its ticks.
    moves: Tensor  # [rows, M]: the move at its last tick, within the limits.
    last_moves: Tensor  # [rows, M]: the same for the step before.
    log_probs: Tensor | None  # [rows]: of its action, if the policy proposed that.
    ticks_left: int  # In the plan, after it.


class Score(NamedTuple):
    """Of one step in each row [rows]. Higher is better."""

    stage_reward: Tensor
    terminal_value: Tensor  # What is expected after the step.
    discount: Tensor | float  # How much that counts, given that the episode may have ended.


class Objective(Protocol):
    # Each step's terminal value completes an estimate of the plan's worth. They are averaged as in
    # TD(λ), where 1 takes the last estimate alone.
    td_lambda: float

    def score(self, step: Step) -> Score: ...


class RewardObjective:
    """Discounted predicted rewards, and then the reward-to-go."""

    # Judged by its last estimate alone, a plan can put off what must be done; planned again at
    # every tick, it then never does it.
    td_lambda = 0.85

    def __init__(self, model: Compact) -> None:
        self._model = model

    def score(self, step: Step) -> Score:
        model = self._model
        reward, value, end_logit = _outcome(model, step).unbind(dim=1)
        going_on = end_logit.neg().sigmoid()
        return Score(reward, value, model.info.discount * going_on)


class GoalObjective:
    """The distance to a goal at every tick, and small costs on the size and change of a move.

    The distance is not squared, so the last centimetre pulls as hard as the first metre.
    """

    td_lambda = 1.0

    def __init__(self, model: Compact, goal: Tensor, scale: Tensor, smoothness: float) -> None:
        """goal, scale: [N]. The scale turns a distance into ticks of travel, or is 0 if free."""
        self._model, self._goal, self._scale = model, goal, scale
        self._effort = _EFFORT / model.policy.move_scale / model.layout.action_dim
        self._roughness = smoothness * 0.5 / model.usual_move_change**2 / model.layout.action_dim

    def score(self, step: Step) -> Score:
        model, ticks = self._model, len(step.windows) - 1
        errors = (model.window.state(step.windows[1:]) - self._goal) * self._scale
        distances = torch.linalg.vector_norm(errors, dim=2)  # [ticks, rows]
        ticks_to_come = step.ticks_left + _TICKS_AFTER_PLAN
        cost = distances.sum(dim=0)
        cost = cost.addmv_(step.moves.abs(), self._effort, alpha=ticks)
        cost = cost.addmv_((step.moves - step.last_moves).square_(), self._roughness)
        if model.profile.has_ends:
            ending = _outcome(model, step)[:, 2].sigmoid()
            cost += (ending - _UNLIKELY_ENDING).relu_() * (_ENDING_COST * ticks_to_come)
        return Score(-cost, -ticks_to_come * distances[-1], 1.0)


def _outcome(model: Compact, step: Step) -> Tensor:
    """Return the outcome network's hidden state for the step's last tick."""
    return model.outcome(step.windows[-2], model.window.last_command(step.windows[-1]))
