"""Files and folders in, episodes out."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import h5py

from beamplan_ros.data.d4rl import read_d4rl
from beamplan_ros.data.episodes import Logs
from beamplan_ros.errors import InputError


def read_logs(paths: Sequence[str | Path], *, time_step: float | None = None) -> Logs:
    parts = []
    for path in paths:
        try:
            with h5py.File(path) as file:
                parts.append(read_d4rl(file))
        except (InputError, OSError) as error:
            raise InputError(f"{path}: {error}") from error
    episodes = [episode for part in parts for episode in part.episodes]
    return replace(parts[0], episodes=episodes, time_step=time_step)
