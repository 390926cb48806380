"""Names that are no parameter, which ROS itself passes over in silence."""

from collections.abc import Iterable
from difflib import get_close_matches

from beamplan_ros.config.mapping import KEYS, owns
from beamplan_ros.config.parameters.nodes import TABLES, VARIABLES
from beamplan_ros.errors import InputError

# One file serves all three nodes, so each knows the others' names too.
_KNOWN = [
    *(name for table in TABLES for name in table.rules()),
    *KEYS,
    "use_sim_time",
    f"{VARIABLES}NAME",
]
_GROUPS = {key.partition(".")[0] for key in (*KEYS, VARIABLES)}
_ROS_OWN = ("qos_overrides.", "start_type_description_service")
_LIKENESS = 0.75


def unknown_name(name: str) -> str:
    nearest = get_close_matches(name, _KNOWN, n=1, cutoff=0)[0]
    return f"'{name}' is not a parameter. Did you mean '{nearest}'?"


def check_names(names: Iterable[str]) -> list[str]:
    """Refuse a misspelt name. Return those unlike any of ours, which may be another node's."""
    unknown = [
        it
        for it in names
        if not (it in _KNOWN or owns(it) or it.startswith((*_ROS_OWN, VARIABLES)))
    ]
    for name in unknown:
        for part, known in ((name, _KNOWN), (name.partition(".")[0], _GROUPS)):
            if get_close_matches(part, known, cutoff=_LIKENESS):
                raise InputError(unknown_name(name))
    return unknown
