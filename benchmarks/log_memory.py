"""Time and memory of reading logs of Hopper's shape in each format, at two sizes.

python benchmarks/log_memory.py [--steps 100000 1000000] [--formats d4rl csv mcap]

The time is CPU time, and the memory is the peak over that of a process that has read a short log.
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from log_writers import WRITERS, options

from beamplan_ros.data.episodes import Episode
from beamplan_ros.data.readers import read_logs

STATE_DIM, ACTION_DIM, LENGTH = 11, 3, 1000


def write(name, folder, steps):
    random = np.random.default_rng(0)
    shapes = (LENGTH, STATE_DIM), (LENGTH, ACTION_DIM), LENGTH
    episodes = [
        Episode(*(random.standard_normal(shape, np.float32) for shape in shapes), terminal=False)
        for _ in range(steps // LENGTH)
    ]
    folder.mkdir()
    WRITERS[name](folder, episodes)


def peak_mib():
    """getrusage would count the parent's peak too."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def measure(name, short, long):
    given = options(name, STATE_DIM, ACTION_DIM)
    read_logs([short], given)
    start, base = time.process_time(), peak_mib()
    steps = read_logs([long], given).steps
    return f"{steps:,} steps in {time.process_time() - start:.2f} s and {peak_mib() - base:.0f} MiB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=list(WRITERS))
    arguments = parser.parse_args()
    for name in arguments.formats:
        for steps in arguments.steps:
            # A process for each measurement, so that no peak is another's.
            with (
                TemporaryDirectory() as folder,
                ProcessPoolExecutor(1, get_context("spawn")) as pool,
            ):
                short, long = Path(folder, "short"), Path(folder, "long")
                write(name, short, LENGTH)
                write(name, long, steps)
                print(f"{name}: {pool.submit(measure, name, short, long).result()}", flush=True)


if __name__ == "__main__":
    main()
