import h5py
import numpy as np
import pytest

from beamplan_ros.data.options import ReadOptions
from beamplan_ros.data.readers import read_logs
from beamplan_ros.errors import InputError

STEPS = np.arange(6.0)


def d4rl(path, **changes):
    arrays = {
        "observations": np.c_[STEPS, -STEPS],
        "actions": STEPS[:, None],
        "rewards": STEPS,
        "terminals": STEPS == 1,
        "timeouts": STEPS == 3,
    }
    with h5py.File(path, "w") as file:
        file.update({k: v for k, v in {**arrays, **changes}.items() if v is not None})
    return path


def test_a_time_out_is_no_ending_and_an_unflagged_last_episode_is_kept(tmp_path):
    episodes = read_logs([d4rl(tmp_path / "log.h5")]).episodes
    assert [episode.rewards.tolist() for episode in episodes] == [[0, 1], [2, 3], [4, 5]]
    assert [episode.terminal for episode in episodes] == [True, False, False]


def test_episode_terminals_split_without_ending(tmp_path):
    path = d4rl(
        tmp_path / "log.h5", terminals=0 * STEPS, timeouts=None, episode_terminals=STEPS % 2
    )
    assert [(len(it), it.terminal) for it in read_logs([path]).episodes] == [(2, False)] * 3


def test_columns_and_flat_arrays_keep_their_shapes(tmp_path):
    path = d4rl(tmp_path / "log.h5", rewards=STEPS[:, None], actions=STEPS)
    first = read_logs([path]).episodes[0]
    assert (first.rewards.shape, first.actions.shape) == ((2,), (2, 1))


def test_rewards_and_a_time_step_are_optional(tmp_path):
    path = d4rl(tmp_path / "log.h5", rewards=None)
    assert (read_logs([path]).has_reward, read_logs([path]).time_step) == (False, None)
    assert read_logs([path], ReadOptions(rate=20)).time_step == 0.05


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"actions": None}, "no 'actions' array"),
        ({"rewards": np.where(STEPS == 4, np.nan, 0)}, "'rewards' holds NaN at row 4"),
        ({"actions": STEPS * 1e300}, "'actions' holds an infinite value at row 1"),
        ({"actions": STEPS[:5]}, "'actions' has 5 rows"),
        ({"rewards": np.c_[STEPS, STEPS]}, "must have one"),
        ({"observations": np.zeros((0, 2))}, "empty"),
        ({"actions": "left"}, "not an array of numbers"),
    ],
)
def test_a_faulty_file_names_its_cause(tmp_path, changes, cause):
    with pytest.raises(InputError, match=rf"log\.h5: .*{cause}"):
        read_logs([d4rl(tmp_path / "log.h5", **changes)])


def test_a_file_cut_short_is_called_damaged(tmp_path):
    path = d4rl(tmp_path / "log.h5")
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(InputError, match="damaged"):
        read_logs([path])


def test_an_array_past_the_limit_is_refused_unread(tmp_path):
    with h5py.File(tmp_path / "log.h5", "w") as file:
        file.create_dataset("observations", (10**11, 3), "f4", chunks=True)
    with pytest.raises(InputError, match="The limits are"):
        read_logs([tmp_path])


def test_a_folder_gives_each_file_once_in_natural_order(tmp_path):
    for index in (10, 2):
        d4rl(tmp_path / f"run_{index}.hdf5", rewards=STEPS + index)
    logs = read_logs([tmp_path, tmp_path / "run_2.hdf5"])
    assert [episode.rewards[0] for episode in logs.episodes] == [2, 4, 6, 10, 12, 14]


@pytest.mark.parametrize("changes", [{"rewards": None}, {"observations": STEPS}])
def test_logs_of_other_signals_are_not_mixed(tmp_path, changes):
    with pytest.raises(InputError, match=r"b\.h5: .* is not like that of .*a\.h5"):
        read_logs([d4rl(tmp_path / "a.h5"), d4rl(tmp_path / "b.h5", **changes)])


def test_minari_episodes_come_in_order_without_their_extra_observation(tmp_path):
    (tmp_path / "data").mkdir()
    with h5py.File(tmp_path / "data/main_data.hdf5", "w") as file:
        for index in range(12):
            episode = file.create_group(f"episode_{index}")
            episode["observations/goal"] = np.full((4, 1), index)
            episode["observations/position"] = np.arange(4)
            episode["actions"], episode["rewards"] = np.ones((3, 2)), np.ones(3)
            episode["terminations"] = [False, False, index == 2]
    episodes = read_logs([tmp_path]).episodes
    assert [it.states.tolist() for it in episodes] == [[[i, 0], [i, 1], [i, 2]] for i in range(12)]
    assert [it.terminal for it in episodes] == [index == 2 for index in range(12)]
