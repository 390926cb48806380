"""Minari's HDF5 files: one group an episode."""

import re

import h5py

from beamplan_ros.data.episodes import Episode, Logs
from beamplan_ros.data.hdf5 import read_column, read_matrix
from beamplan_ros.data.limits import check_size
from beamplan_ros.errors import InputError
from beamplan_ros.signals.names import numbered


def episode_groups(file: h5py.File) -> list[str]:
    """In recorded order: HDF5 lists episode_10 before episode_2."""
    names = (name for name in file if re.fullmatch(r"episode_[0-9]+", name))
    return sorted(names, key=lambda name: int(name.removeprefix("episode_")))


def read_minari(file: h5py.File) -> Logs:
    episodes: list[Episode] = []
    steps = 0
    for name in episode_groups(file):
        episodes.append(_read_episode(file[name]))
        if _form(episodes[-1]) != _form(episodes[0]):
            raise InputError(f"'{name}' has other signals than the first episode. Remove it.")
        steps += len(episodes[-1])
        check_size("The data set", steps, sum(_form(episodes[0])))
    state_dim, action_dim, _ = _form(episodes[0])
    return Logs(episodes, numbered("state", state_dim), numbered("action", action_dim), None)


def _read_episode(group: h5py.Group) -> Episode:
    actions = read_matrix(group, "actions")
    steps = len(actions)
    states = read_matrix(group, "observations", steps + 1)[:-1]  # No action follows the last.
    terminations = read_column(group, "terminations", steps)
    terminal = terminations is not None and bool(terminations[-1])
    return Episode(states, actions, read_column(group, "rewards", steps), terminal)


def _form(episode: Episode) -> tuple[int, int, bool]:
    return episode.states.shape[1], episode.actions.shape[1], episode.rewards is not None
