"""Which signals are angles that wrap, told from their jumps and never from their names."""

import numpy as np

_PERIODS = (2 * np.pi, 360.0)
_ROUNDING = 1e-3  # Of a period, by which the logged range may exceed it.
_LARGEST_STEP = 0.25  # Of a period, in a tick.
_FOLLOWS = 0.9  # The mean cosine of the angle between a command and its joint.


def find_periods(states: np.ndarray, actions: np.ndarray, has_next: np.ndarray) -> np.ndarray:
    """Return the periods [N + M] of the states [S, N] and commands [S, M]; 0 where there is none.

    A command only wraps if a joint follows it: a torque may well jump between its two limits.
    """
    periods = np.array([_period(it, has_next) for it in (*states.T, *actions.T)])
    periods[states.shape[1] :] *= followers(states, actions, periods) >= 0
    return periods


def followers(states: np.ndarray, actions: np.ndarray, periods: np.ndarray) -> np.ndarray:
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
