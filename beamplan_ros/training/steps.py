"""Episodes laid end to end, so that any step and its neighbours are one lookup away."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from beamplan_ros.data.episodes import Episode, origin_of
from beamplan_ros.models.angles import continuous, nearest

_SAMPLE_SIZE = 100_000
_PERIODS = (2 * np.pi, 360.0)
_ROUNDING = 1e-3  # Of a period, by which the logged range may exceed it.
_LARGEST_STEP = 0.25  # Of a period, in a tick.
_FOLLOWS = 0.9  # The mean cosine of the angle between a command and its joint.


@dataclass(frozen=True)
class Steps:
    origin: np.ndarray  # [N]
    states: np.ndarray  # [S, N] float32, counted from the origin.
    actions: np.ndarray  # [S, M]; an angle that wraps lies within half a turn of its joint.
    rewards: np.ndarray  # [S]; zeros where the logs have none.
    first: np.ndarray  # [S]: the first step of each step's episode.
    last: np.ndarray  # [S]: its last step.
    ends: np.ndarray  # [S] bool: the task itself ended here.
    imitated: np.ndarray  # [S] bool
    fallbacks: np.ndarray  # [S] bool: the planner sent its fallback.
    state_periods: np.ndarray  # [N]
    command_periods: np.ndarray  # [M]

    @classmethod
    def of(
        cls,
        episodes: list[Episode],
        origin: ArrayLike | None = None,
        periods: ArrayLike | None = None,
    ) -> "Steps":
        """`origin` [N] and `periods` [N + M] are found in the logs unless they are given."""
        states = np.concatenate([episode.states for episode in episodes])
        actions = np.concatenate([episode.actions for episode in episodes])
        lengths = np.array([len(episode) for episode in episodes])
        stops = lengths.cumsum()
        last = (stops - 1).repeat(lengths)
        if periods is None:
            periods = find_periods(states, actions, np.arange(len(last)) < last)
        periods = np.full(states.shape[1] + actions.shape[1], periods, float)
        state_periods, command_periods = np.split(periods, [states.shape[1]])
        if command_periods.any():
            joints = _followers(states, actions, periods)
            actions = nearest(actions, states[:, joints], command_periods * (joints >= 0))
        origin = np.full(states.shape[1], origin_of(states) if origin is None else origin, float)
        states = (states - origin if origin.any() else states).astype(np.float32, copy=False)
        ends = np.zeros(stops[-1], bool)
        ends[stops - 1] = [episode.terminal for episode in episodes]
        rewards = [
            np.zeros(len(e), np.float32) if e.rewards is None else e.rewards for e in episodes
        ]
        planned = np.concatenate(
            [np.ones(len(e), bool) if e.planned is None else e.planned for e in episodes]
        )
        # A planner that imitated its own runs would settle on whatever it did first.
        logged = np.repeat([not episode.is_run for episode in episodes], lengths)
        return cls(
            origin,
            states,
            actions,
            np.concatenate(rewards),
            (stops - lengths).repeat(lengths),
            last,
            ends,
            logged if logged.any() else planned,
            ~planned,
            state_periods,
            command_periods,
        )

    def __len__(self) -> int:
        return len(self.states)

    @property
    def has_next(self) -> np.ndarray:
        """Whether [S] each step is followed by another of its episode."""
        return np.arange(len(self)) < self.last

    def sample(self, *, before: int = 0, after: int = 0) -> np.ndarray:
        """Return evenly spread steps that have so many others of their episode around them."""
        every = np.arange(len(self))
        rows = np.flatnonzero((every - self.first >= before) & (self.last - every >= after))
        return rows[:: max(-(-len(rows) // _SAMPLE_SIZE), 1)]

    def previous_actions(self) -> np.ndarray:
        """Return the action [S, M] before each; at an episode's start, its own."""
        previous = self.actions[np.maximum(np.arange(len(self)) - 1, self.first)]
        return nearest(previous, self.actions, self.command_periods)

    def changes(self) -> np.ndarray:
        """Return how the state changes [S, N] after each step; at an episode's end, not at all."""
        following = self.states[np.minimum(np.arange(len(self)) + 1, self.last)]
        return nearest(following - self.states, 0, self.state_periods)

    def unwrapped(self) -> "Steps":
        """Return these steps with no jump of an angle within an episode."""
        if not self.state_periods.any():
            return self
        starts = np.unique(self.first)[1:]
        states, actions = (
            np.concatenate([continuous(it, it[0], periods) for it in np.split(values, starts)])
            for values, periods in (
                (self.states, self.state_periods),
                (self.actions, self.command_periods),
            )
        )
        return replace(self, states=states, actions=actions)

    def around(self, steps: np.ndarray, offsets: range) -> tuple[np.ndarray, np.ndarray]:
        """Return the steps [n, offsets] around `steps` [n], and which are in the same episode.

        One that is not is replaced by the nearest that is.
        """
        wanted = steps[:, None] + np.array(offsets, int)
        found = wanted.clip(self.first[steps, None], self.last[steps, None])
        return found, found == wanted


def find_periods(states: np.ndarray, actions: np.ndarray, has_next: np.ndarray) -> np.ndarray:
    """Return the periods [N + M] of the states [S, N] and commands [S, M]; 0 where there is none.

    An angle that wraps is told from its jumps, and never from its name. A command only wraps if a
    joint follows it: a torque may well jump between its two limits.
    """
    periods = np.array([_period(it, has_next) for it in (*states.T, *actions.T)])
    periods[states.shape[1] :] *= _followers(states, actions, periods) >= 0
    return periods


def _followers(states: np.ndarray, actions: np.ndarray, periods: np.ndarray) -> np.ndarray:
    """Return for each command [M] that has a period the state value that follows it, or -1."""
    of_states, of_commands = np.split(periods, [states.shape[1]])
    found = np.full(len(of_commands), -1)
    for index in np.flatnonzero(of_commands):
        period = of_commands[index]
        cosines = np.cos((states - actions[:, index, None]) * (2 * np.pi / period)).mean(axis=0)
        cosines *= of_states == period
        found[index] = cosines.argmax() if cosines.max() > _FOLLOWS else -1
    return found


def _period(values: np.ndarray, has_next: np.ndarray) -> float:
    """An angle spans one period, and jumps by nearly that where it would have moved on a little."""
    steps = np.abs(np.diff(values)[has_next[:-1]])
    for period in _PERIODS:
        rests = period - steps[steps > period / 2]
        if len(rests) and np.ptp(values) < period * (1 + _ROUNDING):
            # A signal that only switches between two values has no ordinary steps.
            ordinary = np.quantile(np.where(steps <= period / 2, steps, 0), 0.99)
            if np.median(rests) < min(2 * ordinary, _LARGEST_STEP * period):
                return period
    return 0.0
