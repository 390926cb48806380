"""The shipped Hopper's return against its plan time, over beam widths and horizons.

python benchmarks/return_against_time.py docs/return-against-time.png
"""

import argparse
import os

import numpy as np
import torch
from matplotlib.figure import Figure

from beamplan_ros import SearchSettings
from beamplan_ros.cli.visualization.style import BEAM, LIMIT, MUTED, PLAN, REAL, house_style
from beamplan_ros.learning.evaluation.closed_loop import Trial, standard_error
from beamplan_ros.models.checkpoint import load_model
from beamplan_ros.search.benchmark import time_plans
from beamplan_ros.search.search import Search

COLOURS = {8: BEAM, 32: PLAN, 256: REAL}  # By beam width.
HORIZONS = (1, 3, 5, 10)
TICK_MS = 8


def measure(model, beam_width, horizon, episodes):
    """Return the plan time in ms, the mean return and its standard error."""
    settings = SearchSettings(beam_width, horizon, "reward")
    trial = Trial("hopper", "Hopper-v5", settings, "cpu")
    returns = [it.total_reward for it in trial.run(range(episodes), len(os.sched_getaffinity(0)))]
    # Timed afterwards, while no episode runs beside it.
    plan_ms = time_plans(Search(model, settings, "cpu"), 1, yardstick=False).plan_ms
    point = np.median(plan_ms), np.mean(returns), standard_error(returns) or 0.0
    print("beam {}, horizon {}: {:.1f} ms, {:.0f} ± {:.0f}".format(beam_width, horizon, *point))
    return point


@house_style()
def draw(curves, logged_return, path):
    """curves: what `measure` gave for each horizon, by beam width."""
    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    for beam_width, points in curves.items():
        colour, label = COLOURS[beam_width], f"beam {beam_width}"
        axes.errorbar(*np.transpose(points), color=colour, marker="o", elinewidth=0.7, label=label)
        for horizon, (plan_ms, mean, _) in zip(HORIZONS, points, strict=True):
            axes.annotate(horizon, (plan_ms, mean), (5, -11), "data", "offset points", color=colour)
    axes.axhline(logged_return, color=MUTED, linestyle=":", label="the logs' mean")
    axes.axvline(TICK_MS, color=LIMIT, linestyle="--", label="one tick")
    axes.set(xscale="log", xlabel="plan time on one core (ms)", ylabel="return", ylim=(0, None))
    axes.set_xticks([1, 2, 5, 10, 20, 50], labels=[1, 2, 5, 10, 20, 50])
    axes.set_title("Hopper: mean return and its standard error. Each point shows its horizon.")
    axes.legend(loc="center right")
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out")
    parser.add_argument("--episodes", type=int, default=20)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    model = load_model("hopper")
    curves = {
        beam_width: [measure(model, beam_width, it, arguments.episodes) for it in HORIZONS]
        for beam_width in COLOURS
    }
    draw(curves, model.info.training["mean_return"], arguments.out)


if __name__ == "__main__":
    main()
