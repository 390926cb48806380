"""What only a trained `compact` model can tell: its errors, its stopping time and its caution."""

import numpy as np
import torch

from beamplan_ros.models.compact import Compact
from beamplan_ros.models.compact_networks import Batch
from beamplan_ros.models.profile import MAX_STOP_TICKS
from beamplan_ros.models.rollouts import Options

_STILL, _DRIFT = 0.03, 0.15  # In typical steps.
_CAUTION = 1.5  # At a third of it, the search can hurry a gait until it falls.
# Where only rewards are counted, so many of their standard deviations stand in for the TD error's,
_REWARD_STDS = 0.4
_ACTION_WEIGHT = 1 / 3  # and an action may stray further, since rewards are predicted well.
_DELIBERATE = 0.2  # A share of the actions' variance.
_COVERING_TICKS = 4000
_BY_CHANCE = 0.3, 0.8  # Shares of the reward-to-go's variance: too little, and enough.
_TD_NOISE = 8.0, 16.0  # In standard deviations of the reward: harmless, and too much.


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
        rollouts.act(model.commands_of(rollouts.commands, model.neutral.expand_as(batch.commands)))
        rollouts.advance()
        states.append(rollouts.states)
    changes = torch.stack(states).diff(dim=0) / travel * travel.new_tensor(~rates)
    speeds = changes.abs().amax(dim=2).quantile(0.9, dim=1)  # [ticks], in typical steps.
    # A model keeps a slight drift at rest. A pendulum or a hopper never comes near rest.
    still = speeds <= max(_STILL, 2 * float(speeds[-1]))
    stops = bool(speeds[MAX_STOP_TICKS // 2 :].max() < _DRIFT or speeds[-1] < _STILL)
    # Runs seldom rest, so a model trained on from them may drift though the robot still stops.
    stop_ticks = int(still.int().argmax()) + 1 if stops or model.profile.stop_ticks else 0
    model.update_profile(stop_ticks=stop_ticks, typical_errors=typical_errors)


def choose_caution(model: Compact, batch: Batch) -> None:
    """Set how far `reward` trusts the model and its reward-to-go. `batch` is held out.

    Where the behaviour policy chose by the state, other actions went untried, and the reward-to-go
    may tell of that driver's skill more than of the action. The planner's own runs try others.
    """
    policy, profile = model.policy, model.profile
    imitated = batch.weights[:, model.layout.state_dim] > 0
    actions = batch.actions[imitated]
    mean, std = policy.normal(policy.hidden(batch.windows[imitated]))
    left = (actions - mean).square().mean(dim=0) / actions.var(dim=0).clamp(min=1e-20)
    deliberate = min(float((1 - left).nan_to_num().clamp(min=0).mean()) / _DELIBERATE, 1)
    # Only the reward-to-go says what an ending costs, so a robot that can fall always needs it.
    value_weight = 1.0 if profile.has_ends else 1 - deliberate * (1 - _trust_in_value(model))
    rewards_alone = _REWARD_STDS * float(model.outcome.scale[0]) / (profile.td_std or 1)
    caution = deliberate * _CAUTION * np.interp(value_weight, (0, 1), (rewards_alone, 1))
    model.update_profile(
        caution=float(f"{caution:.2g}"),
        value_weight=value_weight,
        action_weight=float(np.interp(value_weight, (0, 1), (_ACTION_WEIGHT, 1))),
        deliberate=deliberate,
        typical_log_std=float(std.log().mean().nan_to_num()),
    )


def _trust_in_value(model: Compact) -> float:
    """Return from 0 to 1 how well the reward-to-go tells a deliberate driver's actions apart."""
    td_std = model.profile.td_std
    reward_std, value_std = model.outcome.scale[:2].tolist()
    # A driver that never errs leaves a return that the state alone decides, whatever the action.
    by_chance = td_std**2 / max(1 - model.info.discount**2, 1e-9)
    tried = np.interp(by_chance / value_std**2, _BY_CHANCE, (0, 1))
    # If it jumps by more in a step than a whole plan's rewards differ, a search follows the jumps.
    steady = np.interp(td_std / reward_std, _TD_NOISE, (1, 0))
    covered = min(model.info.training.get("steps_of_own_runs", 0) / _COVERING_TICKS, 1)
    return float(steady * max(tried, covered))
