"""A table's parameters on a ROS node, and the mistakes that ROS would pass over in silence."""

import re
import sys
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml
from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.node import Node
from rclpy.parameter import Parameter

from beamplan_ros.config.mapping import KEYS, owns
from beamplan_ros.config.parameters.nodes import VARIABLES
from beamplan_ros.config.parameters.table import Rule, Table
from beamplan_ros.errors import InputError
from beamplan_ros.names import listed


def given_values(node: Node) -> dict[str, Any]:
    """What files and the command line set, under flat names."""
    # rclpy's only public way to these declares them all, with no descriptions and fixed types.
    return {name: plain(parameter) for name, parameter in node._parameter_overrides.items()}


def plain(parameter: Parameter) -> Any:
    """A parameter's value, with any of ROS's kinds of array as a list."""
    value = parameter.value
    return value if isinstance(value, str | int | float | None) else list(value)


def declare(node: Node, table: type[Table], *, changeable: bool = False) -> dict[str, Any]:
    """Declare the table and any mapping on the node, and return all values that were given."""
    values = given_values(node)
    checked = table.from_values(values)
    for name, rule in table.rules().items():
        # Numbers are shown as they were understood, so that 20 describes itself as a double.
        value = getattr(checked, name) if rule.within else values.get(name)
        value = table.defaults()[name] if value is None else value
        node.declare_parameter(name, value, _describe(rule, changeable), ignore_override=True)
    texts = {**KEYS, f"{VARIABLES}*": "A variable of the expressions."}
    for name in values:
        if owns(name) or (changeable and name.startswith(VARIABLES)):
            text = next((text for key, text in texts.items() if fnmatchcase(name, key)), "")
            descriptor = ParameterDescriptor(
                description=text, dynamic_typing=True, read_only=not changeable
            )
            node.declare_parameter(name, None, descriptor)
    return values


def _describe(rule: Rule, changeable: bool) -> ParameterDescriptor:
    fixed = ", and cannot change while active" if changeable and not rule.live else ""
    descriptor = ParameterDescriptor(
        description=rule.description,
        additional_constraints=f"Must be {rule.allowed}{fixed}.",
        dynamic_typing=True,  # Or ROS refuses 20 for 20.0. The table checks types instead.
        read_only=not changeable,
    )
    if rule.within:
        low, high = map(rule.kind, rule.within)
        if rule.kind is int:
            descriptor.integer_range = [IntegerRange(from_value=low, to_value=high, step=1)]
        else:
            descriptor.floating_point_range = [FloatingPointRange(from_value=low, to_value=high)]
    return descriptor


def check_addressees(node: Node) -> None:
    """Refuse to run on defaults because a parameter file is addressed to another node."""
    full_name = node.get_fully_qualified_name()
    for path in (path for flag, path in pairwise(sys.argv) if flag == "--params-file"):
        names = [*_sections(yaml.compose(Path(path).read_bytes(), yaml.SafeLoader))]
        if names and not any(_addresses(name, full_name) for name in names):
            raise InputError(
                f"{path} is addressed to {listed(names)}, but this node is {full_name}, so ROS "
                f"would ignore it. Start the file with `/**:` or `{full_name}:`."
            )


def _sections(tree: yaml.Node | None, prefix: str = "") -> Iterator[str]:
    for key, child in tree.value if isinstance(tree, yaml.MappingNode) else ():
        if key.value == "ros__parameters":
            yield prefix
        else:
            yield from _sections(child, f"{prefix}/{key.value.strip('/')}")


def _addresses(section: str, full_name: str) -> bool:
    wildcards = {"**": r"(/\w+)*", "*": r"/\w+"}
    parts = (wildcards.get(part, f"/{re.escape(part)}") for part in section.split("/")[1:])
    return re.fullmatch("".join(parts), full_name) is not None
