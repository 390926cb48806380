"""Say what was read from logs, or what a model holds.

examples:
  beamplan inspect my_bag                       # its topics, and a first mapping to edit
  beamplan inspect my_bag --config robot.yaml
  beamplan inspect log.csv --time time --state position,velocity --action torque
  beamplan inspect pendulum
"""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rich.console import Console

from beamplan_ros.cli.logs import add_log_arguments, load_logs
from beamplan_ros.cli.printing import print_facts, print_notes, print_table
from beamplan_ros.data.errors import MissingTopicError
from beamplan_ros.data.summary import summarize
from beamplan_ros.models.info import read_info, shipped_models
from beamplan_ros.names import listed

_NOTHING_READ = {"episodes": 0, "steps": 0, "state_dim": 0, "action_dim": 0, "mean_return": None}
_MOST_BAGS_LISTED = 3
_TOPIC_FACTS = ("name", "type", "messages", "rate", "longest_gap")


def add_arguments(parser: ArgumentParser) -> None:
    add_log_arguments(parser)


def run(arguments: Namespace, console: Console) -> dict[str, Any]:
    first, *others = arguments.data
    is_shipped = first in shipped_models() and not Path(first).exists()
    if not others and (is_shipped or _is_model_file(Path(first))):
        return _inspect_model(first, console)
    return _inspect_logs(arguments, console)


def _is_model_file(path: Path) -> bool:
    """By its content, since `train --out` takes any name: 8 bytes of length, and then JSON."""
    if not path.is_file():
        return path.suffix == ".safetensors"
    with path.open("rb") as file:
        return path.suffix == ".safetensors" or file.read(10)[6:] == b'\0\0{"'


def _inspect_model(model: str, console: Console) -> dict[str, Any]:
    info = read_info(model)
    # `episodes` and `logs` are fingerprints, which tell a person nothing.
    training = {k: v for k, v in info.training.items() if k not in ("episodes", "logs")}
    numbers = {k: v for k, v in training.items() if isinstance(v, int | float)}
    facts = {
        "model": f"{info.kind}, format {info.format_version}",
        "time step": _time_step(info.time_step),
        "reward": f"yes, discounted by {info.discount:g}" if info.has_reward else "none",
        "bins": info.bins,
        "context size": info.context_size,
        "stride": info.profile.stride,
        **({"caution": info.profile.caution} if info.has_reward else {}),
        **{f"training: {key.replace('_', ' ')}": value for key, value in numbers.items()},
    }
    print_facts(console, facts)
    parts = ["state"] * len(info.state_names)
    parts += ["relative action" if it else "action" for it in info.profile.relative]
    rows = zip(
        info.state_names + info.action_names,
        parts,
        info.state_min + info.action_min,
        info.state_max + info.action_max,
        strict=True,
    )
    print_table(console, ["signal", "part", "min", "max"], rows)
    return {
        "episodes": training.get("logged_episodes"),
        "steps": training.get("logged_steps"),
        "mean_return": training.get("mean_return"),
        "state_dim": len(info.state_names),
        "action_dim": len(info.action_names),
        **asdict(info),
        "training": training,
    }


def _inspect_logs(arguments: Namespace, console: Console) -> dict[str, Any]:
    from beamplan_ros.data.bags.draft import draft_parameters
    from beamplan_ros.data.bags.survey import survey_bag
    from beamplan_ros.data.sources import find_sources, reading

    bags = [source for source in find_sources(arguments.data)[0] if source.kind == "bag"]
    surveys = []
    for bag in bags[:_MOST_BAGS_LISTED]:
        with reading(bag):
            surveys.append(survey_bag(bag.files))
        console.print(str(bag), style="bold", soft_wrap=True)
        columns = ["topic", "type", "messages", "Hz", "gap (s)"]
        rows = (
            (it.name, it.type.rpartition("/")[2], it.messages, it.rate, it.longest_gap)
            for it in surveys[-1][0]
        )
        print_table(console, columns, rows)
    topics = [
        {key: getattr(it, key) for key in _TOPIC_FACTS} for found, _ in surveys for it in found
    ]
    try:
        logs = load_logs(arguments)
    except MissingTopicError:
        if arguments.config:
            raise
        found, notes = surveys[0]
        mapping, lacks = draft_parameters(found)
        print_notes(console, notes := notes + lacks)
        console.print("No mapping was given. Save this, edit it, and give it with --config:\n")
        console.print(mapping, soft_wrap=True)
        return {**_NOTHING_READ, "topics": topics, "notes": notes, "mapping": mapping}
    summary = summarize(logs)
    _print_summary(console, summary)
    return {**summary, "topics": topics}


def _print_summary(console: Console, summary: dict[str, Any]) -> None:
    lengths = " to ".join(f"{n:,}" for n in dict.fromkeys(summary["length_range"]))
    terminals = f"; {summary['terminals']:,} terminal" if summary["terminals"] else ""
    facts = {
        "episodes": f"{summary['episodes']:,}, of {lengths} steps{terminals}",
        "steps": summary["steps"],
        "time step": _time_step(summary["time_step"]),
        "return": "no reward, so the objective `reward` will not be available",
    }
    if summary["return_range"]:
        spread = "from {:.5g} to {:.5g}".format(*summary["return_range"])
        facts["return"] = f"mean {summary['mean_return']:.5g}, {spread}"
    print_facts(console, facts)
    rows = (signal.values() for signal in summary["signals"])
    print_table(console, ["signal", "part", "min", "mean", "max"], rows)
    constant = [f"Constant, so nothing can be learned from: {listed(summary['constant'])}."]
    print_notes(console, summary["notes"] + (constant if summary["constant"] else []))


def _time_step(seconds: float | None) -> str:
    return f"{seconds:.4g} s ({1 / seconds:.4g} Hz)" if seconds else "not stated"
