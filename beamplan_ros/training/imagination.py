"""Rollouts of a policy in its own model, through which gradients pass.

Their rewards are lowered where the model cannot be trusted: far from the logged states, and where
a second, separately trained network disagrees with the dynamics.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from beamplan_ros.models.compact import Compact
from beamplan_ros.models.compact_networks import Batch, Dynamics
from beamplan_ros.models.policy import MixturePolicy

ROWS, TICKS = 128, 10
_CONTINUED = 0.8  # The share of the rollouts that the next call continues.
_ACTION_NOISE = 0.05  # In standard deviations of the actions.
_STATE_NOISE = 0.7  # Times the dynamics' error at some logged step.
# These three are for a tick, in standard deviations of the reward.
_SURVIVAL = 1.0, 10.0  # The bounds of the mean reward. A failure must never be a way out.
_DISAGREEMENT_COST = 0.75  # Of twice as much as on the logs.
_NOVELTY_COST = 0.3  # Of being twice as far from the nearest logged state as the others are.
_MOST_RATIO = 30.0  # Of either to the logs'. Beyond it the model says nothing.
_NEIGHBOURS = 1024  # Logged states, drawn anew for each call.
_SECOND_BATCH, _SECOND_RATE = 256, 1e-2
_TINY = 1e-6


class Imagined(NamedTuple):
    windows: Tensor  # [ticks + 1, rows, W]
    rewards: Tensor  # [ticks, rows], in standard deviations, less the costs.
    going_on: Tensor  # [ticks, rows]: the chance that the episode does not end at this tick.
    deviations: Tensor  # [ticks, rows]: the policy's distance from the clone's.


class Imagination:
    """`policy` acts in the dynamics of `clone`, from the logged steps `starts`."""

    def __init__(
        self, policy: MixturePolicy, clone: Compact, second: Dynamics, starts: Batch
    ) -> None:
        assert isinstance(clone.policy, MixturePolicy)
        self._policy, self._cloned_policy = policy, clone.policy
        self._clone, self._second = clone, second
        self._starts = starts.windows
        self.mean_reward = float((clone.outcome.mean / clone.outcome.scale)[0].clamp(*_SURVIVAL))
        self._bounds = clone.centres[clone.layout.action_slots].aminmax(dim=1)
        changes = clone.dynamics(starts.windows, starts.commands)
        self._errors = (starts.changes - changes) * (starts.weights[:, :1] > 0)
        disagreement = self._disagreement(starts.windows, starts.commands, changes)
        self._usual_disagreement = disagreement.mean() + _TINY
        self._usual_novelty = self._novelty(_drawn(self._starts, ROWS * TICKS)).mean() + _TINY
        self._windows = _drawn(self._starts, ROWS)

    def roll_out(self) -> Imagined:
        clone, policy, windows, ticks = self._clone, self._policy, [self._windows], []
        for _ in range(TICKS):
            hidden = policy.hidden(windows[-1])
            commands = self._commands(windows[-1], hidden)
            changes = clone.dynamics(windows[-1], commands)
            ticks.append((windows[-1], hidden, commands, changes))
            noisy = changes + _STATE_NOISE * _drawn(self._errors, ROWS)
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
        going_on = (-end_logits).sigmoid().view(TICKS, ROWS)
        cloned = self._cloned_policy
        deviations = policy.distance(hidden, cloned, cloned.hidden(before.detach()))

        chances = _CONTINUED * going_on.prod(dim=0) * (disagreement[-ROWS:] < _MOST_RATIO)
        continued = torch.rand_like(chances) < chances
        self._windows = windows[-1].detach().where(continued[:, None], _drawn(self._starts, ROWS))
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


def fit_afresh(dynamics: Dynamics, logged: Batch, updates: int) -> Iterator[None]:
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
