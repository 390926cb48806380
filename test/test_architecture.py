"""Imports point one way, and what must be light stays light."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import beamplan_ros
from beamplan_ros.cli.main import COMMANDS

FILES = {"errors", "names", "tokens", "expressions", "plot_style"}
FOLDERS = ["models", "search", "config", "control", "data", "sim", "training", "evaluation"]
FOLDERS += ["ros", "cli"]
PACKAGE = Path(beamplan_ros.__file__).parent


def imports_of(path):
    """Yield every name that the file imports, anywhere in it, split at its dots."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def imports(folder):
    return [parts for path in (PACKAGE / folder).rglob("*.py") for parts in imports_of(path)]


def test_every_folder_has_its_place():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(FOLDERS)


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_imports_only_those_before_it(folder):
    used = {parts[1] for parts in imports(folder) if parts[0] == "beamplan_ros"}
    assert used <= {*FILES, *FOLDERS[: FOLDERS.index(folder) + 1]}


def test_only_the_ros_folder_imports_ros():
    def is_ros(name):
        return name.startswith(("rcl", "rosidl", "launch", "ament")) or name.endswith("_msgs")

    assert [f for f in FOLDERS if any(is_ros(parts[0]) for parts in imports(f))] == ["ros"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_an_example_without_loading_torch(command):
    arguments = ["-X", "importtime", "-m", "beamplan_ros.cli.main", command, "--help"]
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)
    assert f"  beamplan {command}" in done.stdout
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "argparse" in loaded
    assert not loaded & {"torch", "matplotlib", "pandas", "rclpy"}


def test_no_modules_import_each_other_not_even_for_types():
    paths = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
        for path in PACKAGE.rglob("*.py")
    }
    graph = {
        module: {".".join(parts[:end]) for parts in imports_of(path) for end in (-1, None)}
        for module, path in paths.items()
    }
    order = list(TopologicalSorter(graph).static_order())  # A cycle raises, and is named.
    assert order.index("beamplan_ros.search.search") < order.index("beamplan_ros.control.planner")
