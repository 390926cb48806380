"""State values that are logged faster than their sensor measures them.

A model of such logs learns that the robot stands still and then jumps.
"""

import numpy as np

from beamplan_ros.data.episodes import Logs
from beamplan_ros.names import listed

_MOST_EPISODES, _MOST_STEPS = 100, 50_000  # That are looked at; the steps are of each episode.
_FEWEST_VALUES = 10  # A flag or a mode may well change on a schedule.
_LEAST_STEPS_A_VALUE = 1.3
_REGULAR = 0.9  # Of the changes. A coarse sensor on a slow robot repeats too, but irregularly.
_JITTER = 0.2  # Of the interval, and at least one step.


def repeat_notes(logs: Logs, time_step: float | None) -> list[str]:
    """Name the values that change only at regular intervals, and the rate that suits them.

    `time_step` is None for logs that cannot be sampled at another rate.
    """
    intervals = {name: _interval(logs, column) for column, name in enumerate(logs.state_names)}
    slow = [name for name, steps in intervals.items() if steps >= _LEAST_STEPS_A_VALUE]
    if not slow:
        return []
    steps = max(intervals.values())
    remedy = "keep only the rows with a new value"
    if time_step:
        remedy = f"use --rate {1 / (steps * time_step):.3g}, and that control_rate"
    return [
        f"Repeated values: {listed(slow, 8)}. The slowest changes only every {steps:.3g} steps. "
        f"If that is its sensor's rate, {remedy}."
    ]


def _interval(logs: Logs, column: int) -> float:
    """Return the steps between a value's changes, or 1 where they are not regular."""
    series = [episode.states[:_MOST_STEPS, column] for episode in logs.episodes[:_MOST_EPISODES]]
    gaps = np.concatenate([np.diff(np.flatnonzero(np.diff(values))) for values in series])
    if len(gaps) < _FEWEST_VALUES:
        return 1.0
    median = np.median(gaps)
    regular = gaps[np.abs(gaps - median) <= max(1, _JITTER * median)]
    if len(regular) < _REGULAR * len(gaps) or regular.mean() < _LEAST_STEPS_A_VALUE:
        return 1.0
    return (
        float(regular.mean()) if len(np.unique(np.concatenate(series))) >= _FEWEST_VALUES else 1.0
    )
