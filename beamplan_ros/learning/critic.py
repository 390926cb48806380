"""What each logged step is worth if the better of the logged behaviour follows it.

The logs' own returns say how their controller fared, luck and mistakes included. An upper expectile
of bootstrapped returns (Kostrikov, Nair and Levine, 2021) joins the good parts of all episodes.
"""

from typing import NamedTuple

import numpy as np
import torch

from beamplan_ros.learning.regression import Regression, standardized
from beamplan_ros.learning.returns import rewards_to_go, traced_returns
from beamplan_ros.learning.steps import Steps

EXPECTILE = 0.8
TRACE = 0.8
ADVANTAGE_TRACE = 0.95
_UPDATES_PER_SWEEP = 100


class Appraisal(NamedTuple):
    rewards_to_go: np.ndarray  # [S]
    advantages: np.ndarray  # [S]: how much better than expected each step turned out.


def appraise(steps: Steps, discount: float, memory: int, sweeps: int) -> Appraisal:
    """Fit the critic. It reads a state and the `memory` before it."""
    every_step = np.arange(len(steps))
    typical = np.full(len(steps), steps.rewards.mean(dtype=np.float64) / (1 - discount))
    returns = traced_returns(steps, typical, discount, trace=1.0)
    mean, spread = returns.mean(), returns.std() or 1.0
    critic = Regression(steps, standardized(steps.states), memory, outputs=1)
    for sweep in range(sweeps):
        targets = torch.from_numpy((returns - mean) / spread).float()[:, None]
        rate = 3e-3 * min(1.0, 2 * (1 - sweep / sweeps))
        critic.fit(every_step, targets, _UPDATES_PER_SWEEP, rate, EXPECTILE)
        values = critic.predict(every_step)[:, 0].numpy() * spread + mean
        returns = traced_returns(steps, values, discount, TRACE)
    advantages = traced_returns(steps, values, discount, ADVANTAGE_TRACE) - values
    return Appraisal(rewards_to_go(steps, values, discount), advantages)
