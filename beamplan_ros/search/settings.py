"""What a user can set about the search. Importing this needs no torch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from beamplan_ros.errors import InputError
from beamplan_ros.models.info import ModelInfo
from beamplan_ros.models.profile import MAX_STRIDE

OBJECTIVES = ("likelihood", "reward", "goal")
PRECISIONS = ("fp32", "bf16")
MAX_BEAM_WIDTH = 100_000
MAX_HORIZON = 1_000
MAX_CONTEXT_SIZE = 100
MAX_SMOOTHNESS = 1e6
MAX_PLANNED_TICKS = 10_000
_FORMAT_1_TOLERANCE = 0.02  # Of a value's range: about two of its bins.


@dataclass(frozen=True)
class SearchSettings:
    """How widely, how far and for what the planner searches."""

    beam_width: int = 256
    horizon: int = 10
    objective: str = "likelihood"
    context_size: int = 5
    precision: str = "fp32"  # "bf16" is an approximation, for GPUs.
    # For the objective `goal`. None chooses from the logs.
    stride: int | None = None  # Ticks in a planned step.
    smoothness: float | None = None  # The cost of changing a command; 1 suits the logs' own pace.
    goal_tolerance: float | Sequence[float] | None = None  # One or N, in the signals' units.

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
        if self.smoothness is not None and not _within(self.smoothness, MAX_SMOOTHNESS):
            raise InputError(
                f"smoothness must be a number from 0 to {MAX_SMOOTHNESS:g}, "
                f"not {self.smoothness!r}."
            )
        if self.goal_tolerance is not None:
            given = np.array(self.goal_tolerance, object, ndmin=1)
            if not (len(given) and all(_within(value, math.inf) for value in given)):
                raise InputError(
                    "goal_tolerance must be a number of 0 or more, or a list of such numbers, "
                    f"not {self.goal_tolerance!r}."
                )
            object.__setattr__(self, "goal_tolerance", tuple(map(float, given)))

    @property
    def rows(self) -> int:
        """How many sequences the model continues at once."""
        return self.beam_width * (1 if self.objective == "likelihood" else 2)

    def stride_for(self, info: ModelInfo) -> int:
        """The ticks in a planned step. Only `goal` holds an action for more than one."""
        if self.objective != "goal" or info.profile is None:
            return 1
        return self.stride or info.profile.stride

    def tolerance_for(self, info: ModelInfo) -> np.ndarray:
        """How far [N] each value may be from a goal that counts as reached."""
        if self.goal_tolerance is not None:
            return np.full(len(info.state_names), self.goal_tolerance)
        if info.profile is None:
            return _FORMAT_1_TOLERANCE * np.subtract(info.state_max, info.state_min)
        return np.multiply(info.profile.usual_travel, info.profile.stride / 4)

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
        if info.profile is None and (self.stride not in (None, 1) or self.smoothness):
            raise InputError(
                "stride and smoothness need a compact model of format 2, and this is "
                f"'{info.kind}' of format 1. Leave them unset, or train a new model: "
                "`beamplan train` without --from and --model gpt."
            )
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


def _within(value: object, most: float) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) <= most
