"""How a planned step is scored. An objective only reads what the rollouts have predicted."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from beamplan_ros.models.model import Model
from beamplan_ros.models.rollouts import Outcome
from beamplan_ros.models.token_model import DRIFT_DISCOUNT, TokenModel
from beamplan_ros.search import constants
from beamplan_ros.search.costs.tensors import Evaluation, cost_to_go
from beamplan_ros.search.navigation.guide import Guide
from beamplan_ros.search.request import GridFrame, Request
from beamplan_ros.search.settings import SearchSettings


class Step(NamedTuple):
    """One planned step in each row."""

    outcome: Callable[[], Outcome]  # Of its last tick.
    states: list[Tensor]  # [rows, N] after each of its ticks; none unless they are read.
    actions: Tensor  # [rows, M]: as they came out of the limits at its last tick,
    last_actions: Tensor  # and at the tick before it began.
    evaluation: Evaluation | None  # Of the user's cost and constraints.
    ticks_left: int  # In the plan, after it.
    goals: Tensor  # [ticks, N], for each of `states`.


class Score(NamedTuple):
    """Of one step in each row [rows]. Higher is better."""

    stage_reward: Tensor
    terminal_value: Tensor  # What is expected after the step.
    discount: Tensor | float  # How much that counts, given that the episode may have ended.


class Objective(Protocol):
    proposes_widely: bool  # If not, the model proposes, as the logs would.
    reads_states: bool  # If not, only the beams that are kept need their next state.
    td_lambda: float
    far_lambda: float  # What a request's `far_sight` moves that towards.
    nearness_cost: float  # For each tick at the edge of a constraint.

    def score(self, step: Step, request: Request[Tensor]) -> Score: ...


def objective_for(model: Model, settings: SearchSettings, guide: Guide) -> Objective:
    if not settings.proposes_widely:
        return RewardObjective(model)
    is_short_sighted = settings.objective == "goal" and settings.stride_for(model.info) == 1
    if is_short_sighted and isinstance(model, TokenModel) and model.drift_net:
        return DriftObjective(model)
    return CostObjective(model, settings, guide)


class RewardObjective:
    """Discounted predicted rewards, and then the reward-to-go."""

    proposes_widely = reads_states = False

    def __init__(self, model: Model) -> None:
        self._info = model.info
        self.nearness_cost = model.reward_std
        # A random driver tried everything, so the model holds far ahead. Its returns say little.
        self.td_lambda = 1 - (1 - constants.REWARD_LAMBDA) * model.profile.deliberate
        self.far_lambda = self.td_lambda

    def score(self, step: Step, request: Request[Tensor]) -> Score:
        reward, value, ending, penalty = step.outcome()
        value = self._info.profile.value_weight * value
        return Score(reward - penalty, value, self._info.discount * (1 - ending))


class CostObjective:
    """A cost at every tick, and small ones on the size and the change of an action.

    It is the user's cost, or else the distance to the goal. That is not squared, so the last
    centimetre pulls as hard as the first metre. For a base, it is at least the cost-to-go.
    """

    proposes_widely = reads_states = True
    td_lambda = constants.DIRECT_LAMBDA
    far_lambda = 1.0
    nearness_cost = constants.NEARNESS_COST

    def __init__(self, model: Model, settings: SearchSettings, guide: Guide) -> None:
        self._pose = guide.pose
        self._neutral = model.neutral
        self._has_ends = model.profile.has_ends
        self._to_goal = settings.objective == "goal"
        size = model.layout.action_dim
        smoothness = 1.0 if settings.smoothness is None else settings.smoothness
        self.effort = constants.EFFORT / model.action_std / size  # [M]
        self.roughness = (
            smoothness * constants.ROUGHNESS / model.typical_action_change**2 / size
        )  # [M]

    def score(self, step: Step, request: Request[Tensor]) -> Score:
        states = torch.stack(step.states)
        if self._to_goal or step.evaluation is None:
            errors = states - step.goals[:, None]
            costs = torch.linalg.vector_norm(errors * request.goal_scale, dim=2)
        else:
            costs = step.evaluation.costs
        own = (step.actions - step.last_actions).square_() @ self.roughness
        actions = step.actions - self._neutral
        own = own.addmv_(actions.abs(), self.effort, alpha=len(costs))
        ticks_to_come = step.ticks_left + constants.TICKS_AFTER_PLAN
        if self._has_ends:
            ending = step.outcome().ending - constants.UNLIKELY_ENDING
            own += ending.relu_() * (constants.ENDING_COST * ticks_to_come)
        # A long path's remainder is large beside the differences between two beams.
        costs = costs.double()
        if self._pose:
            costs = costs + self._excess(step, request, costs[-1])
            # The cost-to-go counts on an unusual action's price, so a plan must pay it.
            unusual = (-actions).relu() @ request.rarity[0] + actions.relu() @ request.rarity[1]
            own += unusual * (len(costs) * ticks_to_come)
        # After the cost-to-go, which would hide any cost that is less.
        outside = (states - states.clamp(*request.trusted_range)).abs()
        costs = costs + outside @ request.outside_costs
        return Score(-(costs.sum(dim=0) + own), -ticks_to_come * costs[-1], 1.0)

    def _excess(self, step: Step, request: Request[Tensor], cost: Tensor) -> Tensor:
        """Return by how much [rows] the cost-to-go exceeds the cost at the step's last tick."""
        gain = GridFrame(*request.grid).gain
        if not self._to_goal and step.evaluation:
            cost = gain * step.evaluation.along_path
        return (gain * cost_to_go(request, step.states[-1][:, self._pose]) - cost).relu()


class DriftObjective:
    """Discounted nearness to a goal: within the plan, and wherever its last state then drifts.

    With a learned terminal value, ten single ticks see as far as long strides would.
    """

    proposes_widely = False
    reads_states = True
    td_lambda = far_lambda = constants.REWARD_LAMBDA
    nearness_cost = 1.0  # A squared standard deviation.

    def __init__(self, model: TokenModel) -> None:
        self._model = model
        self._bounds = model.scaled_centres[model.layout.state_slots].aminmax(dim=1)

    def score(self, step: Step, request: Request[Tensor]) -> Score:
        model, (low, high) = self._model, self._bounds
        assert model.drift_net
        is_named = request.goal_scale > 0
        shares = is_named / is_named.sum()
        goal, state = model.standardized(step.goals[-1]), model.standardized(step.states[-1])
        goal = goal.clamp(low, high)
        error = state - goal
        change, squared_change = model.drift_net(state).chunk(2, dim=1)
        # Nearness is counted from the furthest state, so that ending the episode never pays.
        nearness = (torch.maximum(high - goal, goal - low).square() - error.square()) @ shares
        later = nearness - (2 * error * change + squared_change) @ shares
        going_on = 1 - step.outcome().ending
        return Score(nearness, later / (1 - DRIFT_DISCOUNT), DRIFT_DISCOUNT * going_on)
