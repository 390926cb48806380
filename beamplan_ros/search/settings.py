"""What a user can set about the search. Importing this needs no torch."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from numbers import Integral, Real

import numpy as np

from beamplan_ros.errors import InputError
from beamplan_ros.models.info import ModelInfo
from beamplan_ros.models.profile import MAX_STRIDE
from beamplan_ros.search.costs.formula import Formula

OBJECTIVES = ("likelihood", "reward", "goal", "cost")
PRECISIONS = ("fp32", "bf16")
MAX_BEAM_WIDTH = 100_000
MAX_HORIZON = 1_000
MAX_CONTEXT_SIZE = 100
MAX_WEIGHT = 1e6
MAX_CONSTRAINTS = 32
MAX_PLANNED_TICKS = 10_000
_PATH_STRIDE = 4  # A path shows the way, so fine steps are worth more than a long look ahead.
_FORMAT_1_TOLERANCE = 0.02  # Of a value's range: about two of its bins.


@dataclass(frozen=True)
class SearchSettings:
    """How widely, how far and for what the planner searches."""

    beam_width: int = 256
    horizon: int = 10
    objective: str = "likelihood"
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
        for name, choices in (("objective", OBJECTIVES), ("precision", PRECISIONS)):
            value = getattr(self, name)
            if value not in choices:
                raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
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

    @property
    def proposes_widely(self) -> bool:
        """Whether the aim is the user's own, which the logs' driver did not have."""
        return self.objective in ("goal", "cost")

    @property
    def rows(self) -> int:
        """How many sequences the model continues at once."""
        return self.beam_width * (1 if self.objective == "likelihood" else 2)

    def stride_for(self, info: ModelInfo) -> int:
        """The ticks in a planned step. `likelihood` and `reward` keep to one."""
        if not self.proposes_widely or info.profile is None:
            return 1
        most = _PATH_STRIDE if self.follows_path(info) else MAX_STRIDE
        return self.stride or min(info.profile.stride, most)

    def follows_path(self, info: ModelInfo) -> bool:
        formula = self._compiled(info, self.cost) if self.objective == "cost" else None
        return formula is not None and formula.first("project") is not None

    def tolerance_for(self, info: ModelInfo) -> np.ndarray:
        """How far [N] each value may be from a goal that counts as reached."""
        if self.goal_tolerance is not None:
            return np.full(len(info.state_names), self.goal_tolerance)
        if info.profile is None:
            return _FORMAT_1_TOLERANCE * np.subtract(info.state_max, info.state_min)
        return np.multiply(info.profile.usual_travel, info.profile.tolerance_ticks)

    def formula_for(self, info: ModelInfo) -> Formula | None:
        """The cost in use and the constraints, compiled for this model's signals."""
        cost = self.cost if self.objective == "cost" else None
        if cost is None and not self.constraints:
            return None
        return self._compiled(info, cost)

    def _compiled(self, info: ModelInfo, cost: str | None) -> Formula:
        signals = (*info.state_names, *info.action_names)
        return _formula(signals, tuple(self.variables), cost, self.constraints)

    def check_against(self, info: ModelInfo, delay_steps: int = 0) -> None:
        """Refuse settings that this model cannot serve."""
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
        new_settings = {
            "stride": self.stride not in (None, 1),
            "smoothness": self.smoothness,
            "caution": self.caution,
            "constraints": self.constraints,
            "The objective 'cost'": self.objective == "cost",
        }
        for name in filter(new_settings.get, new_settings if info.profile is None else ()):
            raise InputError(
                f"{name} needs a compact model of format 2, and this is '{info.kind}' of format 1. "
                "Leave it unset, or make a new model: `beamplan train` without --from or --model."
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
