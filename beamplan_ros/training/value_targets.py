"""Rewards-to-go, and the weights by which the logs' better steps are imitated.

The reward-to-go is the logs' own. A critic only stands in for what a time-out cut off. Labels made
wholly by a critic are smoother, but the search then finds and follows that critic's mistakes.
"""

from typing import NamedTuple

import numpy as np
import torch

from beamplan_ros.training.regression import Regression, standardized
from beamplan_ros.training.steps import Steps

_SWEEPS = 6
_MOST_WEIGHT = 20.0
_GREED = 3.0
_RETURN_SHARE = 0.7  # Of all imitation; the rest goes by the advantage.
_SUCCESS = 2 / 3  # The quantile of the rewards above which an episode's last is that of a success.


def discounted_sums(steps: Steps, terms: np.ndarray, discount: float) -> np.ndarray:
    """Return each step's term [..., S] plus the discounted later terms of its episode."""
    sums = terms.astype(np.float64)
    # sums[t] += carry[t] * sums[t + 1], solved for all t by doubling the reach.
    carry, reach = steps.has_next * discount, 1
    while carry.max() > 1e-7:
        sums[..., :-reach] += carry[:-reach] * sums[..., reach:]
        carry[:-reach] *= carry[reach:]
        reach *= 2
    return sums


def discounted_returns(steps: Steps, values: np.ndarray, discount: float) -> np.ndarray:
    """Return each step's return [S], its own reward included.

    values [S] estimate those returns, and stand in for them where a log is cut off.
    """
    terms = np.where(steps.has_next | steps.ends, steps.rewards, values)
    return discounted_sums(steps, terms, discount)


def rewards_to_go(steps: Steps, returns: np.ndarray, discount: float) -> np.ndarray:
    """Return what follows each step [S], given returns [S] that include the step's own reward."""
    after_cut = np.where(steps.ends, 0.0, (returns - steps.rewards) / discount)
    return np.where(steps.has_next, np.roll(returns, -1), after_cut)


def ends_in_failure(steps: Steps, returns: np.ndarray) -> bool:
    """Return whether episodes end as a fall does, and not as a task that is done.

    Where rewards are positive, either cuts the returns [S] short, but a success ends on a high one.
    """
    return bool(
        steps.ends.any()
        and returns[steps.ends].mean() < returns.mean()
        and np.median(steps.rewards[steps.ends]) <= np.quantile(steps.rewards, _SUCCESS)
    )


class ValueTargets(NamedTuple):
    returns: np.ndarray  # [S]
    rewards_to_go: np.ndarray  # [S]
    advantages: np.ndarray  # [S]: how much better than expected each step turned out.
    td_std: float
    episode_returns: np.ndarray  # [S]: the mean of `returns` over each step's episode.

    def imitation_weights(self) -> np.ndarray:
        """Return weights [S], 1 on average, that are high for a good episode or a high advantage.

        The advantage finds the better actions in any state. But among a good driver's steps it is
        mostly luck, and would alone leave too few of them to learn that driver from. A step's own
        return would neglect the start and the recoveries, where all returns are low.
        """
        by_advantage = exponential_weights(self.advantages)
        by_return = exponential_weights(self.episode_returns, self.returns.std())
        by_advantage, by_return = by_advantage / by_advantage.mean(), by_return / by_return.mean()
        return by_advantage + _RETURN_SHARE * (by_return - by_advantage)


def value_targets(steps: Steps, discount: float, memory: int, updates: int) -> ValueTargets:
    """Fit the critic, which reads a state and the `memory` before it, in `updates` updates."""
    every_step = np.arange(len(steps))
    values = np.full(len(steps), steps.rewards.mean(dtype=np.float64) / (1 - discount))
    returns = discounted_returns(steps, values, discount)
    mean, std = returns.mean(), returns.std() or 1.0
    critic = Regression(steps, standardized(steps.states), memory, outputs=1)
    for sweep in range(_SWEEPS):
        targets = torch.from_numpy((returns - mean) / std).float()[:, None]
        critic.fit(every_step, targets, -(-updates // _SWEEPS), rate=5e-3 * (1 - sweep / _SWEEPS))
        values = critic.predict(every_step)[:, 0].numpy() * std + mean
        returns = discounted_returns(steps, values, discount)
    return ValueTargets(
        returns,
        rewards_to_go(steps, returns, discount),
        returns - values,
        np.std((steps.rewards + discount * np.roll(values, -1) - values)[steps.has_next]),
        np.bincount(steps.first, returns)[steps.first] / (steps.last - steps.first + 1),
    )


def exponential_weights(scores: np.ndarray, unit: float | None = None) -> np.ndarray:
    """Return the weights [S] of advantage-weighted regression, for any scores [S].

    They are counted in `unit`, or else in their own standard deviation.
    """
    scaled = (scores - scores.mean()) / (unit or scores.std() or 1.0)
    return np.exp(np.minimum(_GREED * scaled, np.log(_MOST_WEIGHT))).astype(np.float32)
