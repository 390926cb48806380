"""All that one run of format 2's search is given, as arrays of fixed shapes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np
from torch import Tensor

from beamplan_ros.errors import InputError
from beamplan_ros.models.compact import Compact
from beamplan_ros.search.costs.formula import Formula
from beamplan_ros.search.costs.scene import NEAR_OBSTACLES, NOWHERE, Sensitivity, section_size
from beamplan_ros.search.plan import Situation, goal_vector
from beamplan_ros.search.settings import SearchSettings

Array = TypeVar("Array", np.ndarray, Tensor)
LARGEST = 1e15  # No robot's signal comes near this, and beyond it float32 would overflow.
# In ticks of travel. A further goal is aimed at from here, or float32 would lose the differences.
_FURTHEST_GOAL = 1000.0
_SAME_UNIT = 2.5


@dataclass(frozen=True)
class Request(Generic[Array]):
    window: Array  # [W], ending on the measured state.
    max_change: Array  # [M]
    committed: Array  # [delay_steps, M]
    last_move: Array  # [M], at the last committed tick.
    last_plan: Array  # [steps, M]: its moves, as the steps fall now.
    goal: Array  # [N]
    goal_scale: Array  # [N]: turns a distance into ticks of travel; 0 where a value is free.
    cost_scale: Array  # [1]: the same for the user's cost.
    scalars: Array  # The formula's variables and constants.
    bands: Array  # [constraints]
    known_circle: Array  # [3]
    obstacles: Array  # [NEAR_OBSTACLES or 0, 2], from the circle's centre. The spare are far away.
    path: Array  # [points or 0, 3]


def window_of(model: Compact, situation: Situation, context_size: int) -> np.ndarray:
    """Return the window [W] that ends on the measured state."""
    layout, info, state = model.window, model.info, situation.state
    history = [*situation.history][::-1][: min(context_size - 1, layout.past)]
    held = situation.last_command
    if held is None:
        held = model.profile.paired_command(state).clip(info.action_min, info.action_max)
    absent = layout.past - len(history)
    states = [state, *(it.state for it in history), *[state] * absent]
    commands = [*(it.action for it in history), *[held] * absent]
    past_states, past_commands = (np.clip([it], -LARGEST, LARGEST) for it in (states, commands))
    return layout.build(past_states, past_commands, np.array([len(history)]))[0]


class RequestBuilder:
    """Makes requests, and lays each out as one flat array, which is a single copy to a GPU."""

    def __init__(
        self,
        model: Compact,
        settings: SearchSettings,
        formula: Formula | None,
        delay_steps: int,
        step_ticks: list[int],
    ) -> None:
        self._model, self._settings, self._formula = model, settings, formula
        self._delay_steps, self._step_ticks = delay_steps, np.array(step_ticks)
        self._relative = np.array(model.profile.relative)
        states, actions = model.layout.state_dim, model.layout.action_dim
        uses = {it.operation for it in formula.instructions} if formula else set()
        self._shapes = Request(  # type: ignore[type-var]
            window=(model.window.size,),
            max_change=(actions,),
            committed=(delay_steps, actions),
            last_move=(actions,),
            last_plan=(len(step_ticks), actions),
            goal=(states,),
            goal_scale=(states,),
            cost_scale=(1,),
            scalars=(len(formula.scalars(settings.variables)) if formula else 0,),
            bands=(len(formula.margins) if formula else 0,),
            known_circle=(3,),
            obstacles=(NEAR_OBSTACLES * ("clearance" in uses), 2),
            path=(section_size(settings.horizon) * ("project" in uses), 3),
        )
        self._ends = np.cumsum([0, *map(np.prod, vars(self._shapes).values())]).tolist()
        self.size: int = self._ends[-1]

    def unpack(self, flat: Array) -> Request[Array]:
        """Return views into a flat request [size]."""
        parts = zip(self._ends, self._ends[1:], vars(self._shapes).values(), strict=False)
        return Request(*(flat[start:end].reshape(shape) for start, end, shape in parts))

    def flat(self, situation: Situation) -> np.ndarray:
        flat = np.zeros(self.size, np.float32)
        request = self.unpack(flat)
        with np.errstate(over="ignore"):  # A huge limit becomes infinite, as it was meant.
            request.window[:] = window_of(self._model, situation, self._settings.context_size)
            request.max_change[:] = np.inf if situation.max_change is None else situation.max_change
            request.committed[:] = np.reshape(situation.committed, request.committed.shape)
            if self._settings.proposes_widely:
                self._fill_moves(request, situation)
            if self._settings.objective == "goal":
                self._fill_goal(request, situation)
            if self._formula:
                self._fill_scene(request, situation, self._formula)
        return flat

    def _fill_moves(self, request: Request[np.ndarray], situation: Situation) -> None:
        actions, delay, step_ticks = len(self._relative), self._delay_steps, self._step_ticks
        held = request.window[self._model.window.observed :].reshape(-1, actions)
        rest_of_plan = np.reshape(situation.last_plan, (-1, actions))[delay:]
        commands = np.vstack([held[:2][-1], held[0], request.committed, rest_of_plan])
        moves = (commands[1:] - commands[:-1] * self._relative)[delay:]
        # The last plan's moves are averaged over each step; its last move goes on.
        ticks = np.minimum(np.arange(1, step_ticks.sum() + 1), len(moves) - 1)
        sums = np.add.reduceat(moves[ticks], step_ticks.cumsum() - step_ticks)
        request.last_move[:], request.last_plan[:] = moves[0], sums / step_ticks[:, None]

    def _fill_goal(self, request: Request[np.ndarray], situation: Situation) -> None:
        state = situation.state
        offset = goal_vector(situation.goal, len(state)) - state
        named, offset = ~np.isnan(offset), np.nan_to_num(offset).clip(-1e100, 1e100)
        travel = np.array(self._model.profile.usual_travel)
        least = travel[named].min()
        # Values keep their own units, unless one moves so much faster that its unit must differ.
        weights = named * np.where(travel > _SAME_UNIT * least, least / travel, 1)
        scale = weights / np.linalg.norm(weights * travel)
        offset /= max(np.linalg.norm(offset * scale) / _FURTHEST_GOAL, 1)
        request.goal[:], request.goal_scale[:] = (state + offset).clip(-LARGEST, LARGEST), scale

    @cached_property
    def _cost_scale(self) -> float:
        """Take the user's cost for a distance, in the units of the signals that it reads."""
        model, formula = self._model, self._formula
        if formula is None or formula.cost is None:
            return 1.0
        travel = np.append(model.profile.usual_travel, model.usual_move_change.cpu())
        return 1 / (float(np.linalg.norm(travel[formula.signals_of([formula.cost])])) or 1.0)

    def _fill_scene(
        self, request: Request[np.ndarray], situation: Situation, formula: Formula
    ) -> None:
        scene = situation.scene
        variables = {**self._settings.variables, **scene.variables}
        request.cost_scale[:], request.scalars[:] = self._cost_scale, formula.scalars(variables)
        request.bands[:] = Sensitivity(
            formula, self._model.profile, situation.state, variables
        ).bands()
        if len(request.obstacles):
            request.known_circle[:], request.obstacles[:] = scene.known_circle, NOWHERE
            request.obstacles[: len(scene.obstacles)] = scene.obstacles - request.known_circle[:2]
        if len(request.path):
            if scene.path is None:
                raise InputError("path_distance and path_remaining need a path. Give one.")
            request.path[:] = scene.path[np.arange(len(request.path)).clip(max=len(scene.path) - 1)]
