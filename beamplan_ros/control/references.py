"""Where the state should be: at the end, as a goal, or at each tick, as a reference."""

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from beamplan_ros.config.fields import stamp_ns
from beamplan_ros.control.configuration import Configuration
from beamplan_ros.control.frames import Frames, Moment
from beamplan_ros.control.geometry import Transform
from beamplan_ros.errors import InputError
from beamplan_ros.models.angles import continuous
from beamplan_ros.names import listed
from beamplan_ros.search.costs.scene import MAX_COORDINATE
from beamplan_ros.tokens import checked_vector

MAX_POINTS = 10_000
_LATEST_START_S = 60.0  # From now. A stamp that is further ahead is by another clock.
_WRAPPED_RAD = 3.2  # Just over pi. An angle whose logs stay within this wraps round.

Goal = list[float | None]  # One for each of the state's values; None leaves it free.


class Trajectory(NamedTuple):
    """States at given times, joined by straight lines."""

    origin_ns: int  # By the controller's clock.
    seconds: np.ndarray  # [K], rising, from that origin.
    states: np.ndarray  # [K, N], with NaN where a value is free. No angle jumps.

    def ahead(self, now_ns: int, period_ns: int, ticks: int) -> np.ndarray | None:
        """Return the states [ticks, N] after the next ticks, or None once only the end is left."""
        wanted = (now_ns - self.origin_ns + period_ns * np.arange(1, ticks + 1)) / 1e9
        if wanted[0] >= self.seconds[-1]:
            return None
        return np.column_stack([np.interp(wanted, self.seconds, it) for it in self.states.T])


def as_goal(state: np.ndarray) -> Goal:
    return [None if np.isnan(value) else value for value in state.tolist()]


def goal_of_array(values: Sequence[float], size: int) -> Goal:
    goal = np.array(values, dtype=float)
    if len(goal) != size or np.isinf(goal).any() or np.isnan(goal).all():
        raise InputError(
            f"goal: it must have {size} values, each finite or else NaN to leave it free, "
            "and not all NaN."
        )
    return as_goal(goal)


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
    [goal] = _states_of_joints(message.name, arrays, configuration, "goal_joints")
    return goal_of_array(goal.tolist(), len(goal))


def _states_of_joints(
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


def checked_goal(goal: Any, size: int) -> tuple[Goal | None, np.ndarray | None]:
    """Return the end of a goal [N] or [K, N], and its rows unless they are all that end.

    Both are None for a goal that leaves every value free.
    """
    if goal is None:
        return None, None
    try:
        rows = np.array(goal, float)
    except (OverflowError, TypeError, ValueError) as error:
        raise InputError(f"The goal must be {size} numbers, or rows of so many: {error}") from None
    if rows.ndim < 2:
        checked_vector(np.where(np.isnan(rows), 0, rows), size, "goal")
        rows = rows.reshape(1, size)
    if rows.shape[1:] != (size,) or not len(rows):
        raise InputError(f"The goal must be [{size}] or [K, {size}], not {list(rows.shape)}.")
    is_named = _named_values(rows, "The goal")
    if not is_named.any():
        return None, None
    return as_goal(rows[-1]), rows if (rows != rows[-1])[:, is_named].any() else None


def _named_values(rows: np.ndarray, what: str) -> np.ndarray:
    """Mark [N] the values that rows [K, N] do not leave free."""
    is_named = ~np.isnan(rows[0])
    for index in np.flatnonzero(np.isinf(rows).any(axis=1)):
        raise InputError(f"{what} must be finite, and its row {index} is not.")
    for index in np.flatnonzero((np.isnan(rows) == is_named).any(axis=1)):
        raise InputError(f"{what} must leave the same values free in row {index} as in row 0.")
    return is_named


def trajectory_of(
    message: Any,
    configuration: Configuration,
    frames: Frames,
    state: np.ndarray | None,
    now: Moment,
) -> Trajectory:
    """Read a JointTrajectory or a MultiDOFJointTrajectory. `state` [N] is the robot's, if known."""
    if len(message.points) > MAX_POINTS:
        raise InputError(
            f"reference: it may have {MAX_POINTS:,} points, not {len(message.points):,}."
        )
    seconds = _seconds_from_now(message, now.stamp_ns)
    if hasattr(message.points[0], "transforms"):
        states = _states_of_poses(message, configuration, frames, state)
    else:
        states = _states_of_positions(message, configuration)
    is_named = _named_values(states, "reference: the state that it makes")
    if not is_named.any():
        raise InputError("reference: the mapping makes no number of its positions.")
    if seconds[0] > 0 and state is not None:  # As a trajectory controller does.
        seconds = np.append(0, seconds)
        states = np.vstack([np.where(is_named, state, np.nan), states])
    periods = configuration.info.profile.state_periods
    return Trajectory(now.received_ns, seconds, continuous(states, states[0], periods))


def _seconds_from_now(message: Any, now_ns: int) -> np.ndarray:
    """Return when [K] each point is due. A stamp of zero means now."""
    times = [it.time_from_start for it in message.points]
    seconds = np.array([it.sec + it.nanosec / 1e9 for it in times])
    for index in np.flatnonzero(np.append(seconds[0] < 0, np.diff(seconds) <= 0)):
        raise InputError(
            f"reference: time_from_start must rise from 0 or more, and at point {index} it is "
            f"{seconds[index]:g} s."
        )
    start_s = ((stamp_ns(message) or now_ns) - now_ns) / 1e9
    remedy = "Stamp it by the planner's clock, or leave its stamp at zero."
    if start_s + seconds[-1] < 0:
        ago = -start_s - seconds[-1]
        raise InputError(f"reference: it is stale, since it ended {ago:.3g} s ago. {remedy}")
    if start_s > _LATEST_START_S:
        raise InputError(f"reference: it would only start in {start_s:.3g} s. {remedy}")
    return start_s + seconds


def _states_of_positions(message: Any, configuration: Configuration) -> np.ndarray:
    names = message.joint_names
    if len({*names}) < len(names):
        raise InputError("reference: it names a joint twice.")
    for index, point in enumerate(message.points):
        if len(point.positions) != len(names):
            raise InputError(
                f"reference: it names {len(names)} joints, and point {index} has "
                f"{len(point.positions)} positions."
            )
    positions = np.array([it.positions for it in message.points], float)
    return _states_of_joints(names, {"position": positions}, configuration, "reference")


def _states_of_poses(
    message: Any, configuration: Configuration, frames: Frames, state: np.ndarray | None
) -> np.ndarray:
    for index, point in enumerate(message.points):
        if len(point.transforms) != 1:
            raise InputError(
                f"reference: a point must have one transform, the base's, and point {index} has "
                f"{len(point.transforms)}."
            )
    given = [it.transforms[0] for it in message.points]
    placement = frames.lookup(message.header.frame_id, "reference")
    rows = []
    for index, transform in enumerate(given):
        pose = Transform.of(transform.translation, transform.rotation)
        if not all((np.abs(part) <= MAX_COORDINATE).all() for part in pose):
            raise InputError(
                f"reference: point {index} must be finite, and within {MAX_COORDINATE:g} of the "
                "origin."
            )
        # A heading that does not wrap goes on from the one before.
        state = np.array(goal_of_pose(placement.after(pose), configuration, state), float)
        rows.append(state)
    states = np.array(rows)
    # As in a path, orientations that are all left at their default mean nothing.
    if not any(it.rotation.x or it.rotation.y or it.rotation.z for it in given):
        states[:, configuration.heading_columns] = np.nan
    return states
