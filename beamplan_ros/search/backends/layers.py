"""The networks of `compact` as chains of one kind of layer, with their fixed scales folded in."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from beamplan_ros.models.compact import Compact
from beamplan_ros.models.features import Features
from beamplan_ros.models.policy import LOG_STDS, MixturePolicy


class Affine(NamedTuple):
    """clamp(input @ weight + bias, low, high)"""

    weight: Tensor  # [inputs, outputs]
    bias: Tensor  # [outputs], like the two below.
    low: Tensor
    high: Tensor

    @staticmethod
    def of(weight: Tensor, bias: Tensor, low: float = -torch.inf) -> "Affine":
        """weight: [outputs, inputs], as torch keeps it."""
        return Affine(weight.T, bias, torch.full_like(bias, low), torch.full_like(bias, torch.inf))

    def scaled(self, factor: Tensor, offset: Tensor | float = 0.0) -> "Affine":
        """Return the layer whose outputs are these times a positive `factor`, plus `offset`."""
        return Affine(self.weight * factor, *(it * factor + offset for it in self[1:]))

    def outputs(self, chosen: Tensor) -> "Affine":
        return Affine(*(it[..., chosen] for it in self))


class Layers:
    def __init__(self, model: Compact) -> None:
        dynamics, policy, outcome = model.dynamics, model.policy, model.outcome
        self.features = [_of_features(dynamics.features)]
        lines = torch.hstack([dynamics.line, dynamics.factors])
        intercepts = nn.functional.pad(dynamics.intercept, (0, dynamics.factors.shape[1]))
        self.line = [Affine.of(lines.T, intercepts)]
        *hidden, last = _of_mlp(dynamics.net)
        self.residual = [*hidden, last.scaled(dynamics.residual_scale)]
        self.jacobian = []
        if jacobian := dynamics.jacobian:
            *hidden, last = _of_mlp(jacobian.net)
            self.jacobian = [_of_features(jacobian.features), *hidden, last.scaled(jacobian.scale)]
        *hidden, last = _of_mlp(outcome.net)
        self.outcome = [
            _of_features(outcome.features),
            *hidden,
            last.scaled(outcome.scale, outcome.mean),
        ]
        self.error = [self.outcome[0], *_of_mlp(model.error_net)] if model.error_net else []

        first, *hidden, last = _of_mlp(policy.net)
        first = first._replace(weight=policy.whitening @ first.weight)
        body = [_of_features(policy.features), first, *hidden]
        rectified = last._replace(low=torch.zeros_like(last.low))
        # The actions' means, the logarithms of their standard deviations, and any modes.
        mean, scale = policy.action_mean, policy.action_scale
        head = Affine.of(policy.normal_head.weight, policy.normal_head.bias)
        head.low[len(scale) :], head.high[len(scale) :] = LOG_STDS
        head = head.scaled(torch.cat([scale, scale**0]), torch.cat([mean, scale.log()]))
        self.policy_normal = [*body, rectified, head]
        # The modes' logits and then their actions, or else the hidden state.
        self.policy_tokens = [*body, last]
        if isinstance(policy, MixturePolicy):
            count = policy.count
            head = Affine.of(policy.head.weight, policy.head.bias).scaled(
                nn.functional.pad(scale.repeat(count), (count, 0), value=1),
                nn.functional.pad(mean.repeat(count), (count, 0)),
            )
            self.policy_tokens = [*body, rectified, head]
            both = zip(self.policy_normal[-1], head, strict=True)
            self.policy_normal[-1] = Affine(*(torch.cat(it, dim=-1) for it in both))


def _of_features(features: Features) -> Affine:
    return Affine(features.weight, features.bias, features.low, features.high)


def _of_mlp(net: nn.Sequential) -> list[Affine]:
    linears = [layer for layer in net if isinstance(layer, nn.Linear)]
    return [Affine.of(it.weight, it.bias, -torch.inf if it is linears[-1] else 0) for it in linears]
