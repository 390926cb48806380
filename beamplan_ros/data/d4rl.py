"""HDF5 files in D4RL's layout: one long array a signal, and flags where episodes end."""

import h5py
import numpy as np

from beamplan_ros.data.episodes import Episode, Logs
from beamplan_ros.data.hdf5 import read_column, read_matrix
from beamplan_ros.signals.names import numbered

# d3rlpy writes `episode_terminals` at every episode's end, whatever ended it.
_TIME_OUTS = ("timeouts", "episode_terminals")


def read_d4rl(file: h5py.File) -> Logs:
    states = read_matrix(file, "observations")
    steps = len(states)
    actions = read_matrix(file, "actions", steps)
    rewards = read_column(file, "rewards", steps)
    terminals = _flags(file, "terminals", steps)
    ends = np.any([terminals, *(_flags(file, name, steps) for name in _TIME_OUTS)], axis=0)
    notes = [] if ends[-1] else ["The last episode has no end flag, and counts as cut short."]
    stops = np.union1d(np.flatnonzero(ends) + 1, [steps])
    episodes = [
        Episode(
            states[start:stop],
            actions[start:stop],
            None if rewards is None else rewards[start:stop],
            terminal=bool(terminals[stop - 1]),
        )
        for start, stop in zip([0, *stops[:-1]], stops, strict=True)
    ]
    names = numbered("state", states.shape[1]), numbered("action", actions.shape[1])
    return Logs(episodes, *names, time_step=None, notes=notes)


def _flags(file: h5py.File, name: str, steps: int) -> np.ndarray:
    column = read_column(file, name, steps)
    return np.zeros(steps, bool) if column is None else column != 0
