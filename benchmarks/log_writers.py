"""The same episodes in each format that is read, for log_memory.py and the round-trip tests.

A writer takes a folder and episodes with rewards. Those with times use RATE.
"""

import json

import h5py
import numpy as np
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from beamplan_ros.data.options import Columns, ReadOptions
from beamplan_ros.names import numbered

RATE = 50


def flat(episodes):
    """The arrays of D4RL's layout."""
    numbers = np.repeat(np.arange(len(episodes)), list(map(len, episodes)))
    is_last = np.diff(numbers, append=-1) != 0
    terminals = is_last & np.array([episode.terminal for episode in episodes])[numbers]
    return {
        "observations": np.concatenate([episode.states for episode in episodes]),
        "actions": np.concatenate([episode.actions for episode in episodes]),
        "rewards": np.concatenate([episode.rewards for episode in episodes]),
        "terminals": terminals,
        "timeouts": is_last & ~terminals,
    }


def d4rl(folder, episodes):
    with h5py.File(folder / "log.hdf5", "w") as file:
        file.update(flat(episodes))


def npz(folder, episodes):
    np.savez(folder / "log.npz", **flat(episodes))


def robomimic(folder, episodes):
    with h5py.File(folder / "demos.hdf5", "w") as file:
        for index, episode in enumerate(episodes):
            arrays = flat([episode])
            group = file.create_group(f"data/demo_{index}")
            group["obs/joints"], group["states"] = arrays.pop("observations"), episode.rewards
            group.update(arrays)


def aloha(folder, episodes):
    for index, episode in enumerate(episodes):
        with h5py.File(folder / f"episode_{index}.hdf5", "w") as file:
            arrays = flat([episode])
            file["observations/qpos"], file["action"] = map(arrays.pop, ("observations", "actions"))
            file.create_dataset("observations/images/top", (len(episode), 480, 640, 3), "u1")
            file.update(arrays)


def _with_last_row(values):
    return np.concatenate([values, np.zeros_like(values[:1])])


def _minari_arrays(episode):
    arrays = flat([episode])
    arrays["terminations"], arrays["truncations"] = map(arrays.pop, ("terminals", "timeouts"))
    return arrays


def minari(folder, episodes):
    with h5py.File(folder / "main_data.hdf5", "w") as file:
        for index, episode in enumerate(episodes):
            arrays = {**_minari_arrays(episode), "observations": _with_last_row(episode.states)}
            file.create_group(f"episode_{index}").update(arrays)


def _arrow_table(arrays):
    import pyarrow as pa

    def column(values):
        if values.ndim == 1:
            return values
        return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])

    return pa.table({name: column(values) for name, values in arrays.items()})


def minari_arrow(folder, episodes):
    """The observation is a tuple of its values."""
    import pyarrow.feather

    (folder / "metadata.json").write_text(json.dumps({"data_format": "arrow"}))
    for index, episode in enumerate(episodes):
        arrays = {name: _with_last_row(it) for name, it in _minari_arrays(episode).items()}
        values = list(arrays.pop("observations").T)
        parts = pyarrow.StructArray.from_arrays(values, list(map(str, range(len(values)))))
        table = _arrow_table(arrays).append_column("observations", parts)
        (folder / str(index)).mkdir()
        pyarrow.feather.write_feather(table, folder / f"{index}/part-0.arrow")


def lerobot_v3(folder, episodes, per_file=1000):
    import pyarrow.parquet

    (folder / "data/chunk-000").mkdir(parents=True)
    (folder / "meta").mkdir()
    (folder / "meta/info.json").write_text(json.dumps({"fps": RATE}))
    for start in range(0, len(episodes), per_file):
        arrays = flat(episodes[start : start + per_file])
        is_last = arrays["terminals"] | arrays.pop("timeouts")
        arrays["episode_index"] = start + np.cumsum(is_last) - is_last
        names = {"observations": "observation.state", "actions": "action", "rewards": "next.reward"}
        table = _arrow_table({names.get(name, name): it for name, it in arrays.items()})
        pyarrow.parquet.write_table(table, folder / f"data/chunk-000/file-{start}.parquet")


def lerobot_v2(folder, episodes):
    lerobot_v3(folder, episodes, per_file=1)


def _topics(episodes):
    """Tables of a state's, a command's and a reward's messages, each with its time."""
    import pandas as pd

    arrays = flat(episodes)
    states, actions = (
        pd.DataFrame(arrays[key], columns=numbered(name, arrays[key].shape[1]))
        for key, name in (("observations", "state"), ("actions", "action"))
    )
    rest = pd.DataFrame({key: arrays[key] * 1 for key in ("rewards", "terminals", "timeouts")})
    times = np.arange(len(states)) / RATE
    delays = ((states, 0), (actions, 0.1 / RATE), (rest, 0.5 / RATE))
    return [table.set_axis(pd.Index(times + delay, name="time")) for table, delay in delays]


def csv(folder, episodes):
    states, *others = _topics(episodes)
    states.join([it.set_axis(states.index) for it in others]).to_csv(folder / "log.csv")


def sparse_csv(folder, episodes):
    import pandas as pd

    pd.concat(_topics(episodes)).sort_index().to_csv(folder / "log.csv")


def csv_per_topic(folder, episodes):
    for name, table in zip(("state", "command", "reward"), _topics(episodes), strict=True):
        table.to_csv(folder / f"{name}.csv")


def mcap(folder, episodes, storage=StoragePlugin.MCAP):
    """A bag has no endings, only resets."""
    store = get_typestore(Stores.LATEST)
    kinds = [f"std_msgs/msg/{it}" for it in ("Empty", *["Float64MultiArray"] * 2, "Float64")]
    empty, array, _, number = (store.types[kind] for kind in kinds)
    layout = store.types["std_msgs/msg/MultiArrayLayout"]([], 0)
    with Writer(folder / "bag", version=8, storage_plugin=storage) as writer:
        topics = zip(("/reset", "/state", "/command", "/reward"), kinds, strict=True)
        reset, *connections = (writer.add_connection(*it, typestore=store) for it in topics)
        time, period = 0, 10**9 // RATE
        for episode in episodes:
            writer.write(reset, time, store.serialize_cdr(empty(), reset.msgtype))
            steps = (it.astype(float) for it in (episode.states, episode.actions, episode.rewards))
            for state, action, reward in zip(*steps, strict=True):
                messages = array(layout, state), array(layout, action), number(reward)
                for place, (connection, it) in enumerate(zip(connections, messages, strict=True)):
                    raw = store.serialize_cdr(it, connection.msgtype)
                    writer.write(connection, time + place * period // 4, raw)
                time += period


def sqlite3(folder, episodes):
    mcap(folder, episodes, StoragePlugin.SQLITE3)


ARROW = (minari_arrow, lerobot_v2, lerobot_v3)
TABLES = (csv, sparse_csv, csv_per_topic)
BAGS = (mcap, sqlite3)
WRITERS = {it.__name__: it for it in (d4rl, npz, robomimic, aloha, minari, *ARROW, *TABLES, *BAGS)}


def options(name, state_dim, action_dim):
    """What must be said to read a format back."""
    if WRITERS[name] not in TABLES:
        return ReadOptions()
    names = numbered("state", state_dim), numbered("action", action_dim)
    return ReadOptions(columns=Columns("time", *map(tuple, names), "rewards"))
