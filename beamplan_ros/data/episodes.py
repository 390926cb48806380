"""Logs as every reader returns them."""

from dataclasses import dataclass, field

import numpy as np

_FAR = 1000.0  # Beyond this, as with UTM coordinates, float32 may not resolve one tick's motion.


def origin_of(states: np.ndarray) -> np.ndarray:
    """Return the origin [N] of states [steps, N]: 0, but for values that mostly lie far from it."""
    sample = np.nan_to_num(states[:: len(states) // 1000 + 1], posinf=0, neginf=0)
    middle = np.median(sample, axis=0) if len(sample) else np.zeros(states.shape[1:])
    return np.where(np.abs(middle) > _FAR, middle.round(), 0.0)


def stored_states(states: np.ndarray) -> np.ndarray:
    """Return states [steps, N] as float32, or as float64 if they need an origin."""
    with np.errstate(over="ignore"):
        rounded = states.astype(np.float32)
    return np.where(np.isfinite(rounded), states, rounded) if origin_of(states).any() else rounded


@dataclass(frozen=True)
class Episode:
    """An unbroken run. Row t holds a state, the action taken in it and the reward that followed."""

    states: np.ndarray  # [steps, N], finite: see `stored_states`.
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

    def take(self, rows: slice | np.ndarray, terminal: bool | np.bool_) -> "Episode":
        """Return these rows as an episode of their own."""
        rewards = None if self.rewards is None else self.rewards[rows]
        planned = None if self.planned is None else self.planned[rows]
        return Episode(self.states[rows], self.actions[rows], rewards, bool(terminal), planned)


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
