"""Where the robot tends to go from each state, which lets `goal` see past its horizon.

The mean and the mean square of the coming change give the expected squared distance to any goal, on
any of the state's values. So one MLP serves every goal, and needs no reward.
"""

import numpy as np
import torch

from beamplan_ros.data.episodes import Episode
from beamplan_ros.models.token_model import DRIFT_DISCOUNT, TokenModel
from beamplan_ros.training.regression import Regression
from beamplan_ros.training.steps import Steps
from beamplan_ros.training.value_targets import discounted_sums

_ENOUGH_STEPS = 200_000


def fit_drift(model: TokenModel, episodes: list[Episode], updates: int) -> None:
    steps = Steps.of(episodes[:: -(-sum(map(len, episodes)) // _ENOUGH_STEPS)], 0.0, periods=0.0)
    tokens = model.tokenizer.encode(steps.states, model.layout.state_slots)
    states = model.scaled(torch.from_numpy(tokens).long())
    # After a log's last step, the robot is taken to stay where it was.
    share = np.where(steps.has_next, 1 - DRIFT_DISCOUNT, 1.0)

    def coming_mean(values: torch.Tensor) -> torch.Tensor:
        means = discounted_sums(steps, share * values.numpy().T, DRIFT_DISCOUNT)
        return torch.from_numpy(means.T).float()

    change = coming_mean(states) - states
    squared_change = coming_mean(states**2) - 2 * states * change - states**2
    targets = torch.cat([change, squared_change], dim=1)
    drift = Regression(steps, states, memory=0, outputs=targets.shape[1])
    for rate in (5e-3, 2e-3, 3e-4):
        drift.fit(np.arange(len(steps)), targets, -(-updates // 3), rate)
    assert model.drift_net
    model.drift_net.load_state_dict(drift.net.state_dict())
