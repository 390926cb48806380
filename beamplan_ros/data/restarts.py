"""Where a log's clock starts again, as a simulator's does at a reset.

A position is a message's or a row's place in the file, and a stream is the positions of one topic.
"""

from collections.abc import Iterable

import numpy as np

from beamplan_ros.data.recording import SECOND, usual_interval

_GAP = 1000 * SECOND  # Between two runs: too long for any signal to be held through it.
# A recorder's threads write a little out of order.
_LEAST_REVERSAL = SECOND // 20
_LEAST_REVERSAL_INTERVALS = 2.5
_SHUFFLED = 0.3  # Where time goes back this often, the file's order means nothing.


def reversals(times: np.ndarray) -> np.ndarray:
    """Return the indices at which `times` go back and stay there."""
    steps = np.diff(times)
    if not 0 < np.count_nonzero(steps < 0) <= _SHUFFLED * len(steps):
        return np.zeros(0, np.int64)
    least = max(_LEAST_REVERSAL, _LEAST_REVERSAL_INTERVALS * usual_interval(times))
    return np.flatnonzero((steps[:-1] < -least) & (times[2:] <= times[:-2])) + 1


def find_restarts(stamps: np.ndarray, streams: Iterable[np.ndarray]) -> set[int]:
    """Return the first position of each run but the first.

    Only a topic's own time counts as going back, since some files hold one topic after another.
    """
    return {
        int(before + 1 + np.argmin(np.diff(stamps[before : after + 1])))
        for positions in streams
        for index in reversals(stamps[positions])
        for before, after in [positions[index - 1 : index + 1]]
    }


def separate_runs(
    stamps: np.ndarray, restarts: set[int], notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Put each run after the last. Return the new times [positions], and one inside each gap."""
    if not restarts:
        return stamps, np.zeros(0, np.int64)
    notes.append(f"Its clock starts again {len(restarts):,} times: each starts an episode.")
    starts = np.array([0, *sorted(restarts)])
    firsts, lasts = np.minimum.reduceat(stamps, starts), np.maximum.reduceat(stamps, starts)
    shifts = np.cumsum(np.append(0, lasts[:-1] + _GAP - firsts[1:]))
    times = stamps + np.repeat(shifts, np.diff(starts, append=len(stamps)))
    return times, (firsts + shifts)[1:] - _GAP // 2
