"""What a user can set about training. Importing this needs no torch."""

from dataclasses import dataclass

from beamplan_ros.errors import InputError
from beamplan_ros.models.info import MAX_WIDTH

DEFAULT_STEPS = 20_000


@dataclass(frozen=True)
class TrainingSettings:
    kind: str = "compact"
    width: int | None = None  # None takes the kind's default.
    minutes: float | None = None
    steps: int | None = None  # With neither budget, DEFAULT_STEPS.
    seed: int = 0
    bins: int = 100
    spacing: str = "blended"
    context_size: int = 5
    discount: float = 0.995

    def __post_init__(self) -> None:
        least_context = 2 if self.kind == "compact" else 1
        for name, low, high in (
            ("width", 8, MAX_WIDTH),
            ("minutes", 0.001, 1e6),
            ("steps", 1, 10**9),
            ("seed", 0, 2**32 - 1),
            ("bins", 2, 1000),
            ("context_size", least_context, 100),
            ("discount", 0.001, 0.9999),
        ):
            value = getattr(self, name)
            if value is not None and not low <= value <= high:
                raise InputError(f"{name} must be from {low} to {high}, not {value}.")
        if self.width is not None and self.width % 4:
            raise InputError(f"width must be a multiple of 4, not {self.width}.")

    def share_spent(self, steps: int, seconds: float) -> float:
        """Return how much of the budget is gone; 1 or more means all."""
        if self.minutes is None:
            return steps / (self.steps or DEFAULT_STEPS)
        return max(seconds / 60 / self.minutes, steps / self.steps if self.steps else 0.0)

    @property
    def study_updates(self) -> int:
        """For each helper network. A count, not a time, so that a resumed run gets the same."""
        by_steps = (self.steps or DEFAULT_STEPS) // 2
        return max(1, min(1200, by_steps, round(1200 * (self.minutes or 1))))
