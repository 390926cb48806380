"""Whatever a release offered is still there: Python names, flags, parameters and topics.

test/released/surface.json lists it. Add to that file at a release, and never take from it.
"""

import argparse
import ast
import inspect
import json
from dataclasses import fields
from importlib.metadata import entry_points
from pathlib import Path

import pytest

import beamplan_ros
from beamplan_ros.cli.main import build_parser
from beamplan_ros.control.parameters.nodes import TABLES
from beamplan_ros.models.info import shipped_models
from beamplan_ros.ros.client import PlannerClient
from beamplan_ros.ros.local_launch import private_domain, run_nodes
from beamplan_ros.signals.mapping import KEYS

ROOT = Path(__file__).parent.parent
SURFACE = ROOT / "test" / "released" / "surface.json"
NODES = ("beamplan", "beamplan_watchdog", "beamplan_simulator")


def python_names():
    planner = beamplan_ros.Planner
    callables = {
        "SearchSettings": beamplan_ros.SearchSettings,
        "beam_search": beamplan_ros.beam_search,
        **{f"Planner.{name}": getattr(planner, name) for name in ("load", "reset", "step")},
    }
    for name, function in callables.items():
        for place, it in enumerate(inspect.signature(function).parameters.values()):
            where = "keyword" if it.kind is it.KEYWORD_ONLY else place
            default = "required" if it.default is it.empty else repr(it.default)
            yield f"{name}: {it.name}, {where}, {default}"
    plan = planner.load("pendulum", beamplan_ros.SearchSettings(1, 1)).step([1, 0, 0])
    yield from (f"Plan.{name}" for name in dir(plan) if not name.startswith("_"))
    yield from (f"model {name}" for name in shipped_models())


def flags():
    yield from (it.name for it in entry_points(group="console_scripts") if "beamplan" in it.value)
    commands = next(a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    for command, parser in commands.choices.items():
        for action in parser._actions:
            for flag in action.option_strings or [action.metavar]:
                yield f"{command} {flag}"
                yield from (f"{command} {flag} {choice}" for choice in action.choices or ())


def parameters():
    for table in TABLES:
        for field in fields(table):
            name, rule = f"{table.__name__}.{field.name}", table.rules()[field.name]
            yield f"{name} = {field.default!r}"
            yield from (f"{name} takes {word}" for word in rule.words + ("live",) * rule.live)
    yield from (f"mapping {key}" for key in KEYS)
    yield from (f"config/{path.name}" for path in ROOT.glob("config/*.yaml"))
    for node in ast.walk(ast.parse((ROOT / "launch" / "planner.launch.py").read_text())):
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "arguments":
            yield from (f"launch {argument.elts[0].value}" for argument in node.value.elts)


def topics(client):
    running = {name for name, _ in client.get_node_names_and_namespaces()}
    for node in running.intersection(NODES):
        for verb, look_up in (
            ("writes", client.get_publisher_names_and_types_by_node),
            ("reads", client.get_subscriber_names_and_types_by_node),
        ):
            yield from (f"{node} {verb} {name} {kinds[0]}" for name, kinds in look_up(node, "/"))
    yield from (f"diagnostics {key}" for key in client.planner)


def released(part):
    return set(json.loads(SURFACE.read_text())[part])


@pytest.mark.parametrize("offered", [python_names, flags, parameters])
def test_nothing_released_has_gone(offered):
    assert released(offered.__name__) - set(offered()) == set()


def test_no_released_topic_or_diagnostic_has_gone():
    values = {"beam_width": 2, "horizon": 3, "path_x": "state_0", "path_y": "state_1"}
    missing = released("topics")
    with (
        private_domain(),
        PlannerClient() as client,
        run_nodes(values, "planner", "watchdog", "simulator"),
    ):
        try:
            client.until(lambda: missing.difference_update(topics(client)) or not missing)
        except TimeoutError:
            pytest.fail(f"Gone: {sorted(missing)}")
