"""What the search is asked and what it answers. Importing this needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from beamplan_ros.tokens.window import Transition


@dataclass(frozen=True)
class Situation:
    """All that one plan depends on, so that a search keeps no history."""

    state: np.ndarray  # [N], just measured.
    history: Sequence[Transition] = ()  # Oldest first.
    promised: Sequence[np.ndarray] = ()  # delay_steps actions [M], forced into the plan's start.
    goal: Sequence[float | None] | None = None  # [N]; None leaves a dimension free.


@dataclass(frozen=True)
class Plan:
    """The best sequence found. Row t holds a state, the action taken in it and its reward."""

    states: np.ndarray  # [horizon, N], from the measured state on.
    actions: np.ndarray  # [horizon, M], from the promised actions on.
    rewards: np.ndarray  # [horizon]
    score: float  # By the objective's own measure.
    beam_states: np.ndarray  # [a few, horizon, N]: a spread of the surviving beams, best first.

    @property
    def action(self) -> np.ndarray:
        """The first action [M]."""
        return self.actions[0]
