"""The networks of `compact` beside its policy. They read numbers and predict tokens.

A state token is a bin of a value's change. An action token is a bin of an *action*: the command
itself or, for a relative command, its change from the last one.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from beamplan_ros.models.features import Features
from beamplan_ros.models.laplace import PeakedBins
from beamplan_ros.models.mlp import mlp
from beamplan_ros.models.window import WindowLayout

_JACOBIAN_WIDTH = 64
_RARE = -6.0  # A logit.


class Batch(NamedTuple):
    """One transition a row."""

    windows: Tensor  # [rows, W]
    commands: Tensor  # [rows, M]
    changes: Tensor  # [rows, N]: of the state, after the command.
    noise: Tensor  # [rows, observed]: added to the policy's features.
    actions: Tensor  # [rows, M]: what the policy is to imitate.
    outcomes: Tensor  # [rows, 2]: the reward and the reward-to-go.
    targets: Tensor  # [rows, D] tokens: of the changes, the actions, the reward, the reward-to-go.
    weights: Tensor  # [rows, D]: how much each target counts.
    ends: Tensor  # [rows, 1]: 1.0 where the task ended.


class Jacobian(nn.Module):
    """For values that are functions of others, as an arm's tip is of its joints.

    A network reads the sources, and predicts each dependent's derivative by each. So a dependent
    moves rightly in directions that the logs never took from there, and rests when its sources do.
    """

    sources: Tensor  # [S]: indices in the state,
    dependents: Tensor  # and [T].
    scale: Tensor  # [T * S]

    def __init__(self, state_dim: int, sources: Sequence[int], dependents: Sequence[int]) -> None:
        super().__init__()
        size = len(dependents) * len(sources)
        self.features = Features(state_dim, len(sources))
        self.net = mlp(len(sources), _JACOBIAN_WIDTH, _JACOBIAN_WIDTH, size)
        self.register_buffer("scale", torch.ones(size))
        self.register_buffer("sources", torch.tensor(sources), persistent=False)
        self.register_buffer("dependents", torch.tensor(dependents), persistent=False)

    def forward(self, states: Tensor, changes: Tensor) -> Tensor:
        """Map states [rows, N] and their changes [rows, N] to the dependents' changes [rows, T]."""
        derivatives = self.net(self.features(states)) * self.scale
        moved = changes.index_select(1, self.sources)[:, None]
        return (derivatives.unflatten(1, (len(self.dependents), -1)) * moved).sum(dim=2)


class Dynamics(nn.Module):
    """A least-squares line and a product of two more, plus a network for what those leave.

    The product is for such motion as a speed times a heading's cosine. A network only comes near
    that, and a search would count on its errors to move a base sideways.
    """

    line: Tensor  # [features, N]
    intercept: Tensor  # [N]
    factors: Tensor  # [features, 2 * N]
    residual_scale: Tensor  # [N]

    def __init__(
        self, window: WindowLayout, widths: list[int], bins: PeakedBins, jacobian: Jacobian | None
    ) -> None:
        super().__init__()
        size, state_dim = window.size + window.action_dim, window.state_dim
        self.features = Features(size, size)
        self.net = mlp(size, *widths, state_dim)
        self.jacobian = jacobian
        self.bins = bins
        self.register_buffer("line", torch.zeros(size, state_dim))
        self.register_buffer("intercept", torch.zeros(state_dim))
        self.register_buffer("factors", torch.zeros(size, 2 * state_dim))
        self.register_buffer("residual_scale", torch.ones(state_dim))

    def forward(
        self, windows: Tensor, commands: Tensor, linear: tuple[Tensor, Tensor] | None = None
    ) -> Tensor:
        """Map windows [rows, W] and commands [rows, M] to the state's change [rows, N].

        `linear` takes the place of `line` and `intercept`.
        """
        weights, intercept = linear or (self.line, self.intercept)
        features = self.features(torch.cat([windows, commands], dim=1))
        line = torch.addmm(intercept, features, weights)
        line = line.addcmul(*(features @ self.factors).chunk(2, dim=1))
        changes = torch.addcmul(line, self.net(features), self.residual_scale)
        if self.jacobian is None:
            return changes
        # Detached, so that the Jacobian's errors do not bend the sources' own predictions.
        following = self.jacobian(windows[:, : changes.shape[1]], changes.detach())
        return changes.index_add(1, self.jacobian.dependents, following)


class RewardHead(nn.Module):
    """Predicts the mean reward and reward-to-go, and whether the episode ends."""

    mean: Tensor  # [3]: of what it predicts,
    scale: Tensor  # and its standard deviation.

    def __init__(self, window: WindowLayout, width: int, bins: PeakedBins) -> None:
        super().__init__()
        features = window.observed + window.action_dim
        self.features = Features(window.size + window.action_dim, features)
        self.net = mlp(features, width, width // 2, 3)
        self.bins = bins
        self.register_buffer("mean", torch.tensor([0, 0, _RARE]))
        self.register_buffer("scale", torch.ones(3))

    def forward(self, windows: Tensor, commands: Tensor) -> Tensor:
        """Return [rows, 3]: the reward, the reward-to-go, and the logit of an ending."""
        outputs = self.net(self.features(torch.cat([windows, commands], dim=1)))
        return torch.addcmul(self.mean, outputs, self.scale)
