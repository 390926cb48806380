"""What a user can set about training. Importing this needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path

from beamplan_ros.errors import InputError
from beamplan_ros.models.info import MAX_WIDTH
from beamplan_ros.names import suggest

FEWEST_UPDATES, MOST_UPDATES = 5_000, 20_000  # With no budget.
_MOST_LAYERS = 48
_STEPS_AN_UPDATE = 3  # Of the logs. Each is then drawn about 170 times, and more would overfit.


@dataclass(frozen=True)
class TrainingSettings:
    kind: str = "compact"
    width: int | None = None  # None takes the kind's default.
    layers: int | None = None  # Of `gpt`.
    minutes: float | None = None
    steps: int | None = None  # With neither budget, see `for_logs`.
    seed: int = 0
    bins: int = 100
    spacing: str = "blended"
    context_size: int = 5
    discount: float = 0.995
    # Commands, by name, that are binned as their change or as they are, whatever the logs suggest.
    relative: Sequence[str] = ()
    absolute: Sequence[str] = ()

    def __post_init__(self) -> None:
        least_context = 2 if self.kind == "compact" else 1
        for name, low, high in (
            ("width", 8, MAX_WIDTH),
            ("layers", 1, _MOST_LAYERS),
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
        if self.layers and self.kind != "gpt":
            raise InputError("Only gpt has a number of layers to choose. Add --model gpt.")
        if both := {*self.relative} & {*self.absolute}:
            raise InputError(f"'{min(both)}' cannot be both relative and absolute.")
        if self.relative and self.kind != "compact":
            raise InputError("Only the compact model has relative commands. Leave out --model.")

    def chosen_kinds(self, action_names: list[str]) -> dict[int, bool]:
        """Return for each command that was named, by its index, whether it is relative."""
        chosen = {}
        for is_relative, names in ((True, self.relative), (False, self.absolute)):
            for name in names:
                if name not in action_names:
                    raise InputError(f"'{name}' is no command. {suggest(name, action_names)}")
                chosen[action_names.index(name)] = is_relative
        return chosen

    def for_logs(self, logged_steps: int) -> "TrainingSettings":
        """Return the settings with a budget: unless one was given, updates to suit the logs."""
        if self.minutes or self.steps:
            return self
        wanted = logged_steps // _STEPS_AN_UPDATE if self.kind == "compact" else MOST_UPDATES
        return replace(self, steps=min(max(wanted, FEWEST_UPDATES), MOST_UPDATES))

    def share_spent(self, steps: int, seconds: float) -> float:
        """Return how much of the budget is gone; 1 or more means all."""
        return max(seconds / 60 / (self.minutes or inf), steps / (self.steps or inf))

    @property
    def study_updates(self) -> int:
        """For each helper network. A count, not a time, so that a resumed run gets the same."""
        by_steps = (self.steps or MOST_UPDATES) // 2
        return max(1, min(1200, by_steps, round(1200 * (self.minutes or 1))))


def resume_path(out: Path) -> Path:
    """Return where a run that is making `out` is put aside."""
    return out.with_name(f"{out.name}.resume")
