"""The parts of a new `compact` model that are computed from the logs, and not trained."""

import numpy as np
import torch
from torch import Tensor

from beamplan_ros.models.compact import Compact
from beamplan_ros.models.compact_networks import Batch
from beamplan_ros.models.model import PROPOSAL_POOL
from beamplan_ros.models.profile import MAX_STOP_TICKS, RobotProfile
from beamplan_ros.models.rollouts import Options
from beamplan_ros.models.window import WindowLayout
from beamplan_ros.training.command_kinds import CommandKinds
from beamplan_ros.training.default_caution import choose_caution
from beamplan_ros.training.dependents import fit_jacobian
from beamplan_ros.training.history_probe import actions_need_past
from beamplan_ros.training.least_squares import fit_lines
from beamplan_ros.training.steps import Steps
from beamplan_ros.training.transitions import logged_windows, policy_noise

_UNUSED_SCALE = 1e-9
_WHITENING_FLOOR = 0.01  # A variance, at unit scale. No direction is magnified over ten times.
_STILL, _DRIFT = 0.03, 0.15
_LEAST_ACTION_CHANGE = (
    0.07  # Of an action's standard deviation, or very smooth logs would make `goal` sluggish.
)


@torch.no_grad()
def calibrate(
    model: Compact, steps: Steps, kinds: CommandKinds, rewards_to_go: np.ndarray, updates: int
) -> None:
    """`updates` is for each helper network."""
    window, profile = model.window, model.profile
    rows = steps.sample(before=window.past, after=1)
    rows = rows if 2 * len(rows) > len(steps.sample()) else steps.sample(after=1)
    inputs = torch.from_numpy(_inputs(steps, rows, window, profile))
    observed = np.eye(inputs.shape[1], window.observed)
    commands, action = _command_combinations(window, profile)
    reads = np.r_[profile.dynamics_inputs, np.ones(window.observed - window.state_dim)]

    model.dynamics.features.fit(torch.from_numpy(np.hstack([observed * reads, commands])), inputs)
    model.outcome.features.fit(torch.from_numpy(np.hstack([observed, action])), inputs)
    _calibrate_policy(model, steps, kinds, inputs[:, : window.observed], updates)
    changes = torch.from_numpy(steps.changes()[rows])
    if model.dynamics.jacobian:
        fit_jacobian(model.dynamics.jacobian, window.state(inputs), changes, 2 * updates)
    fit_lines(model.dynamics, inputs, changes, torch.ones(len(rows)))
    for index, values in enumerate((steps.rewards, rewards_to_go)):
        model.outcome.mean[index] = float(values.mean(dtype=float))
        model.outcome.scale[index] = float(values.std(dtype=float)) or _UNUSED_SCALE

    actions = steps.actions - steps.previous_actions() * profile.relative
    usual = np.sqrt(np.mean(np.square(actions[rows] - actions[np.maximum(rows - 1, 0)]), axis=0))
    least = _LEAST_ACTION_CHANGE * model.policy.action_scale
    model.typical_action_change.copy_(least.maximum(torch.from_numpy(usual)))
    # In proportion to their size, so that logs which mostly rest still fill the pool with motion.
    sizes = np.abs(actions / model.policy.action_scale.numpy()).max(axis=1).clip(1e-9, 1)
    shares = (np.arange(PROPOSAL_POOL) + 0.5) / PROPOSAL_POOL
    chosen = sizes.cumsum(dtype=float).searchsorted(shares * sizes.sum(dtype=float))
    model.logged_actions.copy_(torch.from_numpy(actions[chosen]))


def _calibrate_policy(
    model: Compact, steps: Steps, kinds: CommandKinds, observed: Tensor, updates: int
) -> None:
    """Choose the policy's features of the windows' first values [rows, observed], and whiten them.

    What matters is often a small difference of two signals, such as a hand's place and an object's.
    """
    policy, window = model.policy, model.window
    read = torch.eye(window.observed)
    # Where commands set a position or a speed, the state's last change only repeats the last one.
    if (kinds.relative | kinds.velocity).any() or not actions_need_past(
        steps, window.memory, updates
    ):
        read[window.state_dim :] = 0
    policy.features.fit(read, observed)
    features = policy.features(observed).double()
    floor = torch.from_numpy(policy_noise(kinds, window.observed)) ** 2 + _WHITENING_FLOOR
    variances, axes = torch.linalg.eigh(features.T @ features / len(features) + floor.diag())
    policy.whitening.copy_(axes * variances.rsqrt() @ axes.T * read.diag()[:, None])


