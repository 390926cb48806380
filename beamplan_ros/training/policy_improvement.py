"""Teaching a cloned policy to recover, where episodes end in failure.

A clone falls where its driver fell, and wherever its own errors add up. So it is trained further as
in stochastic value gradients (Heess and others, 2015): through the dynamics, on λ-returns that a
critic completes. It pays for its distance from the clone. Its rewards are lowered where the model
cannot be trusted: far from the logged states, and where a second, separately trained network
disagrees with the dynamics.
"""

import copy
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from beamplan_ros.models.compact import Compact
from beamplan_ros.models.compact_networks import Batch, Dynamics
from beamplan_ros.models.mlp import mlp
from beamplan_ros.models.policy import MixturePolicy
from beamplan_ros.models.token_model import HELPER_WIDTH

_DISCOUNT, _LAMBDA = 0.99, 0.9
_CRITIC_ALONE = 0.25  # The share of the updates before the policy's first.
_WARM_UP = 0.05  # The share of the policy's updates over which its learning rate rises.
_POLICY_RATE, _CRITIC_RATE = 3e-4, 1e-3
_TARGET_RATES = 0.3, 0.05  # How fast the target follows the critic: while that is alone, and then.
_CRITIC_SCALE = 0.3  # Of a tick's reward, for an output of 1.
_DEVIATION_COST = 3.0  # In standard deviations of the reward, for a squared one of the actions.
_SECOND_UPDATES = 4  # Of the second dynamics, for each of the policy's.
_SECOND_BATCH, _SECOND_RATE = 256, 1e-2

_ROWS, _TICKS = 128, 10
_CONTINUED = 0.8  # The share of the rollouts that the next call continues.
_ACTION_NOISE = 0.05  # In standard deviations of the actions.
_STATE_NOISE = 0.7  # Times the dynamics' error at some logged step.
# These three are for a tick, in standard deviations of the reward.
_SURVIVAL = 1.0, 10.0  # The bounds of the mean reward. A failure must never be a way out.
_DISAGREEMENT_COST = 0.75  # Of twice as much as on the logs.
_NOVELTY_COST = 0.3  # Of being twice as far from the nearest logged state as the others are.
_MOST_RATIO = 30.0  # Of either to the logs'. Beyond it the model says nothing.
_NEIGHBOURS = 1024  # Logged states, drawn anew for each call.
_TINY = 1e-6


def improve_policy(model: Compact, imitated: Batch, logged: Batch, updates: int) -> Iterator[None]:
    """Change the model's policy, and yield after each update of any network.

    Rollouts start from the `imitated` steps, and the second dynamics learn from the `logged`.
    """
    policy, clone = model.policy, copy.deepcopy(model).requires_grad_(False)
    assert isinstance(policy, MixturePolicy)
    second = copy.deepcopy(model.dynamics)
    yield from _fit_afresh(second, logged, _SECOND_UPDATES * updates)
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
            (_DEVIATION_COST * (alive * deviations).mean() - returns[0].mean() / _TICKS).backward()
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


class Imagined(NamedTuple):
    windows: Tensor  # [ticks + 1, rows, W]
    rewards: Tensor  # [ticks, rows], in standard deviations, less the costs.
    going_on: Tensor  # [ticks, rows]: the chance that the episode does not end at this tick.
    deviations: Tensor  # [ticks, rows]: the policy's distance from the clone's.


