"""Learn a model from logs.

examples:
  beamplan train my_bag --config robot.yaml --out robot.safetensors
  beamplan train pendulum.hdf5 --rate 20 --minutes 2 --out pendulum.safetensors
  beamplan train my_bag runs --config robot.yaml --from robot.safetensors --out better.safetensors
"""

import shlex
import signal
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import fields
from itertools import chain, compress, count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

from beamplan_ros.cli.logs import add_log_arguments, load_logs, split_names
from beamplan_ros.cli.printing import print_facts, print_notes
from beamplan_ros.errors import InputError
from beamplan_ros.models.info import DEFAULT_ARCHITECTURES, ModelInfo, read_info
from beamplan_ros.names import listed
from beamplan_ros.tokens import SPACINGS
from beamplan_ros.training.settings import (
    FEWEST_UPDATES,
    MOST_UPDATES,
    TrainingSettings,
    resume_path,
)

if TYPE_CHECKING:
    from beamplan_ros.training.loop import Training

_SHAPE = {field.name for field in fields(TrainingSettings)} - {"minutes", "steps", "seed"}


def add_arguments(parser: ArgumentParser) -> None:
    add_log_arguments(parser)
    parser.add_argument("--out", required=True, type=Path, metavar="F", help="the model file")
    parser.add_argument("--overwrite", action="store_true", help="replace the model that is there")
    parser.add_argument("--minutes", type=float, metavar="X", help="train for this long")
    parser.add_argument(
        "--steps",
        type=int,
        metavar="N",
        help="or for this many updates, which a seed repeats exactly "
        f"(default: {FEWEST_UPDATES} to {MOST_UPDATES}, by the logs' length)",
    )
    parser.add_argument("--seed", type=int, metavar="S")
    parser.add_argument("--device", default="auto", metavar="D", help="auto, cpu, cuda or cuda:N")
    parser.add_argument("--threads", type=int, metavar="N", help="default: all cores but one")
    parser.add_argument("--resume", action="store_true", help="go on with an interrupted run")
    parser.add_argument("--from", dest="start", metavar="MODEL", help="train on from this model")
    shape = parser.add_argument_group("a new model's shape")
    shape.add_argument(
        "--model", dest="kind", choices=DEFAULT_ARCHITECTURES, help="default: compact"
    )
    shape.add_argument("--width", type=int, metavar="N", help="default: 128")
    shape.add_argument("--layers", type=int, metavar="L", help="of gpt (default: 4)")
    shape.add_argument("--bins", type=int, metavar="V", help="default: 100")
    shape.add_argument("--spacing", choices=SPACINGS, help="default: blended")
    shape.add_argument("--context-size", type=int, metavar="C", help="default: 5 transitions")
    shape.add_argument("--discount", type=float, metavar="G", help="default: 0.995")
    for kind, how in (("relative", "as their change, like positions"), ("absolute", "as they are")):
        shape.add_argument(
            f"--{kind}",
            type=split_names,
            metavar="U,V",
            help=f"bin these commands {how} (default: decided from the logs)",
        )


def run(arguments: Namespace, console: Console) -> dict[str, Any]:
    from beamplan_ros.evaluation.comparison import compare
    from beamplan_ros.models.checkpoint import load_model
    from beamplan_ros.search.device import use_threads
    from beamplan_ros.training.distributed import joined_processes
    from beamplan_ros.training.loop import Training
    from beamplan_ros.training.progress import plot_losses

    out, settings = arguments.out, _settings(arguments)
    _refuse_unless_free(out, arguments.resume, arguments.overwrite)
    use_threads(arguments.threads)
    start = load_model(arguments.start) if arguments.start else None
    logs = load_logs(arguments, start.info if start else None)
    with joined_processes(arguments.device) as processes:
        console.quiet = processes.rank > 0
        print_notes(console, logs.notes)
        with console.status(f"Studying {logs.steps:,} steps in {len(logs.episodes):,} episodes"):
            if arguments.resume:
                training = Training.resume(logs, out, processes)
            else:
                training = Training(logs, out, settings, processes, deepcopy(start))
        if not training.model.profile.binned_states:
            print_notes(console, _findings(training.model.info, training.ambiguous_commands))

        def is_taken() -> bool:
            return out.exists() and not arguments.overwrite

        if not _train_with_bar(training, console, is_taken):
            if is_taken():
                raise InputError(
                    f"Something else wrote '{out}' during the training, which was put aside. Move "
                    "that file, and run the same command with --resume."
                )
            console.print("Interrupted. To go on, run the same command with --resume.")
            raise KeyboardInterrupt
    if processes.rank > 0:
        raise SystemExit  # The first process reports for all.

    progress, plot = training.progress, _plot_path(out, arguments.overwrite)
    plot_losses(progress, training.model, plot)
    result = {
        "model": str(out),
        "plot": str(plot),
        "updates": progress.steps,
        "best_update": progress.best_step,
        "held_out_loss": progress.best_loss,
        "seconds": progress.seconds,
    }
    print_facts(console, {name.replace("_", " "): value for name, value in result.items()})
    error_ratio, comparison = compare(start, load_model(out), logs) if start else (None, "")
    if comparison:
        console.print(comparison, soft_wrap=True)
    return {**result, "commands": training.model.info.command_kinds, "error_ratio": error_ratio}


