"""What the search is asked and what it answers. Importing this needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from beamplan_ros.search.costs.scene import Scene
from beamplan_ros.tokens import Transition

ActionRange = tuple[ArrayLike, ArrayLike]  # The least and the greatest command [M].


class Limits(NamedTuple):
    """What the controller around a search imposes on every plan."""

    action_range: ActionRange | None = None  # None is the logs' own.
    delay_steps: int = 0
    braking_ticks: int = 0  # In which the rate limit lets any command return to rest.
    limits_rate: bool = False  # Situations come with a finite `max_change`.


@dataclass(frozen=True)
class Situation:
    """All that one plan depends on, so that a search keeps no history."""

    state: np.ndarray  # [N], just measured.
    history: Sequence[Transition] = ()  # Oldest first.
    committed: Sequence[np.ndarray] = ()  # delay_steps commands [M], forced into the plan's start.
    goal: Sequence[float | None] | None = None  # [N]; None leaves a dimension free.
    last_command: np.ndarray | None = None  # [M]: what the robot holds, if there is no history.
    max_change: np.ndarray | None = None  # [M]: the rate limit, for one tick.
    last_plan: Sequence[np.ndarray] = ()  # Its commands [M], from this tick on.
    scene: Scene = field(default_factory=Scene)
    correction: np.ndarray | None = None  # Of the dynamics, from `Adaptation`.
    command_bounds: np.ndarray | None = None  # [2, M]: a speed limit, as a range for now.
    # [K, N]: where to be after each tick, on the way to the goal. The last row stays.
    reference: np.ndarray | None = None


class CostMap(NamedTuple):
    """A base's cost-to-go, as a distance."""

    cells: float  # From the measured state, counted in cells.
    pose: tuple[float, float, float]  # x, y and yaw of the node [0, 0].
    cell: float
    values: np.ndarray  # [headings, S, S], less a constant.
    is_free: np.ndarray  # [S, S]: whether the base may be there.


@dataclass(frozen=True)
class Plan:
    """The best sequence found. Row t holds a state, the action taken in it and its reward.

    A row stands for `stride` ticks: it shows the first of them, and the reward of all.
    """

    states: np.ndarray  # [horizon, N], from the measured state on.
    actions: np.ndarray  # [horizon, M], from the committed actions on.
    rewards: np.ndarray  # [horizon]
    score: float  # By the objective's own measure.
    beam_states: np.ndarray  # [a few, horizon, N]: a sample of the surviving beams, best first.
    commands: np.ndarray  # [horizon * stride, M]: the action at every tick.
    violation: float = 0.0  # By how much it fails the constraints, summed over its ticks.
    reached: bool = False  # The measured state is within `goal_tolerance` of the task's end.
    stuck: bool = False  # The robot has come no nearer to that for some seconds.
    cost_to_go: CostMap | None = None

    @property
    def action(self) -> np.ndarray:
        """The first action [M]."""
        return self.actions[0]

    @property
    def feasible(self) -> bool:
        """Whether the constraints hold at every tick, and while the robot stops after the last."""
        return self.violation == 0

    @property
    def stride(self) -> int:
        """The ticks in one planned step."""
        return len(self.commands) // len(self.actions)


def goal_vector(goal: Sequence[float | None] | None, size: int) -> np.ndarray:
    """Return the goal [N], with NaN where a value is free."""
    return np.full(size, np.nan) if goal is None else np.array(goal, float)


def heading_of(states: np.ndarray, columns: list[int]) -> np.ndarray:
    """Return the angle [...] in states [..., N], which hold it as a cosine and a sine, or alone."""
    if len(columns) == 2:
        return np.arctan2(states[..., columns[1]], states[..., columns[0]])
    return states[..., columns].sum(axis=-1)
