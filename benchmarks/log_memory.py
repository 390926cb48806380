"""Peak memory of loading and tokenizing long logs of Hopper's shape, in each format.

python benchmarks/log_memory.py [--steps 3000000] [--formats hdf5 csv bag]
"""

import argparse
import resource
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from beamplan_ros.data.options import Columns, ReadOptions
from beamplan_ros.data.readers import read_logs
from beamplan_ros.tokens.tokenizer import Tokenizer

STATE = tuple(f"s{index}" for index in range(11))
ACTION = ("a0", "a1", "a2")
PERIOD_NS = 8_000_000
BLOCK = 100_000


def blocks(steps):
    """Yield step numbers [block] and their states and actions [block, 14]."""
    random = np.random.default_rng(0)
    for start in range(0, steps, BLOCK):
        numbers = np.arange(start, min(start + BLOCK, steps))
        yield numbers, random.normal(size=(len(numbers), len(STATE + ACTION)))


def write_hdf5(folder, steps):
    with h5py.File(folder / "log.hdf5", "w") as file:
        states = file.create_dataset("observations", (steps, len(STATE)), "f4")
        actions = file.create_dataset("actions", (steps, len(ACTION)), "f4")
        file["rewards"], file["timeouts"] = np.ones(steps, "f4"), np.arange(steps) % 1000 == 999
        for numbers, values in blocks(steps):
            rows = slice(numbers[0], numbers[-1] + 1)
            states[rows], actions[rows] = np.hsplit(values, [len(STATE)])


def write_csv(folder, steps):
    with (folder / "log.csv").open("w") as file:
        print("time", *STATE, *ACTION, sep=",", file=file)
        for numbers, values in blocks(steps):
            np.savetxt(file, np.c_[numbers * PERIOD_NS / 1e9, values], "%.6f", ",")


def write_bag(folder, steps):
    store, kind = get_typestore(Stores.LATEST), "std_msgs/msg/Float64MultiArray"
    layout = store.types["std_msgs/msg/MultiArrayLayout"]([], 0)
    with Writer(folder / "bag", version=8, storage_plugin=StoragePlugin.MCAP) as writer:
        topics = [writer.add_connection(it, kind, typestore=store) for it in ("/state", "/command")]
        for numbers, values in blocks(steps):
            for topic, part in zip(topics, np.hsplit(values, [len(STATE)]), strict=True):
                for number, row in zip(numbers.tolist(), part, strict=True):
                    raw = store.serialize_cdr(store.types[kind](layout, row), kind)
                    writer.write(topic, number * PERIOD_NS, raw)


WRITERS = {"hdf5": write_hdf5, "csv": write_csv, "bag": write_bag}


def measure(name, folder):
    columns = Columns("time", STATE, ACTION) if name == "csv" else Columns()
    logs = read_logs([folder], ReadOptions(columns=columns))
    values = np.concatenate([np.hstack([it.states, it.actions]) for it in logs.episodes])
    tokens = Tokenizer.fit(values.T, 100, "quantile").encode(values)
    peak_gib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{name}: {len(tokens):,} steps, peak {peak_gib:.2f} GiB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3_000_000)
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=list(WRITERS))
    parser.add_argument("--only", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    for name in arguments.formats:
        if arguments.only:
            job, folder = arguments.only
            WRITERS[name](Path(folder), arguments.steps) if job == "write" else measure(
                name, folder
            )
            continue
        with TemporaryDirectory() as folder:
            # A process for each job, so that no peak is another's.
            for job in ("write", "measure"):
                flags = ["--steps", str(arguments.steps), "--formats", name, "--only", job, folder]
                subprocess.run([sys.executable, __file__, *flags], check=True)


if __name__ == "__main__":
    main()
