"""Run a model in closed loop in Gymnasium, beside the same model with no search.

examples:
  beamplan evaluate pendulum-random --env Pendulum-v1 --objective reward --episodes 4
  beamplan evaluate pendulum-random --env Pendulum-v1 --objective goal --goal 1,0,nan
  beamplan evaluate hopper --env Hopper-v5 --objective reward --episodes 8 --record runs
"""

import os
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from typing import Any

from rich.console import Console
from rich.progress import track

from beamplan_ros.cli.printing import print_table
from beamplan_ros.cli.search_options import add_search_arguments, search_settings
from beamplan_ros.errors import InputError
from beamplan_ros.models.info import read_info

_MOST_EPISODES = 100_000


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model file or a shipped name")
    parser.add_argument("--env", required=True, metavar="ID", help="a Gymnasium task")
    parser.add_argument("--episodes", type=int, default=10, metavar="N", help="default: 10")
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="the first episode's")
    parser.add_argument("--jobs", type=int, metavar="J", help="episodes at once (default: cores)")
    parser.add_argument("--goal", type=numbers, metavar="X,Y", help="nan leaves a value free")
    parser.add_argument("--record", metavar="DIR", help="write the search's runs, to train on")
    add_search_arguments(parser, objective="likelihood")


def numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def run(arguments: Namespace, console: Console) -> dict[str, Any]:
    from beamplan_ros.evaluation.closed_loop import Trial, make_environment, summarize
    from beamplan_ros.search.device import choose_device

    if not 0 < arguments.episodes <= _MOST_EPISODES:
        raise InputError(f"--episodes must be from 1 to {_MOST_EPISODES:,}.")
    if arguments.seed < 0 or (arguments.jobs is not None and arguments.jobs < 1):
        raise InputError("--seed must be 0 or more, and --jobs 1 or more.")
    if (arguments.goal is None) == (arguments.objective == "goal"):
        raise InputError("--goal and --objective goal need each other.")
    info = read_info(arguments.model)
    settings = search_settings(arguments, info)
    make_environment(arguments.env, info).close()
    on_cpu = choose_device(arguments.device).type == "cpu"
    jobs = arguments.jobs or (len(os.sched_getaffinity(0)) if on_cpu else 1)

    seeds = range(arguments.seed, arguments.seed + arguments.episodes)
    search = Trial(arguments.model, arguments.env, settings, arguments.device, arguments.goal)
    trials = {"search": replace(search, record=arguments.record), "no search": search.baseline()}
    summaries = {}
    for name, trial in trials.items():
        outcomes = trial.run(seeds, min(jobs, len(seeds)))
        shown = track(outcomes, name, total=len(seeds), console=console, transient=True)
        summaries[name] = summarize(arguments.env, list(shown))

    keys = ["mean_return", "standard_error", "normalised", "mean_steps", "plan_ms_p50"]
    keys = [key for key in keys if summaries["search"][key] is not None]
    rows = [[name, *(summary[key] for key in keys)] for name, summary in summaries.items()]
    print_table(console, ["", *(key.replace("_", " ") for key in keys)], rows)
    if arguments.goal:
        errors = ", ".join(f"{error:.2g}" for error in summaries["search"]["goal_errors"])
        console.print(f"Furthest from the goal in each episode's last fifth: {errors}")
    return {**summaries["search"], "baseline": summaries["no search"]}
