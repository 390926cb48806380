"""A ROS 2 parameter file, read without ROS into what the node would be given."""

import re
from pathlib import Path
from typing import Any

import yaml

from beamplan_ros.config.yaml_files import ShallowLoader, read_at_most
from beamplan_ros.errors import InputError
from beamplan_ros.names import listed

MAX_BYTES = 256 * 1024
NODE_NAME = "beamplan"

# ROS types unquoted values by its own rules: to it `y` is true and `1e-3` a number, unlike PyYAML.
_BOOLEANS = {
    spelling: value
    for value, words in ((True, "y yes true on"), (False, "n no false off"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
_FLOAT = r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|\.?inf|\.?nan|infinity)"


def read_parameters(path: str | Path) -> dict[str, Any]:
    """Return the planner's parameters under flat dotted names."""
    try:
        content = read_at_most(Path(path).expanduser(), MAX_BYTES)
        tree = yaml.compose(content, ShallowLoader)
        if any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(content)):
            raise InputError("ROS does not read YAML aliases (*name). Write the value out.")
        return _planner_parameters(_flatten(tree, ""))
    except yaml.YAMLError as error:
        reason = " ".join(str(error).replace('in "<byte string>",', "at").split())
        raise InputError(f"{path} is not valid YAML: {reason}") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _planner_parameters(flat: dict[str, Any]) -> dict[str, Any]:
    sections: dict[str, dict[str, Any]] = {}
    for key, value in flat.items():
        node, found, name = key.partition(".ros__parameters.")
        if not found:
            raise InputError(f"'{key}' must stand under `/**:` and then `ros__parameters:`.")
        sections.setdefault(node, {})[name] = value
    ours = [node for node in sections if re.split("[/.]", node)[-1] in ("**", "*", NODE_NAME)]
    if not ours:
        raise InputError("It has no parameters for the planner. Put them under `/**:`.")
    _refuse_several_robots(ours)
    return {name: value for node in ours for name, value in sections[node].items()}


def _refuse_several_robots(sections: list[str]) -> None:
    by_namespace = {}
    for section in sections:
        parts = [part for part in re.split("[/.]", section) if part]
        if parts[0] != "**" and "*" not in parts[:-1]:  # Or else it is for every robot.
            by_namespace[tuple(part for part in parts[:-1] if part != "**")] = section
    if len(by_namespace) > 1:
        raise InputError(
            f"It has sections for several robots: {listed(by_namespace.values())}. Give a file "
            "with one robot's section."
        )


def _flatten(node: yaml.Node | None, prefix: str) -> dict[str, Any]:
    if not isinstance(node, yaml.MappingNode):
        raise InputError("A parameter file starts with `/**:` and then `ros__parameters:`.")
    flat: dict[str, Any] = {}
    for key, child in node.value:
        name = f"{prefix}{key.value}"
        if isinstance(child, yaml.MappingNode):
            found = _flatten(child, f"{name}.")
        elif isinstance(child, yaml.SequenceNode):
            found = {name: _list(child)}
        else:
            found = {name: _scalar(child)}
        if flat.keys() & found.keys():
            raise InputError(f"Line {key.start_mark.line + 1}: '{key.value}' is given twice.")
        flat.update(found)
    return flat


def _list(node: yaml.SequenceNode) -> list[Any] | None:
    line = f"Line {node.start_mark.line + 1}"
    if not all(isinstance(item, yaml.ScalarNode) for item in node.value):
        raise InputError(f"{line}: ROS reads no maps or lists inside a list. Use nested names.")
    values = [_scalar(item) for item in node.value]
    for item, value in zip(node.value, values, strict=True):
        if type(value) is not type(values[0]):
            raise InputError(
                f"{line}: ROS reads {node.value[0].value} as {values[0]!r} and {item.value} as "
                f"{value!r}, and refuses a list of mixed types. Put names in quotes, and give "
                "every number a decimal point."
            )
    return values or None


def _scalar(node: yaml.ScalarNode) -> Any:
    text = node.value
    if node.style:
        return text
    if not text:
        raise InputError(f"Line {node.start_mark.line + 1}: a value is missing.")
    if re.fullmatch(r"[-+]?\d{1,18}", text):
        return int(text)
    if re.fullmatch(_FLOAT, text, re.IGNORECASE):
        return float(re.sub(r"\.(?=[in])", "", text.lower()))
    return _BOOLEANS.get(text, text)
