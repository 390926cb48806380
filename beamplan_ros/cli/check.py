"""Judge a model on logs that it never trained on, and write an HTML report.

examples:
  beamplan check robot.safetensors my_bag --config robot.yaml
  beamplan check arm.safetensors new.csv --state angle,speed --action torque --out arm.html
"""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

from beamplan_ros.cli.logs import add_log_arguments, load_logs, read_config
from beamplan_ros.cli.printing import print_notes, print_table
from beamplan_ros.config.parameters.nodes import PlannerParameters, variables_in
from beamplan_ros.errors import InputError
from beamplan_ros.evaluation.verdict import Errors


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model file, or a shipped model's name")
    add_log_arguments(parser)
    parser.add_argument("--out", metavar="FILE", help="the report (default: MODEL-check.html)")


def run(arguments: Namespace, console: Console) -> dict[str, Any]:
    from beamplan_ros.evaluation.check import check_model
    from beamplan_ros.evaluation.check_report import render_report
    from beamplan_ros.models.checkpoint import load_model

    out = Path(arguments.out or f"{Path(arguments.model).stem}-check.html").expanduser()
    if out.suffix.lower() not in (".html", ".htm") or not out.parent.is_dir():
        raise InputError(f"--out must be an .html file in a folder that exists, not '{out}'.")
    if out.exists() and not _is_report(out):
        raise InputError(f"'{out}' exists and is no report of a check. Choose another --out.")
    model = load_model(arguments.model)
    info = model.info
    # The search is the one that the node would run with this file.
    given = {"context_size": info.context_size, **read_config(arguments)}
    parameters = PlannerParameters.from_values(given)
    settings = parameters.search_settings(variables_in(given))
    # Logs hold no obstacles and no path.
    settings = replace(settings, cost=None, constraints=(), objective="likelihood")
    logs = load_logs(arguments, info)
    print_notes(console, logs.notes)
    progress = partial(track, console=console, transient=True, disable=not console.is_terminal)
    objective = given.get("objective", "auto")
    if objective == "auto":  # A base then only ever follows goals and paths.
        objective = "goal" if parameters.path_x and parameters.path_y else None
    check = check_model(model, logs, settings, parameters.device, progress, objective)
    verdict, measured = check.verdict, check.measurements
    one_step = []
    if check.one_step is not None:
        one_step = _rows(logs.state_names, trained=check.one_step[0], corrected=check.one_step[1])
    facts = {
        "verdict": verdict.grade,
        "summary": verdict.summary,
        "advice": verdict.advice,
        "ratio": verdict.ratio,
        **(_tables(measured.errors) if measured else {"states": [], "actions": []}),
        "one_step": one_step,
        "model": Path(arguments.model).name,
        "data": arguments.data,
        "steps": logs.steps,
        "held_out_steps": check.held_out_steps,
        "held_out_episodes": check.held_out_episodes,
        "time_step": logs.time_step,
        **asdict(settings),
        "objective": check.objective,
        "objectives": {
            name: {"verdict": it.grade, "summary": it.summary}
            for name, it in check.verdicts.items()
        },
        "ticks": check.ticks,
        "notes": logs.notes,
        "report": str(out),
    }
    out.write_text(render_report(facts, measured), encoding="utf-8")

    if measured:
        columns = ["signal", f"error {check.ticks} ticks ahead", "if nothing changed", "ratio"]
        print_table(console, columns, (list(row.values())[:4] for row in facts["states"]))
    if one_step:
        columns = ["signal", "error 1 tick ahead", "with the online correction"]
        print_table(console, columns, (row.values() for row in one_step))
    if measured and check.objective == "likelihood":
        columns = ["command", "error", "of a constant guess", "of plain cloning"]
        rows = ([it for it in row.values() if it is not None] for row in facts["actions"])
        print_table(console, columns[: 3 + (measured.errors.imitation.cloned is not None)], rows)
    grades = ((name, it.grade) for name, it in check.verdicts.items())
    print_table(console, ["objective", "verdict"], grades)
    console.print(f"Verdict: {verdict.grade}, for the objective {check.objective}", style="bold")
    console.print(verdict.summary, soft_wrap=True)
    print_notes(console, verdict.advice)
    console.print(f"The report is {out}", soft_wrap=True)
    return facts


def _is_report(path: Path) -> bool:
    page = path.read_bytes()
    return b"<title>Check of " in page and b'<section class="verdict ' in page


def _tables(errors: Errors) -> dict[str, list[dict[str, Any]]]:
    imitation = errors.imitation
    states = _rows(
        errors.state_names,
        error=errors.model[-1],
        baseline=errors.baseline[-1],
        ratio=errors.ratios,
        bins=errors.bins,
        outside=errors.outside,
    )
    actions = _rows(
        errors.action_names,
        difference=imitation.planned,
        baseline=imitation.constant,
        cloning=imitation.cloned,
    )
    return {"states": states, "actions": actions}


def _rows(names: list[str], **columns: np.ndarray | None) -> list[dict[str, Any]]:
    """Return a row for each name. A missing column and a NaN become None, as JSON needs."""

    def cell(column: np.ndarray | None, index: int) -> float | None:
        return None if column is None or np.isnan(column[index]) else float(column[index])

    return [
        {"name": name} | {key: cell(column, index) for key, column in columns.items()}
        for index, name in enumerate(names)
    ]
