"""Watch a running planner: its signals, its beams, its plan and its plan time.

examples:
  beamplan view
  beamplan view --node /robot1/beamplan --signals speed,turn
  beamplan view --gif planner.gif    # with no screen: the next 80 pictures
"""

from argparse import ArgumentParser, Namespace
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from rich.console import Console

from beamplan_ros.cli.logs import split_names
from beamplan_ros.errors import InputError

_WAIT_S = 0.05


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--node", default="/beamplan", metavar="NAME", help="the planner (default: /beamplan)")
    add(
        "--signals", metavar="A,B", help="the state values and actions to show (default: the first)"
    )
    add("--gif", metavar="FILE", help="draw into a file instead of a window")


def run(arguments: Namespace, console: Console) -> dict[str, Any]:
    if find_spec("rclpy") is None:
        raise InputError("Watching a node needs ROS 2. Source yours, and try again.")
    from beamplan_ros.ros.client import ClientNode, ViewListener
    from beamplan_ros.ros.visualization.outputs import Gif, Window

    signals = split_names(arguments.signals)
    output = Gif(arguments.gif, signals) if arguments.gif else Window(signals)
    plans = 0
    with ClientNode("beamplan_view") as node, suppress(KeyboardInterrupt):
        inbox = ViewListener(node, arguments.node)
        console.print(f"Listening to {arguments.node}. Ctrl-C ends it.")
        while output.wants_more:
            node.spin_once(_WAIT_S)
            messages = inbox.take()
            output.add(messages)
            plans += len(messages)
    output.finish()
    return {"plans": plans, "gif": arguments.gif}
