"""What followed each logged step, and how that compares with what its state promised.

The reward-to-go is the logs' own. A critic only stands in for what a time-out cut off. Labels made
wholly by a critic are smoother, but the search then finds and follows that critic's mistakes.
"""

from typing import NamedTuple

import numpy as np
import torch

from beamplan_ros.learning.regression import Regression, standardized
from beamplan_ros.learning.returns import discounted_returns, rewards_to_go
from beamplan_ros.learning.steps import Steps

_SWEEPS = 6


class Appraisal(NamedTuple):
    rewards_to_go: np.ndarray  # [S]
    advantages: np.ndarray  # [S]: how much better than expected each step turned out.


def appraise(steps: Steps, discount: float, memory: int, updates: int) -> Appraisal:
    """Fit the critic, which reads a state and the `memory` before it, in `updates` updates."""
    every_step = np.arange(len(steps))
    values = np.full(len(steps), steps.rewards.mean(dtype=np.float64) / (1 - discount))
    returns = discounted_returns(steps, values, discount)
    mean, spread = returns.mean(), returns.std() or 1.0
    critic = Regression(steps, standardized(steps.states), memory, outputs=1)
    for sweep in range(_SWEEPS):
        targets = torch.from_numpy((returns - mean) / spread).float()[:, None]
        critic.fit(every_step, targets, -(-updates // _SWEEPS), rate=5e-3 * (1 - sweep / _SWEEPS))
        values = critic.predict(every_step)[:, 0].numpy() * spread + mean
        returns = discounted_returns(steps, values, discount)
    return Appraisal(rewards_to_go(steps, returns, discount), returns - values)
