"""The parts of a new `compact` model that are computed from the logs, and not trained."""

import numpy as np
import torch
from torch import Tensor

from beamplan_ros.models.compact import Compact
from beamplan_ros.models.compact_networks import Dynamics
from beamplan_ros.models.model import PROPOSAL_POOL
from beamplan_ros.models.profile import RobotProfile
from beamplan_ros.models.window import WindowLayout
from beamplan_ros.training.batches import logged_inputs, policy_noise
from beamplan_ros.training.command_kinds import CommandKinds
from beamplan_ros.training.dependents import fit_jacobian
from beamplan_ros.training.history_probe import actions_need_past
from beamplan_ros.training.steps import Steps

_UNUSED_SCALE = 1e-9
_WHITENING_FLOOR = 0.01  # A variance, at unit scale. No direction is magnified over ten times.
# Of an action's standard deviation, or very smooth logs would make `goal` sluggish.
_LEAST_ACTION_CHANGE = 0.07
# Smooth commands are nearly collinear, and a line must not rely on how they differ.
_RIDGE = 1e-5
_OUTLIER_SHARE = 0.02
_WORTH_A_PRODUCT = 0.5  # It must leave less than this share of the line's error.


@torch.no_grad()
def calibrate(
    model: Compact, steps: Steps, kinds: CommandKinds, rewards_to_go: np.ndarray, updates: int
) -> None:
    """`updates` is for each helper network."""
    window, profile = model.window, model.profile
    rows = steps.sample(before=window.past, after=1)
    rows = rows if 2 * len(rows) > len(steps.sample()) else steps.sample(after=1)
    inputs = torch.from_numpy(logged_inputs(steps, rows, window, profile))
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


def command_inputs(steps: Steps, profile: RobotProfile, context_size: int) -> np.ndarray:
    """Return what the dynamics will be told of the commands at every step [S, k]."""
    window = WindowLayout(steps.states.shape[1], steps.actions.shape[1], 0, context_size)
    inputs = logged_inputs(steps, np.arange(len(steps)), window, profile)
    return inputs @ _command_combinations(window, profile)[0].astype(np.float32)


def _command_combinations(
    window: WindowLayout, profile: RobotProfile
) -> tuple[np.ndarray, np.ndarray]:
    """Return matrices from `logged_inputs` to the commands' features [W + M, k], and the action.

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


def fit_lines(dynamics: Dynamics, inputs: Tensor, changes: Tensor, weights: Tensor) -> None:
    """Fit each value's change [rows, N], given the dynamics' inputs and the rows' weights."""
    roots = (weights.double() / weights.mean()).sqrt()[:, None]
    plain, outliers = dynamics.features(inputs).double(), _OUTLIER_SHARE * float(weights.mean())
    features, size = torch.hstack([plain * roots, roots]), plain.shape[1]
    left, right = dynamics.factors.zero_().chunk(2, dim=1)
    dependents = []
    if jacobian := dynamics.jacobian:
        following = jacobian(inputs[:, : changes.shape[1]], changes)
        changes = changes.index_add(1, jacobian.dependents, following, alpha=-1)
        dependents = jacobian.dependents.tolist()
    for index, change in enumerate((changes * roots).T):
        if index in dependents:  # A linear model of what is left would only add a drift.
            dynamics.residual_scale[index] = max(float(change.abs().mean()), 1e-12)
            continue
        line, errors = _robust_fit(features, change, outliers)
        # The feature whose products with the others go most with what the line leaves.
        factor = int((plain.T @ (plain * roots * errors.sign()[:, None])).norm(dim=1).argmax())
        products = torch.hstack([features, features[:, :-1] * plain[:, factor, None]])
        both, smaller = _robust_fit(products, change, outliers)
        if smaller.abs().mean() < _WORTH_A_PRODUCT * errors.abs().mean():
            (line, right[:, index]), errors = both.split([size + 1, size]), smaller
            left[factor, index] = 1
        dynamics.line[:, index], dynamics.intercept[index] = line[:-1], line[-1]
        error = float(errors.abs() @ roots[:, 0]) / len(errors)
        dynamics.residual_scale[index] = max(error, 1e-3 * float(change.std(correction=0)), 1e-12)


def _robust_fit(terms: Tensor, target: Tensor, outliers: float) -> tuple[Tensor, Tensor]:
    """Fit `target` [rows] by `terms` [rows, k], and again without that share of outliers.

    Return the weights [k] and the errors [rows].
    """
    ridge = _RIDGE * len(terms) * torch.eye(terms.shape[1])
    kept = torch.ones(len(target), dtype=torch.bool)
    for _ in range(2):
        used = terms[kept]
        weights = torch.linalg.solve(used.T @ used + ridge, used.T @ target[kept])
        errors = terms @ weights - target
        kept = errors.abs() <= errors.abs().quantile(1 - outliers)
    return weights, errors
