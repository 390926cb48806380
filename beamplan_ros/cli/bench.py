"""Time the search beside a plain one, or find the largest search for a control rate.

examples:
  beamplan bench                        # an untrained compact model of Hopper's shape
  beamplan bench --model gpt --device cuda
  beamplan bench pendulum --rate 20     # prints YAML to paste
  beamplan bench --verify               # every model and objective, as a table for a report
"""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from rich.console import Console

from beamplan_ros.cli.printing import print_facts, print_notes, print_table
from beamplan_ros.cli.search_options import add_search_arguments, search_settings
from beamplan_ros.errors import InputError
from beamplan_ros.models.info import DEFAULT_ARCHITECTURES
from beamplan_ros.search.settings import OBJECTIVES, SearchSettings

if TYPE_CHECKING:
    from beamplan_ros.models.model import Model

_MOST = {"rate": 1e4, "seconds": 3600, "states": 1000, "actions": 1000}
_TOLERANCE = 1e-3  # For fp32 on any device; the tests hold the CPU to 1e-4.


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", metavar="MODEL", help="a model file or a shipped name")
    work = parser.add_mutually_exclusive_group()
    work.add_argument("--rate", type=float, metavar="HZ", help="find the search that fits")
    work.add_argument("--verify", action="store_true", help="check and time every objective")
    parser.add_argument("--seconds", type=float, default=10, metavar="S", help="default: 10")
    parser.add_argument(
        "--threads",
        type=int,
        metavar="N",
        help="for gpt (default: all cores but one, as the node)",
    )
    untrained = parser.add_argument_group("an untrained model, in place of MODEL")
    untrained.add_argument("--model", choices=DEFAULT_ARCHITECTURES, help="default: compact")
    untrained.add_argument("--states", type=int, metavar="N", help="default: 11")
    untrained.add_argument("--actions", type=int, metavar="M", help="default: 3")
    add_search_arguments(parser, objective="reward")
    parser.set_defaults(objective=None)  # So that --verify knows whether one was chosen.


def run(arguments: Namespace, console: Console) -> dict[str, Any]:
    from beamplan_ros.search.device import use_threads

    for name, most in _MOST.items():
        value = getattr(arguments, name)
        if value is not None and not 0 < value <= most:
            raise InputError(f"--{name} must be above 0 and at most {most:g}, not {value}.")
    use_threads(arguments.threads)
    if arguments.verify:
        return _verify(arguments, console)
    model = _model(arguments, arguments.model or "compact")
    settings = search_settings(arguments, model.info, objective=arguments.objective or "reward")
    if model.info.kind == "compact":  # Its search takes one, and so must the yardstick.
        use_threads(arguments.threads or 1)
    measure = _fit_rate if arguments.rate else _measure
    return measure(model, settings, arguments, console)


def _model(arguments: Namespace, kind: str) -> "Model":
    from beamplan_ros.models.checkpoint import load_model
    from beamplan_ros.models.synthetic import random_model

    if arguments.file is None:
        return random_model(kind, arguments.states or 11, arguments.actions or 3)
    if arguments.model or arguments.states or arguments.actions:
        raise InputError("Give either MODEL or the options of an untrained model, not both.")
    return load_model(arguments.file)


