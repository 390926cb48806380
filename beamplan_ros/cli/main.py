"""The `beamplan` command.

Each subcommand is a module whose docstring is its help, with `add_arguments(parser)` and
`run(arguments, console)`. `run` draws on the console and returns what `--json` prints. Heavy
imports belong inside `run`, so that `--help` answers at once.
"""

import argparse
import json
import sys
from collections.abc import Sequence
from importlib import import_module

from rich.console import Console

from beamplan_ros.errors import InputError

COMMANDS = ("demo", "inspect", "train", "check", "evaluate", "bench", "view")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="beamplan",
        description="Turn a robot's logs into a controller that plans by beam search.",
        epilog="Start with `beamplan demo`. `beamplan COMMAND --help` shows an example.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = import_module(f"beamplan_ros.cli.{name}")
        summary, _, examples = str(module.__doc__).partition("\n\n")
        command = commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=examples,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print one JSON object")
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    # No markup or emoji codes: names from users' files must stay text.
    console = Console(stderr=arguments.json, markup=False, emoji=False, highlight=False)
    try:
        result = arguments.run(arguments, console)
    except (InputError, OSError) as error:
        print(f"beamplan {arguments.command}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    if arguments.json:
        print(json.dumps(result, allow_nan=False))
    return 0


if __name__ == "__main__":
    sys.exit(main())
