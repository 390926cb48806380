"""What a user can set about the search. Importing this needs no torch."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from numbers import Integral, Real
from typing import Any

import numpy as np

from beamplan_ros.errors import InputError
from beamplan_ros.expressions import Formula
from beamplan_ros.models.info import ModelInfo
from beamplan_ros.models.profile import MAX_STRIDE
from beamplan_ros.names import suggest
from beamplan_ros.search.constants import PATH_GROWTH, PATH_STRIDE, PATH_WEIGHT
from beamplan_ros.search.navigation.footprint import checked_footprint

AUTO = "auto"
OBJECTIVES = ("likelihood", "reward", "goal", "cost")
PRECISIONS = ("fp32", "bf16")
MAX_BEAM_WIDTH = 100_000
MAX_HORIZON = 1_000
MAX_CONTEXT_SIZE = 100
MAX_WEIGHT = 1e6
MAX_CONSTRAINTS = 32
MAX_PLANNED_TICKS = 10_000
_PATH_COST = f"path_remaining({{0}}, {{1}}) + {PATH_WEIGHT} * path_distance({{0}}, {{1}})"


@dataclass(frozen=True)
class SearchSettings:
    """How widely, how far and for what the planner searches."""

    beam_width: int = 256
    horizon: int = 10
    objective: str = AUTO  # One of OBJECTIVES, or chosen at each tick: see `for_task`.
    context_size: int = 5
    precision: str = "fp32"  # "bf16" is an approximation, for GPUs.
    # For the objectives `goal` and `cost`. None chooses from the logs.
    stride: int | None = None  # Ticks in a planned step.
    smoothness: float | None = None  # The cost of changing a command; 1 suits the logs' own pace.
    goal_tolerance: float | Sequence[float] | None = None  # One or N, in the signals' units.
    # Expressions over the signals' names and the variables.
    cost: str | None = None  # For the objective `cost`: summed over the ticks, and minimised.
    constraints: Sequence[str] = ()  # Comparisons that must hold at every tick, with any objective.
    variables: Mapping[str, float] = field(default_factory=dict, hash=False)
    # For the objective `reward`: 0 is pure reward, and large is imitation. None is the model's own.
    caution: float | None = None
    # The state values that are a base's position. See `position_for`.
    path_x: str = ""
    path_y: str = ""
    path_heading: str = ""  # Its heading: a state value, or an angle whose cos and sin are.
    # Its radius, or its corners [K, 2] in its own frame. That implies a constraint on `clearance`.
    footprint: Any = None
    adapt: bool = True  # Plan with what has been learned of the robot while it runs.

    def __post_init__(self) -> None:
        for name, most in (
            ("beam_width", MAX_BEAM_WIDTH),
            ("horizon", MAX_HORIZON),
            ("context_size", MAX_CONTEXT_SIZE),
            *([] if self.stride is None else [("stride", MAX_STRIDE)]),
        ):
            value = getattr(self, name)
            whole = isinstance(value, Integral) and not isinstance(value, bool)
            if not (whole and 0 < value <= most):
                raise InputError(f"{name} must be a whole number from 1 to {most}, not {value!r}.")
        for name, choices in (("objective", (AUTO, *OBJECTIVES)), ("precision", PRECISIONS)):
            value = getattr(self, name)
            if value not in choices:
                raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
        if not isinstance(self.adapt, bool | np.bool_):
            raise InputError(f"adapt must be true or false, not {self.adapt!r}.")
        for name in ("smoothness", "caution"):
            if (value := getattr(self, name)) is not None and not _within(value, MAX_WEIGHT):
                raise InputError(
                    f"{name} must be a number from 0 to {MAX_WEIGHT:g}, not {value!r}."
                )
        if self.goal_tolerance is not None:
            given = np.array(self.goal_tolerance, object, ndmin=1)
            if not (len(given) and all(_within(value, math.inf) for value in given)):
                raise InputError(
                    "goal_tolerance must be a number of 0 or more, or a list of such numbers, "
                    f"not {self.goal_tolerance!r}."
                )
            object.__setattr__(self, "goal_tolerance", tuple(map(float, given)))
        object.__setattr__(self, "footprint", checked_footprint(self.footprint))
        self._check_expressions()

    def _check_expressions(self) -> None:
        texts = [self.constraints] if isinstance(self.constraints, str) else self.constraints or ()
        if not (isinstance(texts, Sequence) and all(isinstance(text, str) for text in texts)):
            raise InputError(f"constraints must be a list of texts, not {self.constraints!r}.")
        if len(texts) > MAX_CONSTRAINTS:
            raise InputError(f"There may be {MAX_CONSTRAINTS} constraints, not {len(texts)}.")
        if not isinstance(self.cost, str | None):
            raise InputError(f"cost must be text, not {self.cost!r}.")
        if self.objective == "cost" and not (self.cost or "").strip():
            raise InputError("The objective 'cost' needs an expression in `cost`. Set that first.")
        object.__setattr__(self, "constraints", tuple(text for text in texts if text.strip()))
        object.__setattr__(self, "variables", checked_variables(self.variables))

    def for_task(
        self, info: ModelInfo, *, has_goal: bool = False, has_path: bool = False
    ) -> "SearchSettings":
        """Return the settings with an objective in the place of `auto`.

        A path comes before a goal, and a goal before `cost`. With none of them a base waits for a
        goal, since its logs are of aimless driving, and any other robot imitates its logs.
        """
        if self.objective != AUTO:
            return self
        cost = (self.cost or "").strip()
        if has_path and cost and self._compiled(info, cost).first("project") is not None:
            return replace(self, objective="cost")
        if has_path and (position := self.position_for(info)):
            names = (info.state_names[index] for index in position)
            return replace(self, objective="cost", cost=_PATH_COST.format(*names))
        if has_goal or ((self.path_x or self.footprint) and not cost):
            return replace(self, objective="goal")
        return replace(self, objective="cost" if cost else "likelihood")

    def for_tracking(self, info: ModelInfo) -> "SearchSettings":
        """Return those for a goal that moves or is near, which needs fine steps and no reach."""
        settings = self.for_task(info, has_goal=True)
        if settings.objective == "goal" and not self.stride and info.profile.stride > PATH_STRIDE:
            return replace(settings, stride=PATH_STRIDE)
        return settings

    def alternatives(self, info: ModelInfo) -> list["SearchSettings"]:
        """Return all that those two may give, and first that for no task."""
        tasks = ((False, False), (True, False), (False, True))
        found = [self.for_task(info, has_goal=goal, has_path=path) for goal, path in tasks]
        return [*dict.fromkeys([*found, self.for_tracking(info)])]

    def position_for(self, info: ModelInfo) -> list[int]:
        """Return the indices of x and y in the state, or nothing.

        Unless they are named, they are the only two values that do not affect how the robot moves.
        """
        if self.path_x or self.path_y:
            names = [self.path_x, self.path_y]
            return [*map(info.state_names.index, names)] if all(names) else []
        unread = np.flatnonzero(np.logical_not(info.profile.dynamics_inputs))
        return unread.tolist() if len(unread) == 2 else []

    def heading_for(self, info: ModelInfo) -> list[int]:
        """Return the indices of the heading's cosine and sine, or that of the angle, or nothing."""
        name, known = self.path_heading, info.state_names
        for names in ([f"cos({name})", f"sin({name})"], [name]) if name else ([],):
            if all(it in known for it in names):
                return [*map(known.index, names)]
        raise InputError(
            f"path_heading '{name}' is not in the state, alone or as both its cos and its sin. "
            + suggest(name, known)
        )

    @property
    def is_constrained(self) -> bool:
        return bool(self.constraints or self.footprint)

    def uses(self, operation: str, info: ModelInfo) -> bool:
        """Whether the cost in use or a constraint has such an operation."""
        formula = self.formula_for(info)
        return formula is not None and formula.first(operation) is not None

    def dimensions(self, operation: str, info: ModelInfo) -> int:
        """The coordinates of an obstacle, for `clearance`, or of a path's point, for `project`."""
        cost = (self.cost or "").strip() if self.objective in (AUTO, "cost") else None
        return self._compiled(info, cost or None).dimensions.get(operation, 2)

    def unread_variables(self, info: ModelInfo) -> list[str]:
        read = self._compiled(info, (self.cost or "").strip() or None).variables
        return [name for name in self.variables if name not in read]

    @property
    def proposes_widely(self) -> bool:
        """Whether the aim is the user's own, which the behaviour policy did not have."""
        return self.objective in ("goal", "cost")

    @property
    def rows(self) -> int:
        """How many sequences the model continues at once."""
        return self.beam_width * (1 if self.objective == "likelihood" else 2)

    def stride_for(self, info: ModelInfo) -> int:
        """The ticks in a planned step. `likelihood` and `reward` keep to one."""
        if not self.proposes_widely:
            return 1
        most = PATH_STRIDE if self.follows_path(info) else MAX_STRIDE
        return self.stride or min(info.profile.stride, most)

    def step_ticks(self, info: ModelInfo, delay_steps: int) -> list[int]:
        """The ticks in each step that is still open. The first `delay_steps` ticks are not."""
        stride = self.stride_for(info)
        ends = np.arange(delay_steps // stride + 1, self.horizon + 1) * stride - delay_steps
        if self.stride is None and self.follows_path(info):
            # Short steps at first track closely, and long ones later still see far.
            order = np.arange(1, len(ends) + 1)
            ends = order + np.round((ends[-1] - len(ends)) * (order / len(ends)) ** PATH_GROWTH)
        return np.diff(ends, prepend=0).astype(int).tolist()

    def follows_path(self, info: ModelInfo) -> bool:
        formula = self._compiled(info, self.cost) if self.objective == "cost" else None
        return formula is not None and formula.first("project") is not None

    def tolerance_for(self, info: ModelInfo) -> np.ndarray:
        """How far [N] each value may be from a goal that counts as reached."""
        if self.goal_tolerance is not None:
            return np.full(len(info.state_names), self.goal_tolerance)
        return np.multiply(info.profile.typical_step, info.profile.tolerance_ticks)

    def formula_for(self, info: ModelInfo) -> Formula | None:
        """The cost in use and the constraints, compiled for this model's signals."""
        cost = self.cost if self.objective == "cost" else None
        if cost is None and not self.is_constrained:
            return None
        return self._compiled(info, cost)

    def _compiled(self, info: ModelInfo, cost: str | None) -> Formula:
        signals = (*info.state_names, *info.action_names)
        pose = (*self.position_for(info), *self.heading_for(info)) if self.footprint else ()
        variables = tuple(self.variables)
        return _formula(signals, variables, cost, self.constraints, self.footprint, pose)

    def check_against(self, info: ModelInfo, delay_steps: int = 0) -> None:
        """Refuse settings that this model cannot serve."""
        for key, name in (("path_x", self.path_x), ("path_y", self.path_y)):
            if name and name not in info.state_names:
                known = suggest(name, info.state_names)
                raise InputError(f"{key} '{name}' is not in the state. {known}")
        heading = self.heading_for(info)
        if self.footprint and not self.position_for(info):
            raise InputError("A footprint needs the robot's position. Set path_x and path_y.")
        if isinstance(self.footprint, tuple) and not heading:
            raise InputError("A polygon as the footprint needs the heading. Set path_heading.")
        for alternative in self.alternatives(info):
            alternative._check_objective(info, delay_steps)

    def _check_objective(self, info: ModelInfo, delay_steps: int) -> None:
        if self.objective == "reward" and not info.has_reward:
            raise InputError(
                "The objective 'reward' needs a model trained with rewards, and this one's logs "
                "had none. Use 'likelihood' or 'goal', or train again with a reward."
            )
        least = 2 if info.kind == "compact" else 1
        if not least <= self.context_size <= info.context_size:
            raise InputError(
                f"context_size must be from {least} to {info.context_size} for this model, "
                f"not {self.context_size}."
            )
        # Also a cost that is not in use yet.
        self._compiled(info, (self.cost or "").strip() or None)
        if self.goal_tolerance is not None and np.size(self.goal_tolerance) not in (
            1,
            len(info.state_names),
        ):
            raise InputError(
                f"goal_tolerance has {np.size(self.goal_tolerance)} values. Give one for all, or "
                f"one for each of the state's {len(info.state_names)}."
            )
        stride = self.stride_for(info)
        span = f"horizon ({self.horizon})" + f" times stride ({stride})" * (stride > 1)
        if delay_steps >= self.horizon * stride:
            raise InputError(
                f"{span} must be greater than delay_steps ({delay_steps}), "
                "or no action is left to plan."
            )
        if self.horizon * stride > MAX_PLANNED_TICKS:
            raise InputError(f"{span} must be at most {MAX_PLANNED_TICKS:,} ticks.")


_formula = lru_cache(maxsize=16)(Formula)


def checked_variables(variables: Mapping[str, float] | None) -> dict[str, float]:
    if not isinstance(variables, Mapping | None):
        raise InputError(f"variables must map names to numbers, not {variables!r}.")
    for name, value in (variables or {}).items():
        if not (isinstance(name, str) and name.isidentifier()):
            raise InputError(f"{name!r} cannot be a variable. Use letters, digits and underscores.")
        if not (isinstance(value, Real) and abs(value) <= 1e30):
            raise InputError(f"The variable '{name}' must be a finite number, not {value!r}.")
    return {name: float(value) for name, value in (variables or {}).items()}


def _within(value: object, most: float) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) <= most
