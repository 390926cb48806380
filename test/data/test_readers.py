"""The same episodes, written in each format, read back equal."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from beamplan_ros.data.episodes import Episode
from beamplan_ros.data.readers import read_logs

FORMATS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/log_writers.py"))


def random_episodes(random):
    state_dim, action_dim = random.integers(1, [14, 4])

    def values(*shape):
        return np.float32(random.normal(size=shape) * 10.0 ** random.integers(-3, 4))

    return [
        Episode(values(n, state_dim), values(n, action_dim), values(n), random.random() < 0.5)
        for n in random.integers(2, 30, random.integers(1, 13))
    ]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("name", FORMATS["WRITERS"])
def test_episodes_survive_the_round_trip(tmp_path, name, seed):
    write, episodes = FORMATS["WRITERS"][name], random_episodes(np.random.default_rng(seed))
    if write in FORMATS["ARROW"]:
        pytest.importorskip("pyarrow")
    write(tmp_path, episodes)
    options = FORMATS["options"](name, episodes[0].states.shape[1], episodes[0].actions.shape[1])
    for found, written in zip(read_logs([tmp_path], options).episodes, episodes, strict=True):
        assert found.states.tolist() == written.states.tolist()
        assert found.actions.tolist() == written.actions.tolist()
        assert found.rewards == pytest.approx(written.rewards, rel=1e-6)  # Some are summed.
        assert found.terminal == (written.terminal and write not in FORMATS["BAGS"])