class Imagination:
    """Differentiable rollouts of `policy` in `clone`'s dynamics, from the logged `starts`."""

    def __init__(
        self, policy: MixturePolicy, clone: Compact, second: Dynamics, starts: Batch
    ) -> None:
        assert isinstance(clone.policy, MixturePolicy)
        self._policy = policy
        self._cloned_policy = clone.policy
        self._clone = clone
        self._second = second
        self._starts = starts.windows
        self.mean_reward = float((clone.outcome.mean / clone.outcome.scale)[0].clamp(*_SURVIVAL))
        self._bounds = clone.centres[clone.layout.action_slots].aminmax(dim=1)
        changes = clone.dynamics(starts.windows, starts.commands)
        self._errors = (starts.changes - changes) * (starts.weights[:, :1] > 0)
        disagreement = self._disagreement(starts.windows, starts.commands, changes)
        self._usual_disagreement = disagreement.mean() + _TINY
        self._usual_novelty = self._novelty(_drawn(self._starts, _ROWS * _TICKS)).mean() + _TINY
        self._windows = _drawn(self._starts, _ROWS)

    def roll_out(self) -> Imagined:
        clone, policy, windows, ticks = self._clone, self._policy, [self._windows], []
        for _ in range(_TICKS):
            hidden = policy.hidden(windows[-1])
            commands = self._commands(windows[-1], hidden)
            changes = clone.dynamics(windows[-1], commands)
            ticks.append((windows[-1], hidden, commands, changes))
            noisy = changes + _STATE_NOISE * _drawn(self._errors, _ROWS)
            windows.append(
                clone.window.slide(windows[-1], commands, noisy, clone.info.context_size)
            )

        before, hidden, commands, changes = map(torch.cat, zip(*ticks, strict=True))
        rewards, _, end_logits = clone.outcome(before, commands).unbind(dim=1)
        disagreement = self._disagreement(before, commands, changes) / self._usual_disagreement
        novelty = self._novelty(before) / self._usual_novelty
        rewards = (
            (rewards - clone.outcome.mean[0]) / clone.outcome.scale[0]
            + self.mean_reward
            - _DISAGREEMENT_COST * (disagreement.clamp(max=_MOST_RATIO) - 1)
            - _NOVELTY_COST * (novelty.clamp(max=_MOST_RATIO) - 1)
        )
        going_on = (-end_logits).sigmoid().view(_TICKS, _ROWS)
        cloned = self._cloned_policy
        deviations = policy.distance(hidden, cloned, cloned.hidden(before.detach()))

        chances = _CONTINUED * going_on.prod(dim=0) * (disagreement[-_ROWS:] < _MOST_RATIO)
        continued = torch.rand_like(chances) < chances
        self._windows = windows[-1].detach().where(continued[:, None], _drawn(self._starts, _ROWS))
        return Imagined(
            torch.stack(windows), rewards.view_as(going_on), going_on, deviations.view_as(going_on)
        )

    def _commands(self, windows: Tensor, hidden: Tensor) -> Tensor:
        clone, policy = self._clone, self._policy
        actions = policy.proposal(hidden, clone.mode_share)[0]
        actions = actions + _ACTION_NOISE * policy.action_scale * torch.randn_like(actions)
        # The gradient passes the bounds, or a saturated action could never come back.
        actions = actions + (actions.clamp(*self._bounds) - actions).detach()
        return clone.commands_of(clone.window.last_command(windows), actions)

    def _novelty(self, windows: Tensor) -> Tensor:
        here, logged = map(self._policy.whitened, (windows, _drawn(self._starts, _NEIGHBOURS)))
        # The squared distances, but for a term that is the same in each row.
        distances = logged.square().sum(dim=1).addmm(here.detach(), logged.T, alpha=-2)
        nearest = distances.cpu().numpy().argmin(axis=1)  # Many times faster than torch's.
        return torch.linalg.vector_norm(here - logged[nearest], dim=1)

    def _disagreement(self, windows: Tensor, commands: Tensor, changes: Tensor) -> Tensor:
        differences = (self._second(windows, commands) - changes) / self._second.residual_scale
        return torch.linalg.vector_norm(differences, dim=1)


def _fit_afresh(dynamics: Dynamics, logged: Batch, updates: int) -> Iterator[None]:
    """Train its network from new weights, and yield after each update."""
    for layer in dynamics.net:
        if isinstance(layer, nn.Linear):
            layer.reset_parameters()
    weights = dynamics.net.parameters()
    optimizer = torch.optim.AdamW(weights, _SECOND_RATE, weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, updates)
    for rows in torch.randint(len(logged.windows), (updates, _SECOND_BATCH)):
        errors = dynamics(logged.windows[rows], logged.commands[rows]) - logged.changes[rows]
        optimizer.zero_grad()
        (errors.abs() / dynamics.residual_scale * logged.weights[rows, :1]).mean().backward()
        optimizer.step()
        schedule.step()
        yield


def _drawn(rows: Tensor, count: int) -> Tensor:
    return rows[torch.randint(len(rows), (count,))]
