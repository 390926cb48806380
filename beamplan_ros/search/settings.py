"""What a user can set about the search. Importing this needs no torch."""

from dataclasses import dataclass
from numbers import Integral

from beamplan_ros.errors import InputError
from beamplan_ros.models.info import ModelInfo

OBJECTIVES = ("likelihood", "reward", "goal")
PRECISIONS = ("fp32", "bf16")
MAX_BEAM_WIDTH = 100_000
MAX_HORIZON = 1_000
MAX_CONTEXT_SIZE = 100


@dataclass(frozen=True)
class SearchSettings:
    """How widely, how far and for what the planner searches."""

    beam_width: int = 256
    horizon: int = 10
    objective: str = "likelihood"
    context_size: int = 5
    precision: str = "fp32"  # "bf16" is an approximation, for GPUs.

    def __post_init__(self) -> None:
        for name, most in (
            ("beam_width", MAX_BEAM_WIDTH),
            ("horizon", MAX_HORIZON),
            ("context_size", MAX_CONTEXT_SIZE),
        ):
            value = getattr(self, name)
            whole = isinstance(value, Integral) and not isinstance(value, bool)
            if not (whole and 0 < value <= most):
                raise InputError(f"{name} must be a whole number from 1 to {most}, not {value!r}.")
        for name, choices in (("objective", OBJECTIVES), ("precision", PRECISIONS)):
            value = getattr(self, name)
            if value not in choices:
                raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")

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
        if delay_steps >= self.horizon:
            raise InputError(
                f"horizon ({self.horizon}) must be greater than delay_steps ({delay_steps}), "
                "or no action is left to plan."
            )
