"""All that one run of the search is given, as arrays of fixed shapes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from torch import Tensor

from beamplan_ros.errors import InputError
from beamplan_ros.expressions import Formula
from beamplan_ros.models.model import Model
from beamplan_ros.search import constants
from beamplan_ros.search.constants import FURTHEST_GOAL, SAME_UNIT, STEEPEST_COST
from beamplan_ros.search.costs.scene import MOVING_OBSTACLES, NEAR_OBSTACLES, NOWHERE, section_size
from beamplan_ros.search.costs.sensitivity import Sensitivity
from beamplan_ros.search.foresight import Foresight
from beamplan_ros.search.navigation.cost_to_go import Target
from beamplan_ros.search.navigation.guide import Guide
from beamplan_ros.search.plan import ActionRange, CostMap, Situation, goal_vector
from beamplan_ros.search.progress import remaining
from beamplan_ros.search.settings import MAX_PLANNED_TICKS, SearchSettings
from beamplan_ros.search.stability import Stability

Array = TypeVar("Array", np.ndarray, Tensor)
_LARGEST = 1e15  # No robot's signal comes near this, and beyond it float32 would overflow.
_FLOAT64 = {
    *("origin", "cost_now", "cost_scale", "scalars", "bands", "priorities"),
    *("known_circle", "path_origin", "grid"),
}


class GridFrame(NamedTuple):
    """How to read a request's cost-to-go."""

    x: Any  # Of the node [0, 0], from the states' origin.
    y: Any
    yaw: Any
    cell: Any
    pivot: Any  # As in `Table`.
    offset: Any  # Added to a value, which makes it a distance.
    gain: Any  # Turns a distance into the cost. With 0, there is no cost-to-go.
    path_weight: Any  # Of the distance from the path, against the length that remains.
    near_path_weight: Any  # What is left of it within a cell, where the cost-to-go decides.


NO_GRID = GridFrame(0, 0, 0, 1, 0, 0, 0, 0, 0)


@dataclass(frozen=True)
class Request(Generic[Array]):
    """The parts in `_FLOAT64` are that. The others are float32, and count from an origin."""

    max_change: Array  # [M]
    action_bounds: Array  # [2, M]: the least and the greatest action.
    lead_bounds: Array  # [2, M]: of a position command, less the state's share in it.
    committed: Array  # [delay_steps, M]
    last_action: Array  # [M], at the last committed tick.
    last_plan: Array  # [steps, M]: its actions, as the steps fall now.
    goal: Array  # [ticks, N]: after each tick, the committed ones included.
    goal_scale: Array  # [N]: turns a distance into ticks of travel; 0 where a value is free.
    obstacles: Array  # [NEAR_OBSTACLES or 0, 2 or 3], from the circle's centre, or NOWHERE.
    moving: Array  # [MOVING_OBSTACLES or 0, 4]: the same, and each one's travel in a tick.
    path: Array  # [points or 0, 3 or 4], from `path_origin`.
    origin: Array  # [N]: of the states.
    cost_now: Array  # [1]: the user's cost at the measured state, from which costs count.
    cost_scale: Array  # [1]: turns that cost into ticks of travel.
    scalars: Array  # The formula's variables and constants.
    bands: Array  # [constraints]
    priorities: Array  # [constraints]
    known_circle: Array  # [3 or 4]
    path_origin: Array  # [3 or 4]
    grid: Array  # The fields of `GridFrame`.
    cost_to_go: Array  # [headings or 0, S, S]
    rarity: Array  # [2, M]: the cost for each tick to come of a unit of action, below and above 0.
    far_sight: Array  # [1]: by this share, the objective's λ is moved towards its `far_lambda`.
    trusted_range: Array  # [2, N]: of the states,
    outside_costs: Array  # and [N] what a unit beyond it costs in a tick.
    correction: Array  # [F + 1 or 0, N]: of the dynamics.
    window: Array  # The model's own, ending on the measured state. Its length may vary.


def window_of(
    model: Model, situation: Situation, context_size: int, origin: np.ndarray | None = None
) -> np.ndarray:
    """Return the model's window, with states counted from `origin` [N] or else from its own."""
    origin = np.array(model.profile.origin) if origin is None else origin
    history = [it._replace(state=it.state - origin) for it in situation.history]
    last_command = _recent_commands(model, situation)[-1]
    return model.window_of(situation.state - origin, history, last_command, context_size)


