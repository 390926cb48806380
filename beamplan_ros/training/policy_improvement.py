"""Teaching a cloned policy to recover, where episodes end in failure.

A clone falls where its driver fell, and wherever its own errors add up. So it is trained further as
in stochastic value gradients (Heess and others, 2015): through the dynamics, on λ-returns that a
critic completes. It pays for its distance from the clone.
"""

import copy
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from beamplan_ros.models.compact import Compact
from beamplan_ros.models.compact_networks import Batch
from beamplan_ros.models.mlp import mlp
from beamplan_ros.models.policy import MixturePolicy
from beamplan_ros.models.token_model import HELPER_WIDTH
from beamplan_ros.training.imagination import TICKS, Imagination, fit_afresh

_DISCOUNT, _LAMBDA = 0.99, 0.9
_CRITIC_ALONE = 0.25  # The share of the updates before the policy's first.
_WARM_UP = 0.05  # The share of the policy's updates over which its learning rate rises.
_POLICY_RATE, _CRITIC_RATE = 3e-4, 1e-3
_TARGET_RATES = 0.3, 0.05  # How fast the target follows the critic: while that is alone, and then.
_CRITIC_SCALE = 0.3  # Of a tick's reward, for an output of 1.
_DEVIATION_COST = 3.0  # In standard deviations of the reward, for a squared one of the actions.
_SECOND_UPDATES = 4  # Of the second dynamics, for each of the policy's.


def improve_policy(model: Compact, imitated: Batch, logged: Batch, updates: int) -> Iterator[None]:
    """Change the model's policy, and yield after each update of any network.

    Rollouts start from the `imitated` steps, and the second dynamics learn from the `logged`.
    """
    policy, clone = model.policy, copy.deepcopy(model).requires_grad_(False)
    assert isinstance(policy, MixturePolicy)
    second = copy.deepcopy(model.dynamics)
    yield from fit_afresh(second, logged, _SECOND_UPDATES * updates)
    imagination = Imagination(policy, clone, second.requires_grad_(False), imitated)
    critic = mlp(model.window.observed, HELPER_WIDTH, HELPER_WIDTH, 1).to(model.device)
    target = copy.deepcopy(critic).requires_grad_(False)
    for_policy = torch.optim.Adam(policy.parameters(), betas=(0.9, 0.99), fused=True)
    for_critic = torch.optim.Adam(critic.parameters(), fused=True)

    def values(network: nn.Module, windows: Tensor) -> Tensor:
        outputs = network(policy.whitened(windows.flatten(0, 1))).view(windows.shape[:2])
        return imagination.mean_reward * (1 + _CRITIC_SCALE * outputs) / (1 - _DISCOUNT)

    for update in range(updates):
        spent = max(update / updates - _CRITIC_ALONE, 0) / (1 - _CRITIC_ALONE)
        for_policy.param_groups[0]["lr"] = _POLICY_RATE * min(spent / _WARM_UP, 1) * (1 - spent)
        for_critic.param_groups[0]["lr"] = _CRITIC_RATE * (1 - 0.8 * spent)
        with torch.set_grad_enabled(spent > 0):
            windows, rewards, going_on, deviations = imagination.roll_out()
            returns = lambda_returns(rewards, going_on, values(target, windows[1:]))
        alive = nn.functional.pad(going_on[:-1].detach(), (0, 0, 1, 0), value=1).cumprod(dim=0)
        if spent > 0:
            for_policy.zero_grad()
            (_DEVIATION_COST * (alive * deviations).mean() - returns[0].mean() / TICKS).backward()
            nn.utils.clip_grad_norm_(policy.parameters(), 1.0, foreach=True)
            for_policy.step()
        errors = values(critic, windows[:-1].detach()) - returns.detach()
        for_critic.zero_grad()
        (alive * errors.square()).mean().backward()
        for_critic.step()
        for slow, fast in zip(target.parameters(), critic.parameters(), strict=True):
            slow.lerp_(fast.detach(), _TARGET_RATES[spent > 0])
        yield


def lambda_returns(rewards: Tensor, going_on: Tensor, next_values: Tensor) -> Tensor:
    """All are [ticks, rows]."""
    returns = [next_values[-1]]
    for reward, chance, value in reversed([*zip(rewards, going_on, next_values, strict=True)]):
        returns.append(reward + _DISCOUNT * chance * value.lerp(returns[-1], _LAMBDA))
    return torch.stack(returns[:0:-1])
