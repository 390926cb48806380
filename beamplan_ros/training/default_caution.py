"""How far `reward` should trust a trained model: its caution, and its reward-to-go's weight.

Where the behaviour policy chose by the state, other actions went untried, and the reward-to-go may
tell of that driver's skill more than of the action. The planner's own runs try other actions.
"""

import numpy as np

from beamplan_ros.models.compact import Compact
from beamplan_ros.models.compact_networks import Batch

_CAUTION = 1.5  # At a third of it, the search can hurry a gait until it falls.
# Where only rewards are counted, so many of their standard deviations stand in for the TD error's,
_REWARD_STDS = 0.4
_ACTION_WEIGHT = 1 / 3  # and an action may stray further, since rewards are predicted well.
_DELIBERATE = 0.2  # A share of the actions' variance.
_COVERING_TICKS = 4000
_BY_CHANCE = 0.3, 0.8  # Shares of the reward-to-go's variance: too little, and enough.
_TD_NOISE = 8.0, 16.0  # In standard deviations of the reward: harmless, and too much.


def choose_caution(model: Compact, batch: Batch) -> None:
    """Set them in the model's profile. `batch` is held out."""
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