def _findings(info: ModelInfo, ambiguous: list[str]) -> list[str]:
    """Say what training found out about the commands and the state."""
    profile, names = info.profile, info.state_names + info.action_names
    relative = list(compress(info.action_names, profile.relative))
    absolute = [it for it in info.action_names if it not in relative]
    dependents, sources = ([names[i] for i in it] for it in (profile.dependents, profile.sources))
    wrapping = list(compress(names, profile.periods or ()))
    notes = (
        (
            ambiguous,
            f"The logs do not show whether these commands are positions: {listed(ambiguous)}. They "
            "are taken as absolute, since a velocity or a force that is taken for a position would "
            "go on at rest. If they are positions, add --relative "
            f"{shlex.quote(','.join(ambiguous))}.",
        ),
        (
            relative,
            f"Relative commands: {listed(relative)} (positions, planned as changes; --absolute "
            "overrides this).",
        ),
        (
            absolute,
            f"Absolute commands: {listed(absolute)} (planned as they are; --relative overrides "
            "this).",
        ),
        (wrapping, f"Angles that wrap: {listed(wrapping)}."),
        (dependents, f"Learned as functions of {listed(sources)}: {listed(dependents)}."),
    )
    return [text for found, text in notes if found]


def _settings(arguments: Namespace) -> TrainingSettings:
    given = {field.name: getattr(arguments, field.name) for field in fields(TrainingSettings)}
    given = {name: value for name, value in given.items() if value is not None}
    if arguments.start and given.keys() & _SHAPE:
        raise InputError("With --from, the model keeps its shape. Leave out the shape's options.")
    return TrainingSettings(**given)


def _refuse_unless_free(out: Path, resuming: bool, overwrite: bool) -> None:
    """Fail now rather than after the training, and never at the cost of someone's file."""
    if not out.parent.is_dir():
        raise InputError(f"There is no folder '{out.parent}' to write the model into.")
    tempfile.TemporaryFile(dir=out.parent).close()
    if out.exists():
        try:
            read_info(out)
        except InputError as error:
            raise InputError(f"'{out}' exists and is no model. Choose another --out.") from error
        if not overwrite:
            raise InputError(
                f"There is already a model at '{out}'. Choose another --out, or add --overwrite "
                "to replace it."
            )
    if resume_path(out).exists() and not resuming:
        raise InputError(
            f"An interrupted run left '{resume_path(out)}'. Add --resume to go on with it, or "
            "delete it to start again."
        )


def _plot_path(out: Path, overwrite: bool) -> Path:
    """The user did not choose this name, so a file that has it is no reason to refuse."""
    numbers = chain([""], (f"-{number}" for number in count(2)))
    paths = (out.with_name(f"{out.stem}.losses{number}.png") for number in numbers)
    return next(it for it in paths if not it.exists() or (overwrite and _is_png(it)))


def _is_png(path: Path) -> bool:
    return path.is_file() and path.read_bytes().startswith(b"\x89PNG")


def _train_with_bar(training: "Training", console: Console, must_stop: Callable[[], bool]) -> bool:
    """Return whether the run is complete. A signal or `must_stop` ends it between two updates."""
    interruptions: list[int] = []
    columns = "Training", BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    bar = Progress(*columns, "{task.description}", console=console, refresh_per_second=2)
    with ExitStack() as on_exit, bar:
        for number in (signal.SIGINT, signal.SIGTERM):
            before = signal.signal(number, lambda number, _: interruptions.append(number))
            on_exit.callback(signal.signal, number, before)
        task = bar.add_task("", total=1.0)

        def keep_going(spent: float) -> bool:
            best = training.progress.best_loss
            loss = "" if best is None else f"held-out loss {best:.3f}"
            bar.update(task, completed=spent, description=loss)
            return not (interruptions or must_stop())

        return training.run(keep_going)
