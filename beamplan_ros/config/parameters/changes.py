"""Changes to a running planner's parameters: which it can take, and which it must undo."""

from dataclasses import fields
from typing import Any

from beamplan_ros.config.mapping import owns
from beamplan_ros.config.parameters.nodes import TABLES, VARIABLES, PlannerParameters
from beamplan_ros.config.parameters.spelling import unknown_name
from beamplan_ros.errors import InputError
from beamplan_ros.search.settings import SearchSettings

_BUILD_A_SEARCH = {
    *("model", "device", "seed", "delay_steps", "action_min", "action_max"),
    *(field.name for field in fields(SearchSettings)),
}


def fixed_among(changes: dict[str, Any], present: dict[str, Any]) -> list[str]:
    """Refuse what can never be set. Return the changed names that are not live."""
    rules, fixed = PlannerParameters.rules(), []
    for name, value in changes.items():
        # A value is unchanged when a dump is loaded again.
        if (name in present and value == present[name]) or name.startswith(VARIABLES):
            continue
        if name in ("use_sim_time", "nav2"):
            raise InputError(f"{name} cannot change while the node runs. Restart it.")
        if name not in rules and not owns(name):
            if any(name in table.rules() for table in TABLES):  # One file serves all three nodes.
                continue
            raise InputError(unknown_name(name))
        if name in rules and value is None and name != "constraints":  # ROS sends [] as None.
            raise InputError(f"{name} must be {rules[name].allowed}, and cannot be unset.")
        if owns(name) or not rules[name].live:
            fixed.append(name)
    return fixed


def values_to_restore(
    proven: dict[str, Any], refused: dict[str, Any], has_new_model: bool
) -> dict[str, Any]:
    """Return the old value of each change that may be why a search could not be built.

    Other changes stand, such as a tighter limit, unless they may have been made for a new model.
    """
    before = {**PlannerParameters.defaults(), **proven}
    changed = [name for name, value in refused.items() if before.get(name) != value]
    names = [*changed, "model"] if has_new_model else _BUILD_A_SEARCH.intersection(changed)
    return {name: before.get(name) for name in names}
