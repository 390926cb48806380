"""The networks of `compact`, which read numbers and predict tokens.

A state token is a bin of a value's change. An action token is a bin of an *action*: the command
itself or, for a relative command, its change from the last one.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from beamplan_ros.models.bin_table import BinHeads
from beamplan_ros.models.features import Features
from beamplan_ros.models.laplace import PeakedBins
from beamplan_ros.models.mlp import mlp
from beamplan_ros.models.window import WindowLayout
from beamplan_ros.tokens import Tokenizer

ACTION_WIDTH = 64
_RARE = -6.0  # A logit.
LOG_STDS = (-4.0, 1.0)  # The bounds of an action's, at unit scale.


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


class Dynamics(nn.Module):
    """A least-squares line and a product of two more, plus a network for what those leave.

    The product is for such motion as a speed times a heading's cosine. A network only comes near
    that, and a search would count on its errors to move a base sideways.
    """

    line: Tensor  # [features, N]
    intercept: Tensor  # [N]
    factors: Tensor  # [features, 2 * N]
    residual_scale: Tensor  # [N]

    def __init__(self, window: WindowLayout, widths: list[int], edges: np.ndarray) -> None:
        super().__init__()
        size, state_dim = window.size + window.action_dim, window.state_dim
        self.features = Features(size, size)
        self.net = mlp(size, *widths, state_dim)
        self.bins = PeakedBins(edges)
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
        return torch.addcmul(line, self.net(features), self.residual_scale)


class Policy(nn.Module):
    """Predicts the logs' actions from the state, each token given those before it.

    It reads no past command, or it would only copy the last one. An absolute command may have any
    distribution. A relative one has one peak of a fixed width: otherwise "no change", being exact,
    would be likelier than any one of the many ways to move on.

    It also predicts a normal distribution of the whole action, from which `reward` draws. Its mean
    is free of the noise in the logs, which the likeliest token is not.
    """

    scaled_actions: Tensor  # [M, V]: each token's action, at unit scale.
    action_mean: Tensor  # [M]
    action_scale: Tensor  # [M]

    def __init__(self, window: WindowLayout, width: int, tokenizer: Tokenizer, slots: slice):
        super().__init__()
        self.features = Features(window.observed, window.observed)
        self.net = mlp(window.observed, width, width, ACTION_WIDTH)
        self.token_inputs = nn.Parameter(torch.randn(window.action_dim, ACTION_WIDTH) * 0.1)
        self.heads = BinHeads(tokenizer.in_use[slots], ACTION_WIDTH)
        self.peaks = nn.Linear(ACTION_WIDTH, window.action_dim)
        self.normal_head = nn.Linear(ACTION_WIDTH, 2 * window.action_dim)
        self.bins = PeakedBins(tokenizer.edges[slots])
        centres = torch.from_numpy(tokenizer.centres[slots])
        scale = centres.std(dim=1, correction=0)
        scale = torch.where(scale > 0, scale, 1)
        scaled = (centres - centres.mean(dim=1, keepdim=True)) / scale[:, None]
        self.register_buffer("scaled_actions", scaled, persistent=False)
        self.register_buffer("action_mean", centres.mean(dim=1), persistent=False)
        self.register_buffer("action_scale", scale, persistent=False)

    def normal(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Map the hidden state [rows, 64] to the actions' mean and standard deviation [rows, M]."""
        mean, log_std = self.normal_head(hidden.relu()).chunk(2, dim=1)
        std = log_std.clamp(*LOG_STDS).exp()
        return self.action_mean.addcmul(mean, self.action_scale), std * self.action_scale

    def forward(self, hidden: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Given each token [rows, M] before it, predict each action as absolute and as relative.

        Return log-probabilities [M, rows, V], and the likeliest actions [rows, M].
        """
        inputs = self.scaled_actions.gather(1, tokens.T)[..., None] * self.token_inputs[:, None]
        hidden = (hidden + inputs.cumsum(dim=0) - inputs).relu()  # [M, rows, 64]
        peaks = torch.baddbmm(self.peaks.bias[:, None, None], hidden, self.peaks.weight[..., None])
        return self.heads(hidden), peaks[..., 0].T * self.action_scale


class RewardHead(nn.Module):
    """Predicts the mean reward and reward-to-go, and whether the episode ends."""

    mean: Tensor  # [3]: of what it predicts,
    scale: Tensor  # and its standard deviation.

    def __init__(self, window: WindowLayout, width: int, edges: np.ndarray) -> None:
        super().__init__()
        features = window.observed + window.action_dim
        self.features = Features(window.size + window.action_dim, features)
        self.net = mlp(features, width, width // 2, 3)
        self.bins = PeakedBins(edges)
        self.register_buffer("mean", torch.tensor([0, 0, _RARE]))
        self.register_buffer("scale", torch.ones(3))

    def forward(self, windows: Tensor, commands: Tensor) -> Tensor:
        """Return [rows, 3]: the reward, the reward-to-go, and the logit of an ending."""
        outputs = self.net(self.features(torch.cat([windows, commands], dim=1)))
        return torch.addcmul(self.mean, outputs, self.scale)
