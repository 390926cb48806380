"""How a planned step is scored. An objective only reads what the rollout has predicted."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from beamplan_ros.models.compact import Compact
from beamplan_ros.search.request import Request
from beamplan_ros.search.settings import SearchSettings

TICKS_AFTER_PLAN = 10  # For which the last tick's cost counts again.
ENDING_COST = 100.0  # For each tick after an episode has ended, as a distance in ticks of travel.
UNLIKELY_ENDING = 0.05  # Below this, the predicted chance of an ending is noise.
_EFFORT = 0.4  # What a usual move costs. With much less, a base keeps turning at its goal.
_ROUGHNESS = 0.15  # What a usual change of move costs, at a smoothness of 1.
_NEARNESS = 20.0  # What it costs to touch a constraint.
# Judged by its last estimate alone, a plan can put off what must be done; planned again at every
# tick, it then never does it.
_REWARD_LAMBDA = 0.85
# Joints, and a base on a path, need no detour that only pays at the horizon. Counting the far steps
# in full would cut corners, and trade a true error now for a model's drift later.
_DIRECT_LAMBDA = 0.6


class Step(NamedTuple):
    """One planned step in each row."""

    before: Tensor  # [rows, W]: the window at its last tick,
    commands: Tensor  # [rows, M]: and that tick's command.
    windows: list[Tensor]  # [rows, W] after each of its ticks.
    last_moves: Tensor  # [rows, M]: at the tick before it.
    costs: Tensor | None  # [ticks, rows]: the user's.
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
    nearness_cost: float  # For each tick at the edge of a constraint.

    def score(self, step: Step, request: Request[Tensor]) -> Score: ...


class RewardObjective:
    """Discounted predicted rewards, and then the reward-to-go."""

    def __init__(self, model: Compact, error_cost: float) -> None:
        self._model, self._error_cost, self.td_lambda = model, error_cost, _REWARD_LAMBDA
        self.nearness_cost = model.profile.td_spread

    def score(self, step: Step, request: Request[Tensor]) -> Score:
        reward, value, end_logit = self._model.outcome(step.before, step.commands).unbind(dim=1)
        if self._error_cost:
            error = self._model.expected_error(step.before, step.commands)
            reward = reward.sub(error, alpha=self._error_cost)
        value = self._model.profile.value_weight * value
        return Score(reward, value, self._model.info.discount / (1 + end_logit.exp()))


class CostObjective:
    """A cost at every tick, and small ones on the size and the change of a move.

    It is the user's cost, or else the distance to the goal. That is not squared, so the last
    centimetre pulls as hard as the first metre.
    """

    nearness_cost = _NEARNESS

    def __init__(self, model: Compact, settings: SearchSettings) -> None:
        self._model, self._to_goal = model, settings.objective == "goal"
        is_direct = all(model.profile.relative) or settings.follows_path(model.info)
        self.td_lambda = _DIRECT_LAMBDA if is_direct else 1.0
        actions = model.layout.action_dim
        smoothness = 1.0 if settings.smoothness is None else settings.smoothness
        self.effort = _EFFORT / model.policy.move_scale / actions  # [M]
        self.roughness = smoothness * _ROUGHNESS / model.usual_move_change**2 / actions  # [M]

    def score(self, step: Step, request: Request[Tensor]) -> Score:
        model, costs = self._model, step.costs
        if self._to_goal or costs is None:
            errors = model.window.state(torch.stack(step.windows)) - request.goal
            costs = torch.linalg.vector_norm(errors * request.goal_scale, dim=2)
        moves = model.moves(step.before, step.commands)
        own = (moves - step.last_moves).square_() @ self.roughness
        own = own.addmv_(moves.abs(), self.effort, alpha=len(costs))
        ticks_to_come = step.ticks_left + TICKS_AFTER_PLAN
        if model.profile.has_ends:
            ending = model.outcome(step.before, step.commands)[:, 2].sigmoid()
            own += (ending - UNLIKELY_ENDING).relu_() * (ENDING_COST * ticks_to_come)
        # A long path's remainder is large beside the differences between two beams.
        costs = costs.double()
        return Score(-(costs.sum(dim=0) + own), -ticks_to_come * costs[-1], 1.0)
