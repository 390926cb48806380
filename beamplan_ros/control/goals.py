"""Goals as ROS users send them, turned into a value or None for each of the state's."""

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from beamplan_ros.control.configuration import Configuration
from beamplan_ros.control.geometry import Transform
from beamplan_ros.errors import InputError
from beamplan_ros.names import listed
from beamplan_ros.search.costs.scene import MAX_COORDINATE

_WRAPPED_RAD = 3.2  # Just over pi. An angle whose logs stay within this wraps round.

Goal = list[float | None]


def goal_of_array(values: Sequence[float], size: int) -> Goal:
    goal = np.array(values, dtype=float)
    if len(goal) != size or np.isinf(goal).any() or np.isnan(goal).all():
        raise InputError(
            f"goal: it must have {size} values, each finite or else NaN to leave it free, "
            "and not all NaN."
        )
    return [None if np.isnan(value) else value for value in goal.tolist()]


def goal_of_pose(pose: Transform, configuration: Configuration, state: np.ndarray | None) -> Goal:
    """`pose` is in `path_frame`. `state` [N] is the robot's, if that is known."""
    if not configuration.path_columns:
        raise InputError(
            "goal_pose: set path_x and path_y, which say where a pose is in the state."
        )
    if not all((np.abs(part) <= MAX_COORDINATE).all() for part in pose):
        raise InputError(
            f"goal_pose: it must be finite, and within {MAX_COORDINATE:g} of the origin."
        )
    values = dict(zip(configuration.path_columns, pose.translation[:2].tolist(), strict=True))
    yaw = pose.yaw
    match configuration.heading_columns:
        case [cos, sin]:
            values |= {cos: math.cos(yaw), sin: math.sin(yaw)}
        case [angle]:
            info = configuration.info
            wraps = max(info.state_max[angle], -info.state_min[angle]) < _WRAPPED_RAD
            turns = 0 if wraps or state is None else round((state[angle] - yaw) / math.tau)
            values[angle] = yaw + turns * math.tau
    return [values.get(index) for index in range(configuration.info.layout.state_dim)]


def goal_of_joints(message: Any, configuration: Configuration) -> Goal:
    """Set each state value that the mapping makes of this JointState's joints alone."""
    arrays = {
        it: np.array([getattr(message, it)], float) for it in ("position", "velocity", "effort")
    }
    [goal] = states_of_joints(message.name, arrays, configuration, "goal_joints")
    return goal_of_array(goal.tolist(), len(goal))


def states_of_joints(
    names: Sequence[str], arrays: dict[str, np.ndarray], configuration: Configuration, topic: str
) -> np.ndarray:
    """Map some of a JointState's arrays [K, joints] to states [K, N], with NaN where free."""
    count = len(arrays["position"])
    # A field that reads this message gives the column that it would read.
    columns = SimpleNamespace(name=names, **{k: range(it.shape[1]) for k, it in arrays.items()})
    signals = {}
    known = set()
    for source in configuration.mapping.inputs:
        for name, field in source.signals.items() if source.type.endswith("/JointState") else ():
            kind, _, joint = field.text.rstrip("]").partition("[")
            if joint.strip().lstrip("-").isdigit():  # A place in the robot's message, not in this.
                continue
            known.add(joint.strip(" '\""))
            # A goal usually gives positions alone.
            if getattr(columns, kind, ()) and (column := field.read(columns)) is not None:
                signals[name] = arrays[kind][:, int(column)]
                if not np.isfinite(signals[name]).all():
                    raise InputError(f"{topic}: '{field.text}' must be finite.")
    formulas = configuration.mapping.formulas.state
    is_set = [bool(it.names) and signals.keys() >= {*it.names} for it in formulas]
    if not any(is_set):
        raise InputError(
            f"{topic}: it sets no value of the state. It names {listed(names)}, and the "
            f"mapping reads these joints by name: {listed(sorted(known))}."
        )
    pairs = zip(formulas, is_set, strict=True)
    return np.column_stack([it(signals) if sets else np.full(count, np.nan) for it, sets in pairs])
