"""From logs to the robot's profile: how it moves, and which command goes with a state."""

import numpy as np

from beamplan_ros.models.angles import nearest
from beamplan_ros.models.profile import RobotProfile
from beamplan_ros.training.statistics import correlations, usual_size
from beamplan_ros.training.steps import Steps

_STRIDES = (4, 8)
_JOINTS_STRIDE = 2  # A plan that holds an action for longer lags further behind a moving goal.
_PLANNED_STEPS = 10  # The default horizon.
_WORTH_A_TERM = 0.8  # A value joins a pairing if it leaves less than this share of the error.
_PAIRING_MARGIN = 1.5
_QUIETEST = 0.03  # A share of the steps.
_NEAR_ZERO = 0.25  # Of a command's range.
_SLOWEST_START = 0.02  # Of a command's largest size, in a tick.
_SPEED_TICKS = 8  # Over which a speed is taken, so that the position's noise is no braking.
_QUICK_STOP = 2 * _SPEED_TICKS  # Ticks. A quicker one is not resolved, and any plan covers it.
_BRAKED = 0.25  # Of the speed before.
_LONGEST_BRAKING = 500  # Ticks.
_BRAKING_STARTS = 2000


def robot_profile(steps: Steps, relative: np.ndarray, dynamics_inputs: np.ndarray) -> RobotProfile:
    """relative: [M] bool. dynamics_inputs: [N] bool."""
    rows = steps.sample(after=1)
    changes, commands = steps.changes()[rows].astype(float), steps.actions[rows].astype(float)
    states = steps.states[rows] + changes
    periods = np.append(steps.state_periods, steps.command_periods)
    pairing = np.column_stack([_sparse_line(states, command) for command in commands.T])
    errors = np.abs(states @ pairing[:-1] + pairing[-1] - commands)
    travel = usual_size(changes)
    # A value that never moved has no scale of its own.
    travel = np.where(travel > 0, travel, travel.max() or 1.0)
    return RobotProfile(
        relative=relative.tolist(),
        pairing=pairing.tolist(),
        pairing_error=(_PAIRING_MARGIN * np.quantile(errors, 0.999, axis=0)).tolist(),
        typical_step=travel.tolist(),
        dynamics_inputs=dynamics_inputs.tolist(),
        stride=_stride(np.ptp(states, axis=0) / travel, relative, dynamics_inputs),
        has_ends=bool(steps.ends.any()),
        td_std=0.0,
        caution=0.0,
        origin=steps.origin.tolist(),
        periods=periods.tolist() if periods.any() else None,
        neutral=_neutral(commands, np.abs(changes / travel).max(axis=1), relative).tolist(),
    )


def _neutral(commands: np.ndarray, motion: np.ndarray, relative: np.ndarray) -> np.ndarray:
    """Return the action [M] under which the robot moves least, given its motion [rows].

    That is zero unless the commands [rows, M] never come near it, as a thrust or a pulse width.
    """
    found = np.median(commands[motion <= np.quantile(motion, _QUIETEST)], axis=0)
    low, high = commands.min(axis=0), commands.max(axis=0)
    is_offset = (low * high > 0) & (np.abs(found) > _NEAR_ZERO * (high - low))
    return np.where(is_offset & ~relative, found, 0)


def largest_change(steps: Steps, relative: np.ndarray) -> np.ndarray:
    """Return how far [M] each command changed in a tick, but for a glitch in a thousand."""
    changes = np.abs(steps.actions - steps.previous_actions())
    changes = changes[~(steps.fallbacks | np.roll(steps.fallbacks, 1))].astype(float)
    largest = [np.quantile(it[it > 0], 0.999) if it.any() else 0.0 for it in changes.T]
    # Logs that begin under way, or hold one command in each episode, show no start from rest.
    sizes = np.abs(steps.actions).max(axis=0)
    return np.maximum(largest, _SLOWEST_START * sizes * ~relative).clip(min=1e-9)


def deceleration(steps: Steps, per_step: np.ndarray) -> float:
    """Return that of the logs' harder stops from speed, or 0 if there are none or they are quick.

    per_step: [N], as the profile's. A model cannot tell it: unless the logs often met the limit
    of the robot's acceleration, it takes a lower command to brake ever harder.
    """
    rows = np.arange(len(steps))
    later, is_whole = (it[:, 0] for it in steps.around(rows, range(_SPEED_TICKS, _SPEED_TICKS + 1)))
    moved = nearest(steps.states[later] - steps.states, 0, steps.state_periods)
    speeds = np.linalg.norm(moved * per_step, axis=1) / _SPEED_TICKS
    fast = rows[is_whole & (speeds >= np.quantile(speeds, 0.9) / 2)]
    after, _ = steps.around(fast[:: len(fast) // _BRAKING_STARTS + 1], range(_LONGEST_BRAKING))
    first, then = speeds[after[:, :1]], speeds[after]
    slowing = (first**2 - then**2) / (2 * then.cumsum(axis=1)).clip(min=1e-9)
    hardest = np.where(is_whole[after] & (then < _BRAKED * first), slowing, 0).max(axis=1)
    found = float(np.quantile(hardest[hardest > 0], 0.95)) if hardest.any() else 0.0
    return found if found < 1 / _QUICK_STOP else 0.0


def _stride(ticks_to_cross: np.ndarray, relative: np.ndarray, dynamics_inputs: np.ndarray) -> int:
    """Let a plan last long enough to change what steers the robot, as a base's heading does.

    ticks_to_cross: [N], each value's range. Joints under position control need no such detour.
    """
    if relative.all():
        return _JOINTS_STRIDE
    if not dynamics_inputs.any():
        return _STRIDES[0]
    return int(np.clip(round(ticks_to_cross[dynamics_inputs].max() / _PLANNED_STEPS), *_STRIDES))


def _sparse_line(states: np.ndarray, command: np.ndarray) -> np.ndarray:
    """Fit a command [rows] by a few of the states' values [rows, N]. Return weights [N + 1].

    With every value in it, the line would be wrong where the robot leaves the logs' paths.
    """
    columns = np.column_stack([states, np.ones(len(states))])
    used, weights = [states.shape[1]], np.zeros(columns.shape[1])
    weights[-1] = command.mean()
    for _ in range(states.shape[1]):
        error = command - columns @ weights
        tried = [*used, np.abs(correlations(states, error[:, None])).argmax()]
        found = np.linalg.lstsq(columns[:, tried], command, rcond=None)[0]
        if np.std(command - columns[:, tried] @ found) >= _WORTH_A_TERM * error.std():
            break
        used, weights[tried] = tried, found
    return weights
