"""The arguments that name logs, shared by every command that reads them."""

import re
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from typing import Any

from beamplan_ros.config.mapping import Mapping
from beamplan_ros.config.parameter_file import read_parameters
from beamplan_ros.config.parameters.nodes import PlannerParameters
from beamplan_ros.config.parameters.spelling import check_names
from beamplan_ros.data.episodes import Logs
from beamplan_ros.data.options import Columns, ReadOptions
from beamplan_ros.errors import InputError
from beamplan_ros.models.info import ModelInfo


def add_log_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "data", nargs="+", metavar="DATA", help="bags, CSV files, data sets, or folders of them"
    )
    parser.add_argument("--config", metavar="FILE", help="the node's parameter file")
    parser.add_argument(
        "--rate",
        type=float,
        metavar="HZ",
        help="steps a second (default: the file's control_rate, or else the logs' own)",
    )
    columns = parser.add_argument_group("a CSV file's columns, or a data set's arrays")
    columns.add_argument("--time", metavar="T", help="the time (default: a column named time)")
    columns.add_argument(
        "--time-unit", choices=("s", "ms", "us", "ns"), help="the time's unit (default: seconds)"
    )
    columns.add_argument("--state", metavar="A,B", help="the state: columns, or expressions")
    columns.add_argument("--action", metavar="U,V", help="the action")
    columns.add_argument("--reward", metavar="R", help="the reward: a column, or an expression")
    columns.add_argument(
        "--episode", metavar="E", help="what names each row's episode (default: episode)"
    )


def load_logs(arguments: Namespace, model: ModelInfo | None = None) -> Logs:
    """`model` is the one that the logs are for. Its rate is their default."""
    from beamplan_ros.data.readers import read_logs

    options = ReadOptions.from_parameters(read_config(arguments))
    columns = Columns(
        arguments.time,
        split_names(arguments.state),
        split_names(arguments.action),
        arguments.reward,
        arguments.episode,
        arguments.time_unit,
    )
    if model:
        options = replace(options, model_signals=(model.state_names, model.action_names))
    default_rate = 1 / model.time_step if model and model.time_step else None
    rate = (options.rate or default_rate) if arguments.rate is None else arguments.rate
    return read_logs(arguments.data, replace(options, columns=columns, rate=rate))


def read_config(arguments: Namespace) -> dict[str, Any]:
    """Return the parameters in --config, those about time converted as the node converts them."""
    values = read_parameters(arguments.config) if arguments.config else {}
    timing = {key: it for key, it in values.items() if key in ("control_rate", "state_timeout")}
    try:
        check_names(values)
        Mapping.from_parameters(values)
        node = PlannerParameters.from_values(timing)
    except InputError as error:
        raise InputError(f"{arguments.config}: {error}") from None
    return {**values, **{key: getattr(node, key) for key in timing}}


def split_names(text: str | None) -> tuple[str, ...]:
    """Split at the commas outside parentheses and brackets."""
    parts = [""]
    for piece in re.split("(,)", text or ""):
        if piece == "," and sum(map(parts[-1].count, "([")) <= sum(map(parts[-1].count, ")]")):
            parts.append("")
        else:
            parts[-1] += piece
    return tuple(part.strip() for part in parts if part.strip())
