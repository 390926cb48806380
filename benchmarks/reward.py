"""Whether the `reward` search earns more than not searching, over several training seeds.

    python benchmarks/reward.py hopper_mixed.hdf5 Hopper-v5 125 hopper

It trains a model for each seed into the folder, unless one is there, and keeps the returns beside
it. Options that it does not know go to `beamplan train`. It fails if the search is worse than
either objective at beam 1 and horizon 1, by more than the standard error of the difference.
"""

import argparse
import json
import math
import subprocess
import sys
from pathlib import Path
from statistics import fmean

from beamplan_ros import SearchSettings
from beamplan_ros.evaluation.closed_loop import Trial, standard_error

SEARCHES = {
    "the search": SearchSettings(objective="reward"),
    "reward, beam 1": SearchSettings(1, 1, "reward"),
    "likelihood, beam 1": SearchSettings(1, 1, "likelihood"),
}


def returns_of(seed, given, options):
    """Return each search's, by its name."""
    model = given.folder / f"{seed}.safetensors"
    if not model.exists():
        train = ["train", given.logs, "--rate", given.rate, "--seed", str(seed), "--out", model]
        subprocess.run(
            [sys.executable, "-m", "beamplan_ros.cli.main", *train, *options], check=True
        )
    episodes = range(given.first, given.first + given.episodes)
    kept = model.with_suffix(f".{episodes.start}-{episodes.stop - 1}.json")
    if not kept.exists():
        trials = {name: Trial(str(model), given.env, it, "cpu") for name, it in SEARCHES.items()}
        found = {name: [it.total_reward for it in t.run(episodes, 1)] for name, t in trials.items()}
        kept.write_text(json.dumps(found))
    return json.loads(kept.read_text())


def show(label, returns):
    cells = (f"{name}: {fmean(it):.0f} ± {standard_error(it):.0f}" for name, it in returns.items())
    print(label, *cells, sep=" | ", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0], allow_abbrev=False)
    for name in ("logs", "env", "rate"):
        parser.add_argument(name)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="of the training")
    parser.add_argument("--episodes", type=int, default=20, help="for each")
    parser.add_argument("--first", type=int, default=0, help="the first episode's seed")
    given, options = parser.parse_known_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    pooled = {name: [] for name in SEARCHES}
    for seed in given.seeds:
        show(f"seed {seed}", returns := returns_of(seed, given, options))
        for name, found in returns.items():
            pooled[name] += found
    show("all", pooled)
    search, *others = pooled.values()
    for other in others:
        if fmean(search) < fmean(other) - math.hypot(*map(standard_error, (search, other))):
            sys.exit("The search is worse than not searching.")


if __name__ == "__main__":
    main()