def _recent_commands(model: Model, situation: Situation) -> list[np.ndarray]:
    """Return the last two commands [M]. With no history, the robot holds what fits its state."""
    info, held = model.info, situation.last_command
    recent = [it.action for it in situation.history]
    if held is None and not recent:
        held = model.profile.paired_command(situation.state).clip(info.action_min, info.action_max)
    return [*recent[:1], *recent][-2:] or [np.array(held)] * 2


class RequestBuilder:
    """Makes requests, and lays each out as one flat array, which is a single copy to a GPU."""

    def __init__(
        self,
        model: Model,
        settings: SearchSettings,
        delay_steps: int,
        step_ticks: list[int],
        action_range: ActionRange,
    ) -> None:
        self._model = model
        self._settings = settings
        self._formula = formula = settings.formula_for(model.info)
        self._delay_steps = delay_steps
        self._step_ticks = np.array(step_ticks)
        self._relative = np.array(model.profile.relative)
        states, actions = model.layout.state_dim, model.layout.action_dim
        uses = {it.operation for it in formula.instructions} if formula else set()
        in_space, on_path = (settings.dimensions(it, model.info) for it in ("clearance", "project"))
        self._resting = constants.RESTING * model.tokenizer.centres[model.layout.action_slots].std(
            axis=1
        )
        self._near_logs = _near_logs(model)
        self.guide = Guide(model, settings, action_range)
        if settings.proposes_widely:
            self._stability = stability = Stability(model)
            self.foresight = Foresight(model.info, settings, self.guide, stability.is_unstable)
        self.cost_map: CostMap | None = None  # Of the newest request.
        self._shapes = Request(  # type: ignore[type-var]
            correction=(model.correction_size, states),
            window=(-1,),
            max_change=(actions,),
            action_bounds=(2, actions),
            lead_bounds=(2, actions),
            committed=(delay_steps, actions),
            last_action=(actions,),
            last_plan=(len(step_ticks), actions),
            goal=(delay_steps + sum(step_ticks), states),
            goal_scale=(states,),
            origin=(states,),
            cost_now=(1,),
            cost_scale=(1,),
            scalars=(len(formula.scalars(settings.variables)) if formula else 0,),
            bands=(len(formula.margins) if formula else 0,),
            priorities=(len(formula.margins) if formula else 0,),
            known_circle=(in_space + 1,),
            path_origin=(on_path + 1,),
            obstacles=(NEAR_OBSTACLES * ("clearance" in uses), in_space),
            moving=(MOVING_OBSTACLES * ("clearance" in uses), 4),
            grid=(len(NO_GRID),),
            cost_to_go=self.guide.shape,
            rarity=(2, actions),
            far_sight=(1,),
            trusted_range=(2, states),
            outside_costs=(states,),
            path=(section_size(settings.horizon) * ("project" in uses), on_path + 1),
        )
        starts = np.cumsum([0, *map(np.prod, vars(self._shapes).values())]).tolist()[:-1]
        places = map(slice, starts, [*starts[1:], None])
        self._parts = [
            (name in _FLOAT64, place, shape)
            for place, (name, shape) in zip(places, vars(self._shapes).items(), strict=True)
        ]
        self.fixed_size: int = starts[-1]  # All but the window.

    def forget(self) -> None:
        self.guide.forget()

    def unpack(self, rounded: Array, flat: Array) -> Request[Array]:
        """Return views into a flat request, and into its copy that is rounded to float32."""
        both = rounded, flat
        return Request(*[both[is_exact][at].reshape(shape) for is_exact, at, shape in self._parts])

    def origin_for(self, state: np.ndarray) -> np.ndarray:
        """Return the origin [N] from which float32 still resolves a tick's travel at `state`."""
        low, high = self._near_logs
        return state - np.minimum(np.maximum(state, low), high) + self._model.profile.origin

    def flat(self, situation: Situation) -> np.ndarray:
        origin = self.origin_for(situation.state)
        window = window_of(self._model, situation, self._settings.context_size, origin)
        flat = np.zeros(self.fixed_size + len(window))
        flat[self.fixed_size :] = window
        request = self.unpack(flat, flat)
        with np.errstate(over="ignore"):  # A huge limit becomes infinite, as it was meant.
            request.origin[:] = origin
            if situation.correction is not None:
                request.correction[:] = situation.correction
            if self.guide.pose:
                request.correction[-1] -= self.guide.creep(situation)
            request.action_bounds[:] = self.guide.action_bounds(situation, origin)
            request.lead_bounds[:] = self._model.lead_bounds(window, situation.correction)
            request.grid[:] = NO_GRID
            self.cost_map = None
            request.max_change[:] = np.inf if situation.max_change is None else situation.max_change
            request.committed[:] = np.reshape(situation.committed, request.committed.shape)
            if self._settings.objective == "goal":
                self._fill_goal(request, situation)
            if self._formula:
                self._fill_scene(request, situation, self._formula)
            if self._settings.proposes_widely:
                self._fill_actions(request, situation)
                request.trusted_range[:] = self._stability.trusted_range(situation) - origin
                request.outside_costs[:] = self._stability.outside_costs(situation.state)
                request.far_sight[:] = self.foresight.far_sight(situation, bool(self.cost_map))
            # Last, since a speed limit would bar most of the cost-to-go's primitives.
            if (bounds := situation.command_bounds) is not None:
                bounds = np.where(self._relative, [[-np.inf], [np.inf]], bounds)
                request.action_bounds[:] = request.action_bounds.clip(*bounds)
        return flat

    def _fill_actions(self, request: Request[np.ndarray], situation: Situation) -> None:
        actions, delay, step_ticks = len(self._relative), self._delay_steps, self._step_ticks
        rest_of_plan = np.reshape(situation.last_plan, (-1, actions))[delay:]
        commands = np.vstack(
            [*_recent_commands(self._model, situation), request.committed, rest_of_plan]
        )
        chosen = (commands[1:] - commands[:-1] * self._relative)[delay:]
        # The last plan's actions are averaged over each step; its last action goes on.
        ticks = np.minimum(np.arange(1, step_ticks.sum() + 1), len(chosen) - 1)
        sums = np.add.reduceat(chosen[ticks], step_ticks.cumsum() - step_ticks)
        request.last_action[:], request.last_plan[:] = chosen[0], sums / step_ticks[:, None]

    def _fill_goal(self, request: Request[np.ndarray], situation: Situation) -> None:
        state = situation.state
        goal = goal_vector(situation.goal, len(state))
        reference = situation.reference
        # A reference gives the way itself, and the cost-to-go would hurry ahead of it.
        target = self.guide.goal_target(goal) if reference is None else None
        offset = (goal[None] if reference is None else reference[: len(request.goal)]) - state
        if target and target.heading is not None:  # The cost-to-go knows when to turn.
            offset[:, self.guide.heading] = np.nan
        named, offset = ~np.isnan(offset[0]), np.nan_to_num(offset).clip(-1e100, 1e100)
        travel = np.array(self._model.profile.typical_step)
        least = travel[named].min()
        # Values keep their own units, unless one moves so much faster that its unit must differ.
        weights = named * np.where(travel > SAME_UNIT * least, least / travel, 1)
        scale = weights / np.linalg.norm(weights * travel)
        offset /= (np.linalg.norm(offset * scale, axis=1)[:, None] / FURTHEST_GOAL).clip(min=1)
        rows = (state - request.origin + offset).clip(-_LARGEST, _LARGEST)
        request.goal[: len(rows)] = rows
        request.goal[len(rows) :] = rows[-1]
        if target and self.guide.manoeuvres and self._rests_at_goal(situation):
            scale *= constants.PULL_AT_REST
        request.goal_scale[:] = scale
        if target:
            position = self.guide.position
            beyond = np.hypot(*(goal - state)[position]) - np.hypot(*offset[0, position])
            self._fill_cost_to_go(request, situation, target, scale[position].min(), beyond)

    def _rests_at_goal(self, situation: Situation) -> bool:
        commands = [it.action - self._model.profile.neutral for it in situation.history]
        if not commands or (np.abs(commands) > self._resting).any():
            return False
        left = remaining(self._model.info, self._settings, situation)
        return left is None or left.is_reached

    def _fill_cost_to_go(
        self,
        request: Request[np.ndarray],
        situation: Situation,
        target: Target,
        gain: float,
        beyond: float = 0.0,
    ) -> None:
        """`gain` turns a distance into the cost. `beyond` is the distance that the cost lacks."""
        table, self.cost_map = self.guide.table(situation, target, request.action_bounds)
        x, y, yaw = self.cost_map.pose
        corner = np.array([x, y]) - request.origin[self.guide.position]
        request.grid[:] = (
            *corner,
            yaw,
            table.grid.cell,
            table.pivot,
            table.offset - beyond,
            gain,
            target.path_weight,
            min(target.path_weight, constants.NEAR_PATH_WEIGHT),
        )
        request.cost_to_go[:] = table.values
        request.rarity[:] = gain * self.guide.rarity

    @cached_property
    def _cost_scale(self) -> float:
        """Take the user's cost for a distance, in the units of the signals that it reads."""
        model, formula = self._model, self._formula
        if formula is None or formula.cost is None:
            return 1.0
        travel = np.append(model.profile.typical_step, model.typical_action_change.cpu())
        return 1 / (float(np.linalg.norm(travel[formula.signals_of(formula.cost)])) or 1.0)

    def _share_of_speed(self, situation: Situation) -> float:
        """Under a speed limit a tick gains less, and unscaled it would not pay for turning."""
        if situation.command_bounds is None:
            return 1.0
        info = self._model.info
        logged = np.array([info.action_min, info.action_max])
        allowed, whole = (
            np.ptp(it, axis=0) for it in (situation.command_bounds.clip(*logged), logged)
        )
        return max((allowed[whole > 0] / whole[whole > 0]).min(initial=1), 1 / STEEPEST_COST)

    def _fill_scene(
        self, request: Request[np.ndarray], situation: Situation, formula: Formula
    ) -> None:
        variables = {**self._settings.variables, **situation.scene.variables}
        scene = situation.scene._replace(variables=variables)
        now = Sensitivity(formula, self._model.profile, situation.state, scene)
        request.scalars[:] = formula.scalars(variables)
        request.bands[:], request.priorities[:] = now.bands(), now.priorities()
        if formula.cost is not None:
            request.cost_now[:] = np.nan_to_num(now.value(formula.cost), posinf=0, neginf=0)
            steepness = now.travel(formula.cost) * self._cost_scale
            request.cost_scale[:] = self._cost_scale / max(steepness / STEEPEST_COST, 1)
            request.cost_scale[:] /= self._share_of_speed(situation)
        if len(request.obstacles):
            request.known_circle[:], request.obstacles[:] = scene.known_circle, NOWHERE
            request.obstacles[: len(scene.obstacles)] = scene.obstacles - request.known_circle[:-1]
            request.moving[:] = NOWHERE, NOWHERE, 0, 0
            request.moving[: len(scene.moving)] = scene.moving - [*scene.known_circle[:2], 0, 0]
        if len(request.path):
            if scene.path is None:
                raise InputError("path_distance and path_remaining need a path. Give one.")
            rows = np.arange(len(request.path)).clip(max=len(scene.path) - 1)
            request.path_origin[:], request.path[:] = (
                scene.path[0],
                scene.path[rows] - scene.path[0],
            )
            if found := self.guide.path_target(situation.state, scene):
                target, slope = found
                self._fill_cost_to_go(request, situation, target, slope * request.cost_scale[0])


def _near_logs(model: Model) -> tuple[np.ndarray, np.ndarray]:
    """Return the bounds [N] beyond which no plan comes back to where a network reads a value.

    The networks' inputs are clamped to about the logs' range, so any state beyond plans alike.
    """
    info, profile = model.info, model.profile
    low, high = np.array(info.state_min), np.array(info.state_max)
    reach = high - low + MAX_PLANNED_TICKS * np.array(profile.typical_step)
    # A position command is compared with its joint as it stands.
    reach[np.array(profile.pairing)[:-1, profile.relative].any(axis=1)] = np.inf
    return low - reach, high + reach
