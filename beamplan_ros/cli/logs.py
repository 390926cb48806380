"""The arguments that name logs, shared by every command that reads them."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from beamplan_ros.data.episodes import Logs


def add_log_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", nargs="+", metavar="DATA")
    parser.add_argument("--rate", type=float, metavar="HZ")


def load_logs(arguments: Namespace) -> "Logs":
    from beamplan_ros.data.readers import read_logs

    return read_logs(arguments.data, time_step=arguments.rate and 1 / arguments.rate)