@torch.no_grad()
def measure_trained(model: Compact, batch: Batch, rates: np.ndarray) -> None:
    """Add to the profile what only the trained dynamics can tell. `batch` is held out.

    rates: [N] bool, the speeds. Whether the robot has stopped shows in the other values.
    """
    travel = batch.windows.new_tensor(model.profile.typical_step)
    errors = (model.dynamics(batch.windows, batch.commands) - batch.changes).cpu().numpy()
    taught = batch.weights[:, 0].cpu().numpy() > 0.5  # Not logs from before the robot changed.
    typical_errors = model.profile.error_sizes(errors[taught]).tolist() if taught.any() else None

    if model.info.has_reward:
        choose_caution(model, batch)

    rollouts = model.rollouts(Options(len(batch.windows), model.info.context_size))
    rollouts.start(batch.windows, model.unlimited)
    states = [rollouts.states]
    for _ in range(MAX_STOP_TICKS):
        rollouts.act(model.commands_of(rollouts.commands, torch.zeros_like(batch.commands)))
        rollouts.advance()
        states.append(rollouts.states)
    speeds = (
        (torch.stack(states).diff(dim=0) / travel * travel.new_tensor(~rates)).abs().amax(dim=2)
    )
    speeds = speeds.quantile(0.9, dim=1)  # [ticks], in typical steps.
    # A model keeps a slight drift at rest. A pendulum or a hopper never comes near rest.
    still = speeds <= max(_STILL, 2 * float(speeds[-1]))
    stops = bool(speeds[MAX_STOP_TICKS // 2 :].max() < _DRIFT or speeds[-1] < _STILL)
    # Runs seldom rest, so a model trained on from them may drift though the robot still stops.
    stop_ticks = int(still.int().argmax()) + 1 if stops or model.profile.stop_ticks else 0
    model.update_profile(stop_ticks=stop_ticks, typical_errors=typical_errors)


def command_inputs(steps: Steps, profile: RobotProfile, context_size: int) -> np.ndarray:
    """Return what the dynamics will be told of the commands at every step [S, k]."""
    window = WindowLayout(steps.states.shape[1], steps.actions.shape[1], 0, context_size)
    inputs = _inputs(steps, np.arange(len(steps)), window, profile)
    return inputs @ _command_combinations(window, profile)[0].astype(np.float32)


def _inputs(
    steps: Steps, rows: np.ndarray, window: WindowLayout, profile: RobotProfile
) -> np.ndarray:
    """Return the window and then the command [n, W + M] of `rows` [n]."""
    return np.hstack([logged_windows(steps, rows, window, profile), steps.actions[rows]])


def _command_combinations(
    window: WindowLayout, profile: RobotProfile
) -> tuple[np.ndarray, np.ndarray]:
    """Return matrices from those inputs to the commands' features [W + M, k], and to the action.

    An absolute command and those before it are read as they are. Of a relative one, the dynamics
    read the last changes and its lead over the joint, which are alike wherever the joint is.
    """
    unit = np.eye(window.size + window.action_dim)
    past = np.split(unit[:, window.observed : window.size], window.commands, axis=1)
    newest_first = [unit[:, window.size :], *past]
    paired = unit[:, : window.state_dim] @ np.array(profile.pairing)[:-1]
    actions = [new - old * profile.relative for new, old in zip(newest_first, past, strict=False)]
    lead_or_oldest = np.where(profile.relative, newest_first[0] - paired, past[-1])
    return np.hstack([*actions, lead_or_oldest]), actions[0]


@torch.no_grad()
def refit_line(model: Compact, steps: Steps, own: np.ndarray, trust: float) -> None:
    """Fit the line to a robot that has changed, of which the rows `own` are, and not the others.

    The network is scaled to what a line leaves, so it would be slow to make up for a wrong one.
    """
    dynamics, rows = model.dynamics, steps.sample(before=model.window.past, after=1)
    inputs = torch.from_numpy(_inputs(steps, rows, model.window, model.profile))
    is_own, before = np.isin(rows, own), dynamics.residual_scale.clone()
    # The older logs only decide what the runs leave open.
    weights = np.where(is_own, 1, trust**2 * is_own.sum() / max((~is_own).sum(), 1))
    fit_lines(dynamics, inputs, torch.from_numpy(steps.changes()[rows]), torch.from_numpy(weights))
    last, factors = dynamics.net[-1], before / dynamics.residual_scale
    assert isinstance(last, torch.nn.Linear)
    last.weight.mul_(factors[:, None])
    last.bias.mul_(factors)
