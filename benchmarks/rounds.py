"""Return against rounds of running, recording and training on, through the `beamplan` command.

python benchmarks/rounds.py run halfcheetah_mixed.hdf5 HalfCheetah-v5 20 cheetah
python benchmarks/rounds.py run hopper_mixed.hdf5 Hopper-v5 125 hopper
python benchmarks/rounds.py plot docs/rounds.png cheetah hopper
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from matplotlib.figure import Figure

from beamplan_ros.plot_style import BEAM, MUTED, PLAN, REAL, house_style, panels

ROUNDS, RECORDED, JUDGED = 3, 8, 20
RECORDING_SEED = 1000  # The judged episodes are 0 to 19.


def beamplan(*arguments):
    command = [sys.executable, "-m", "beamplan_ros.cli.main", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def run(logs, env, rate, folder, jobs):
    folder.mkdir()
    runs, models = folder / "runs", [folder / f"{it}.safetensors" for it in range(ROUNDS + 1)]
    result = {"env": env, "logs": beamplan("inspect", logs)["mean_return"], "rounds": []}

    def evaluate(model, episodes, *more):
        given = ["--env", env, "--objective", "reward", "--episodes", episodes, "--jobs", jobs]
        return beamplan("evaluate", model, *given, *more)

    beamplan("train", logs, "--rate", rate, "--minutes", 5, "--out", models[0])
    for index, model in enumerate(models):
        full, small = (
            evaluate(model, JUDGED),
            evaluate(model, JUDGED, "--beam-width=32", "--horizon=5"),
        )
        found = {"full search": full, "beam 32, horizon 5": small, "no search": full["baseline"]}
        row = {name: [it["mean_return"], it["standard_error"]] for name, it in found.items()}
        print(index, *(f"{name}: {mean:.0f} ± {error:.0f}" for name, (mean, error) in row.items()))
        result["rounds"].append(row)
        if index < ROUNDS:
            evaluate(model, RECORDED, "--seed", RECORDING_SEED + RECORDED * index, "--record", runs)
            beamplan(
                "train", logs, runs, "--from", model, "--minutes", 2, "--out", models[index + 1]
            )
    (folder / "result.json").write_text(json.dumps(result))


@house_style()
def plot(out, folders):
    results = [json.loads((folder / "result.json").read_text()) for folder in folders]
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    for axes, result in zip(
        panels(figure, [it["env"] for it in results], len(results)), results, strict=True
    ):
        for name, colour in zip(result["rounds"][0], (PLAN, BEAM, REAL), strict=True):
            means, errors = zip(*(it[name] for it in result["rounds"]), strict=True)
            axes.errorbar(range(len(means)), means, errors, color=colour, marker="o", label=name)
        axes.axhline(result["logs"], color=MUTED, linestyle=":", label="the logs' mean")
        axes.set(xlabel=f"rounds of {RECORDED} episodes", ylabel="return", xticks=range(ROUNDS + 1))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4)
    figure.savefig(out, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    commands = parser.add_subparsers(required=True)
    running, plotting = commands.add_parser("run"), commands.add_parser("plot")
    for name, kind in (("logs", Path), ("env", str), ("rate", float), ("folder", Path)):
        running.add_argument(name, type=kind)
    running.add_argument("--jobs", type=int, default=1)
    plotting.add_argument("out")
    plotting.add_argument("folders", nargs="+", type=Path)
    running.set_defaults(command=run)
    plotting.set_defaults(command=plot)
    arguments = vars(parser.parse_args())
    arguments.pop("command")(**arguments)


if __name__ == "__main__":
    main()
