"""Where a data set's episodes end, which arrays are read, and how much."""

import json
import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pytest

from beamplan_ros.data.options import Columns, ReadOptions
from beamplan_ros.data.readers import read_logs
from beamplan_ros.errors import InputError

ROWS = np.arange(12.0)
STEPS = {"observations": ROWS, "actions": -ROWS}


def at(*rows):
    return np.isin(ROWS, rows)


@pytest.fixture(params=["h5", "npz"])
def read(tmp_path, request):
    def read(arrays, **columns):
        path = tmp_path / f"log.{request.param}"
        if request.param == "npz":
            np.savez(path, **arrays)
        else:
            with h5py.File(path, "w") as file:
                file.update(arrays)
        return read_logs([path], ReadOptions(columns=Columns(**columns)))

    return read


@pytest.mark.parametrize("names", [["obs"], ["obs/east", "obs/north"]])
def test_utm_coordinates_keep_their_millimetres(read, names):
    northing = 5_400_000 + ROWS / 1000
    [episode] = read({"actions": ROWS} | dict.fromkeys(names, northing)).episodes
    np.testing.assert_array_equal(episode.states, np.column_stack([northing] * len(names)))


@pytest.mark.parametrize(
    ("arrays", "lengths", "endings", "note"),
    [
        ({"dones": at(4, 9, 11)}, [5, 5, 2], [2], "a time-out in the 2 episodes of 5 rows"),
        ({"dones": at(2, 11)}, [3, 9], [0, 1], "taken as an ending"),
        ({"dones": at(2, 11), "truncations": at(2)}, [3, 9], [1], ""),
        ({"terminations": at(2), "dones": at(2, 5, 11)}, [3, 3, 6], [0], ""),
        ({"terminals": at(4, 5, 11)}, [5, 1, 6], [0, 1, 2], ""),
        ({"terminals": at(3, 4, 5, 9, 10, 11)}, [6, 6], [0, 1], "come in runs"),
        ({"episode_starts": at(0, 7)}, [7, 5], [], ""),
        ({"episode_index": ROWS // 4, "next.done": at(2, 3)}, [4, 4, 4], [0], "an ending"),
        ({"next_observations": ROWS + 1 + 50 * at(6)}, [7, 5], [], "At 1 rows with no end flag"),
        ({"next_observations": ROWS + 1.00001}, [12], [], ""),
        ({"next_observations": ROWS / 100}, [12], [], "was not used"),
    ],
)
def test_episodes_end_where_the_arrays_say(read, arrays, lengths, endings, note):
    logs = read({**STEPS, **arrays})
    assert list(map(len, logs.episodes)) == lengths
    assert [index for index, episode in enumerate(logs.episodes) if episode.terminal] == endings
    assert note in " ".join(logs.notes)


def test_shuffled_transitions_are_refused(read):
    rows = np.random.default_rng(0).permutation(ROWS)
    with pytest.raises(InputError, match="shuffled"):
        read({"observations": rows, "actions": rows, "next_observations": rows + 1})


def test_images_and_text_are_left_out_with_a_note(read):
    arrays = {
        "observations/qpos": ROWS,
        "observations/camera_pose": np.zeros((12, 4, 4)),
        "observations/top": np.zeros((12, 4, 4, 3), np.uint8),
        "observations/depth": np.zeros((12, 8, 8)),
        "observations/task": np.array([b"lift"] * 12),
    }
    logs = read({**arrays, "action": ROWS})
    assert logs.episodes[0].states.tolist() == [[0] * 16 + [k] for k in ROWS]
    assert "observations/depth, observations/task, observations/top" in logs.notes[0]


def test_any_arrays_may_be_named(read):
    names = {"robot/q": 1, "robot/dq": 2, "ctrl": 3, "score": 4}
    arrays = {
        f"runs/take_{i}/{name}": ROWS * 0 + k + i for i in (10, 9) for name, k in names.items()
    }
    with pytest.raises(InputError, match=r"runs/take_9/robot/dq.*--state"):
        read(arrays)
    logs = read(arrays, state=("robot/q", "robot/dq"), action=("ctrl",), reward="score")
    firsts = [[*it.states[0], *it.actions[0], it.rewards[0]] for it in logs.episodes]
    assert firsts == [[10, 11, 12, 13], [11, 12, 13, 14]]


def test_a_tuples_parts_stand_in_their_order(read):
    parts = {f"episode_0/observations/_index_{i}": np.full(13, i) for i in range(12)}
    logs = read({**parts, "episode_0/actions": ROWS, "episode_0/infos/action": [1]})
    assert logs.episodes[0].states.tolist() == [list(range(12))] * 12


def test_an_episode_without_its_actions_is_missed(read):
    with pytest.raises(InputError, match="no 'actions' array in '/demo_1'"):
        read({"demo_0/obs": ROWS, "demo_0/actions": ROWS, "demo_1/obs": ROWS})


def test_nothing_is_unpickled(tmp_path):
    np.savez(tmp_path / "log.npz", observations=np.array([{}] * 12), actions=ROWS)
    with pytest.raises(InputError, match="not an array of numbers"):
        read_logs([tmp_path])


@pytest.mark.parametrize("name", ["observations/part_{}", "episode_{}/observations"])
def test_arrays_that_pass_the_limit_together_are_refused_unread(tmp_path, name):
    with h5py.File(tmp_path / "log.h5", "w") as file:
        for index in range(20):
            file.create_dataset(name.format(index), (10**7, 40), "f4", chunks=True)
            prefix = name.format(index).partition("observations")[0]
            file.require_dataset(f"{prefix}actions", (10**7, 1), "f4", chunks=True)
    with pytest.raises(InputError, match="The limits are"):
        read_logs([tmp_path])


@pytest.mark.parametrize("is_loop", [False, True])
def test_links_that_multiply_a_files_arrays_are_refused(tmp_path, is_loop):
    with h5py.File(tmp_path / "log.h5", "w") as file:
        group = file.create_group("observations")
        group["wide"] = file.create_group("wide")
        file["wide"].update({str(index): [0] for index in range(500)})
        for _ in range(12):
            inner = group if is_loop else group.create_group("a")
            group[f"b{len(group)}"], inner[f"c{len(inner)}"], group = inner, file["wide"], inner
    with pytest.raises(InputError, match="the limits"):
        read_logs([tmp_path])


def test_a_log_that_does_not_fit_in_memory_is_refused(tmp_path):
    with h5py.File(tmp_path / "log.h5", "w") as file:
        file.create_dataset("observations", (10**7, 90), "f4", chunks=True)
        file.create_dataset("actions", (10**7, 1), "f4", chunks=True)
    script = 'ulimit -v 2097152; exec "$0" -m beamplan_ros.cli.main inspect "$1"'
    done = subprocess.run(["sh", "-c", script, sys.executable, tmp_path], capture_output=True)
    assert done.returncode == 2
    assert b"does not fit in memory" in done.stderr


@pytest.fixture
def lerobot(tmp_path):
    pyarrow, parquet = map(pytest.importorskip, ("pyarrow", "pyarrow.parquet"))

    def write(**changes):
        camera = [{"bytes": b"jpeg", "path": "frame.jpg"}] * 12
        columns = {"observation.state": np.c_[ROWS].tolist(), "observation.images.top": camera}
        table = pyarrow.table({**columns, "action": ROWS, "next.reward": ROWS, **changes})
        for name in ("data/chunk-000/file-000.parquet", "meta/episodes/chunk-000/file-000.parquet"):
            (tmp_path / name).parent.mkdir(parents=True)
            parquet.write_table(table, tmp_path / name)
        (tmp_path / "meta/info.json").write_text(json.dumps({"fps": 30}))
        return [tmp_path]

    return write


@pytest.mark.parametrize("name", ["sarm_progress", "annotations/tasks", "data/a_summary"])
def test_a_table_beside_a_sets_steps_is_left_out_with_a_note(lerobot, tmp_path, name):
    paths, extra = lerobot(), tmp_path / f"{name}.parquet"
    extra.parent.mkdir(exist_ok=True)
    pd.DataFrame({"index": range(12), "progress": 0.5}).to_parquet(extra)
    logs = read_logs(paths)
    assert [episode.actions[:, 0].tolist() for episode in logs.episodes] == [list(range(12))]
    assert extra.name in logs.notes[0]


def test_a_stated_rate_is_sampled_down_and_never_up(lerobot):
    paths = lerobot()
    (episode,) = read_logs(paths, ReadOptions(rate=10)).episodes
    assert (episode.actions[:, 0].tolist(), episode.rewards.tolist()) == (
        [0, 3, 6, 9],
        [3, 12, 21, 30],
    )
    with pytest.raises(InputError, match="holds 30 steps a second"):
        read_logs(paths, ReadOptions(rate=50))


@pytest.mark.parametrize(
    ("last", "cause"),
    [([1.0, 2.0], "differ in length"), (None, "differ"), ([None], "NaN at row 11")],
)
def test_a_faulty_column_names_its_cause(lerobot, last, cause):
    with pytest.raises(InputError, match=cause):
        read_logs(lerobot(action=[[0.0]] * 11 + [last]))


def test_without_pyarrow_the_extra_is_named(lerobot, monkeypatch):
    paths = lerobot()
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InputError, match=r"beamplan_ros\[arrow\]"):
        read_logs(paths)
