"""Logs as every reader returns them."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Episode:
    """An unbroken run. Row t holds a state, the action taken in it and the reward that followed."""

    states: np.ndarray  # [steps, N] float32, finite.
    actions: np.ndarray  # [steps, M] float32, finite.
    rewards: np.ndarray | None  # [steps] float32, finite.
    terminal: bool  # The task itself ended. A time-out or a gap is not an ending.
    # [steps] bool, in the planner's own runs alone: the action was a plan's, and not the fallback.
    planned: np.ndarray | None = None

    @property
    def is_run(self) -> bool:
        return self.planned is not None

    def __len__(self) -> int:
        return len(self.states)


@dataclass(frozen=True)
class Logs:
    """Episodes of one robot. Either all of them have rewards or none has."""

    episodes: list[Episode]
    state_names: list[str]
    action_names: list[str]
    time_step: float | None  # Seconds; None where the files state none.
    notes: list[str] = field(default_factory=list)  # What was dropped or assumed, and why.

    @property
    def has_reward(self) -> bool:
        return self.episodes[0].rewards is not None

    @property
    def steps(self) -> int:
        return sum(map(len, self.episodes))