def _measure(
    model: "Model", settings: SearchSettings, arguments: Namespace, console: Console
) -> dict[str, Any]:
    from beamplan_ros.search.benchmark import measure
    from beamplan_ros.search.search import fastest_search

    # No spinner: its thread would disturb the timing.
    console.print(f"Timing for about {arguments.seconds:g} s.\n")
    search = fastest_search(model, settings, arguments.device)
    result = measure(search, model, arguments.seconds)
    lines = {
        "model": "{model}, {state_dim} states, {action_dim} actions",
        "search": "{objective}, beam {beam_width}, horizon {horizon}, context {context_size}",
        "device": "{device}, {precision}" + ", threads: {threads}" * (search.device.type == "cpu"),
        "back end": "{backend}",
        "plan": "p50 {plan_ms_p50:,.1f} ms, p99 {plan_ms_p99:,.1f} ms, over {plans} plans",
        "yardstick": "the time of {plan_gflop:,.1f} GFLOP at {matmul_gflops:,.0f} GFLOP/s",
        "baseline": "{baseline_ms:,.0f} ms for the plain search, from a sample of its calls",
        "peak memory": "{peak_memory_mib:,.0f} MiB",
        "search error": "{search_error:.1e} in the best plan, against the plain search on the CPU",
        "error": "{log_prob_error:.1e} in log-probability, against the plain forward on the CPU",
    }
    print_facts(console, {name: line.format(**result) for name, line in lines.items()})
    print_notes(console, search.warnings)
    _exit_unless_exact(arguments, [result])
    return result


def _verify(arguments: Namespace, console: Console) -> dict[str, Any]:
    import torch

    from beamplan_ros.search.benchmark import Verified, verify
    from beamplan_ros.search.device import choose_device

    device, rows = choose_device(arguments.device), []
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"
    size = f"beam {arguments.beam_width}, horizon {arguments.horizon}, {arguments.precision}"
    console.print(f"{name}, torch {torch.__version__}, {size}\n")
    for cells in (Verified._fields, ["---"] * len(Verified._fields)):
        console.print(f"| {' | '.join(cells)} |", soft_wrap=True)
    is_chosen = arguments.file or arguments.model
    for kind in [arguments.model] if is_chosen else DEFAULT_ARCHITECTURES:
        model = _model(arguments, kind)
        objectives = [it for it in OBJECTIVES if it != "reward" or model.info.has_reward]
        for objective in [arguments.objective] if arguments.objective else objectives:
            cost = arguments.cost or f"abs({model.info.state_names[0]})"
            settings = search_settings(arguments, model.info, objective=objective, cost=cost)
            row = verify(model, settings, str(device), arguments.seconds / 5)
            line = "| {} | {} | {} | {:.1f} | {:.1f} | {:.1e} | {:.1e} |".format(*row)
            console.print(line, soft_wrap=True)
            rows.append(row._asdict())
    _exit_unless_exact(arguments, rows)
    return {"device": name, "torch": torch.__version__, "rows": rows}


def _exit_unless_exact(arguments: Namespace, results: list[dict[str, Any]]) -> None:
    is_exact = all(it["log_prob_error"] + it["search_error"] <= _TOLERANCE for it in results)
    if arguments.precision == "fp32" and not is_exact:
        raise SystemExit("The fast search disagrees with the plain one. Do not use this device.")


def _fit_rate(
    model: "Model", settings: SearchSettings, arguments: Namespace, console: Console
) -> dict[str, Any]:
    from beamplan_ros.search.benchmark import SHARE_OF_PERIOD, time_sizes

    rate = arguments.rate
    console.print(f"Looking for a p99 within {SHARE_OF_PERIOD:.0%} of {1e3 / rate:.3g} ms.\n")
    sizes = time_sizes(model, settings, arguments.device, rate, arguments.seconds / 5)
    rows = [(s.beam_width, s.horizon, p99, "yes" if fits else "no") for s, p99, fits in sizes]
    print_table(console, ["beam width", "horizon", "p99 ms", "fits"], rows)
    if not sizes[0].fits:
        raise InputError(
            f"Even the smallest search takes {sizes[0].plan_ms_p99:.1f} ms, too long for {rate:g} "
            "Hz. Lower the rate, or train a narrower compact model."
        )
    best = [size for size in sizes if size.fits][-1]
    chosen = {name: vars(best.settings)[name] for name in ("objective", "beam_width", "horizon")}
    chosen["control_rate"] = rate
    console.print("/**:\n  ros__parameters:")
    for name, value in chosen.items():
        console.print(f"    {name}: {value}")
    return {**chosen, "plan_ms_p99": best.plan_ms_p99}
