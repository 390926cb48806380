"""What a search is told of a base's way: the actions that it may take, and the cost-to-go."""

import math

import numpy as np

from beamplan_ros.expressions import NUMPY_OPERATIONS
from beamplan_ros.models.model import Model
from beamplan_ros.search import constants
from beamplan_ros.search.constants import DESCENT, GRID_SIZE, USUAL_RADIUS
from beamplan_ros.search.costs.scene import FREE_SPACE, MAX_COORDINATE, Scene
from beamplan_ros.search.navigation.cost_to_go import CostToGo, Table, Target
from beamplan_ros.search.navigation.margins import Margins
from beamplan_ros.search.navigation.motion import Motion
from beamplan_ros.search.plan import ActionRange, CostMap, Situation, heading_of
from beamplan_ros.search.settings import SearchSettings


class Guide:
    """For any other robot it bars no action, and has no `pose` and no targets."""

    def __init__(self, model: Model, settings: SearchSettings, action_range: ActionRange) -> None:
        info = model.info
        self._model = model
        self._unbounded = np.outer([-1, 1], np.full(model.layout.action_dim, np.inf))
        self._variables = settings.variables
        self._formula = formula = settings.formula_for(info)
        is_flat = formula is None or 3 not in formula.dimensions.values()
        self.position = position = settings.position_for(info) if is_flat else []
        self._avoids = settings.uses("clearance", info)
        has_end = settings.objective == "goal" or self._is_drawn_along_path()
        self._motion = primitives = None
        self._creep = np.zeros((1, model.layout.state_dim))
        if position and (has_end or self._avoids):
            self._motion = Motion(model, position, settings.heading_for(info), action_range)
        if has_end and (motion := self._motion) and motion.takes_primitives:
            primitives = motion.primitives
            if primitives and model.profile.stop_ticks:
                self._creep = motion.creep(primitives.heading)
            if self._avoids and not primitives:
                is_round = formula is None or formula.polygon is None
                primitives = motion.in_any_direction([] if is_round else settings.heading_for(info))

        self._cost_to_go: CostToGo | None = None
        self.manoeuvres = False  # Even to a goal that is near.
        self.heading: list[int] = []
        self.pose: list[int] = []  # The state values that the cost-to-go is a function of.
        self.shape = 0, GRID_SIZE, GRID_SIZE
        if primitives:
            self.manoeuvres = not primitives.is_holonomic
            self.heading = primitives.heading
            self._top_speed = primitives.top_speed
            self.pose = [*position, *self.heading]
            margins = Margins(formula, position, self.heading)
            self._cost_to_go = CostToGo(primitives, margins, model.profile.stop_ticks)
            self.shape = self._cost_to_go.headings, GRID_SIZE, GRID_SIZE
            # [2, M]: as a distance, which is what the cost-to-go counts in.
            self.rarity = primitives.rarity * (DESCENT * primitives.top_speed)

    def forget(self) -> None:
        if self._cost_to_go:
            self._cost_to_go.forget()

    def action_bounds(self, situation: Situation, origin: np.ndarray) -> np.ndarray:
        """Return the least and the greatest action [2, M]. States count from `origin` [N]."""
        if self._motion and self._avoids and len(sectors := situation.scene.blind_sectors):
            return self._motion.action_bounds(situation.state - origin, sectors)
        return self._unbounded

    def creep(self, situation: Situation) -> np.ndarray:
        """Return by how much [N] the model would move a base that rests here, in a tick.

        Left in the plan, that would have the base wait beside its goal, to be carried there. Under
        way the model has no such error, so it fades out.
        """
        count = len(self._creep)
        turned = round(heading_of(situation.state, self.heading) / math.tau * count) % count
        return self._creep[turned] * self.slowness(situation)

    def goal_target(self, goal: np.ndarray) -> Target | None:
        """goal: [N], with NaN where a value is free."""
        if not (self.pose and (np.abs(goal[self.position]) <= MAX_COORDINATE).all()):
            return None
        heading = float(heading_of(goal, self.heading)) if self.heading else math.nan
        return Target(complex(*goal[self.position]), heading if math.isfinite(heading) else None)

    def path_target(self, state: np.ndarray, scene: Scene) -> tuple[Target, float] | None:
        """Also return what the user's cost rises by for each unit of the length that remains."""
        formula = self._formula
        if not (self.pose and formula and formula.cost is not None and scene.route is not None):
            return None
        nudges = USUAL_RADIUS * np.eye(3)
        operations = NUMPY_OPERATIONS | {
            "clearance": lambda *_: FREE_SPACE,
            "project": lambda *_: 0.0,
            "path_remaining": lambda *_: (scene.to_path_end or 0) + nudges[1],
            "path_distance": lambda *_: nudges[2],
        }
        signals = np.append(state, self._model.profile.paired_command(state))
        with np.errstate(all="ignore"):
            costs = formula.evaluate(signals, formula.scalars(scene.variables), operations)
            slope, sideways = (costs[formula.cost][1:] - costs[formula.cost][0]) / USUAL_RADIUS
        if not (0 < slope < math.inf and 0 <= sideways < math.inf):
            return None
        x, y, *heading = scene.leg_end
        weight = float(f"{sideways / slope:.3g}")  # Rounding errors must not make it a new target.
        end_heading = heading[0] if heading and self.heading else None
        return Target(complex(x, y), end_heading, scene.route, weight), slope

    def slowness(self, situation: Situation) -> float:
        """Return 1 for a base that stands, and 0 for one that is under way."""
        before = situation.history[-1].state if situation.history else situation.state
        travel = np.hypot(*(situation.state - before)[self.position])
        return max(1 - travel / (constants.UNDER_WAY * self._top_speed), 0)

    def table(
        self, situation: Situation, target: Target, action_bounds: np.ndarray
    ) -> tuple[Table, CostMap]:
        assert self._cost_to_go
        state, scene = situation.state, situation.scene
        place = complex(*state[self.position])
        variables = {**self._variables, **scene.variables}
        bounds = np.where(np.isinf(action_bounds), action_bounds, 0)  # Braking leads nowhere.
        table = self._cost_to_go.table(place, target, scene.walls, bounds, variables)
        grid = table.grid
        pose = grid.corner.real, grid.corner.imag, grid.yaw
        cells = table.at(place, float(heading_of(state, self.heading))) / grid.cell
        return table, CostMap(cells, pose, grid.cell, table.values, table.is_free)

    def _is_drawn_along_path(self) -> bool:
        """Whether the cost reads the length that remains from the base's own position."""
        formula = self._formula
        if formula is None or (remaining := formula.path_terms[0]) is None:
            return False
        point = [formula.instructions[it] for it in formula.instructions[remaining].arguments[:2]]
        return point == [("signal", (it,)) for it in self.position]
