"""The `compact` model, format 2: small networks that read numbers and predict tokens.

A state token is a bin of a value's change. An action token is a bin of a *move*: the command
itself or, for a relative command, its change from the last one.
"""

from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from beamplan_ros.models.bin_table import BinHeads
from beamplan_ros.models.features import Features
from beamplan_ros.models.info import ModelInfo
from beamplan_ros.models.laplace import PeakedBins
from beamplan_ros.models.mlp import mlp
from beamplan_ros.models.model import LOSS_NAMES, Model
from beamplan_ros.models.window import WindowLayout
from beamplan_ros.tokens import Tokenizer

ACTION_WIDTH = 64
PROPOSAL_POOL = 256
_RARE = -6.0  # A logit.
_DEEP_LEARNING_RATE = 2e-2  # At the usual rate, three layers are far from fitted after minutes.
LOG_SPREADS = (-4.0, 1.0)  # The bounds of a move's, at unit scale.


class Batch(NamedTuple):
    """One transition a row."""

    windows: Tensor  # [rows, W]
    commands: Tensor  # [rows, M]
    changes: Tensor  # [rows, N]: of the state, after the command.
    noise: Tensor  # [rows, observed]: added to the policy's features.
    moves: Tensor  # [rows, M]: what the policy is to imitate.
    outcomes: Tensor  # [rows, 2]: the reward and the reward-to-go.
    targets: Tensor  # [rows, D] tokens: of the changes, the moves, the reward, the reward-to-go.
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

    def forward(self, windows: Tensor, commands: Tensor) -> Tensor:
        """Map windows [rows, W] and commands [rows, M] to the state's change [rows, N]."""
        features = self.features(torch.cat([windows, commands], dim=1))
        line = torch.addmm(self.intercept, features, self.line)
        line = line.addcmul(*(features @ self.factors).chunk(2, dim=1))
        return torch.addcmul(line, self.net(features), self.residual_scale)


class Policy(nn.Module):
    """Predicts the logs' moves from the state, each token given those before it.

    It reads no past command, or it would only copy the last one. An absolute command may have any
    distribution. A relative one has one peak of a fixed width: otherwise "no change", being exact,
    would be likelier than any one of the many ways to move on.

    It also predicts a normal distribution of the whole move, from which `reward` draws. Its mean is
    free of the noise in the logs, which the likeliest token is not.
    """

    scaled_moves: Tensor  # [M, V]: each token's move, at unit scale.
    move_mean: Tensor  # [M]
    move_scale: Tensor  # [M]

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
        self.register_buffer("scaled_moves", scaled, persistent=False)
        self.register_buffer("move_mean", centres.mean(dim=1), persistent=False)
        self.register_buffer("move_scale", scale, persistent=False)

    def normal(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Map the network's output [rows, 64] to the moves' mean and spread [rows, M]."""
        mean, log_spread = self.normal_head(hidden.relu()).chunk(2, dim=1)
        spread = log_spread.clamp(*LOG_SPREADS).exp()
        return self.move_mean.addcmul(mean, self.move_scale), spread * self.move_scale

    def forward(self, hidden: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Given each token [rows, M] before it, predict each move as absolute and as relative.

        Return log-probabilities [M, rows, V], and the likeliest moves [rows, M].
        """
        inputs = self.scaled_moves.gather(1, tokens.T)[..., None] * self.token_inputs[:, None]
        hidden = (hidden + inputs.cumsum(dim=0) - inputs).relu()  # [M, rows, 64]
        peaks = torch.baddbmm(self.peaks.bias[:, None, None], hidden, self.peaks.weight[..., None])
        return self.heads(hidden), peaks[..., 0].T * self.move_scale


class Outcome(nn.Module):
    """Predicts the mean reward and reward-to-go, and whether the episode ends."""

    mean: Tensor  # [3]: of what it predicts,
    scale: Tensor  # and its spread.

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


class Compact(Model):
    """`memory` is how many of the state's past changes the networks read.

    `error_net`, if there is one, is fitted to the dynamics' errors once the others are trained.
    """

    batch_size = 512
    learning_rate = 3e-3
    networks: ClassVar = {
        ("dynamics.",): LOSS_NAMES[:1],
        ("policy.",): LOSS_NAMES[1:2],
        ("outcome.",): LOSS_NAMES[2:],
    }
    relative: Tensor  # [M] bool
    logged_moves: Tensor  # [PROPOSAL_POOL, M]: a sample from wherever the robot was driven.
    usual_move_change: Tensor  # [M]: how much the logs' moves differed from tick to tick.

    def __init__(
        self,
        info: ModelInfo,
        tokenizer: Tokenizer,
        width: int,
        dynamics_width: int,
        outcome_width: int,
        memory: int,
        dynamics_layers: int = 2,
        error_width: int = 0,
    ) -> None:
        super().__init__(info, tokenizer)
        if info.profile is None or not memory < info.context_size > 1:
            raise ValueError("it has no robot profile, or too short a context")
        if dynamics_layers not in (2, 3):
            raise ValueError("its dynamics have neither two layers nor three")
        layout, self.profile = self.layout, info.profile
        self._dynamics_layers, widths = dynamics_layers, [dynamics_width] * dynamics_layers
        self.window = WindowLayout(layout.state_dim, layout.action_dim, memory, info.context_size)
        self.dynamics = Dynamics(self.window, widths, tokenizer.edges[layout.state_slots])
        self.policy = Policy(self.window, width, tokenizer, layout.action_slots)
        self.outcome = Outcome(self.window, outcome_width, tokenizer.edges[layout.reward_slot :])
        features = self.window.observed + layout.action_dim
        self.error_net = mlp(features, error_width, error_width, 1) if error_width else None
        self.register_buffer("relative", torch.tensor(self.profile.relative), persistent=False)
        self.register_buffer("logged_moves", torch.zeros(PROPOSAL_POOL, layout.action_dim))
        self.register_buffer("usual_move_change", torch.ones(layout.action_dim))

    def learning_rate_of(self, name: str) -> float:
        is_deep = name.startswith("dynamics.net.") and self._dynamics_layers > 2
        return _DEEP_LEARNING_RATE if is_deep else self.learning_rate

    def update_profile(self, **changes: Any) -> None:
        self.profile = replace(self.profile, **changes)
        self.info = replace(self.info, profile=self.profile)

    def forward(self, batch: Batch, asked: Tensor) -> tuple[Tensor, Tensor]:
        """Return the log-probabilities of the tokens `asked` [k, rows, D], each given the targets
        before it, and the losses [rows, D + 1] of the numbers on which the networks place them."""
        dynamics, policy, layout = self.dynamics, self.policy, self.layout
        state, action, rest = asked.split([layout.state_dim, layout.action_dim, 2], dim=2)
        changes = dynamics(batch.windows, batch.commands)
        hidden = policy.net(policy.features(batch.windows[:, : self.window.observed]) + batch.noise)
        absolute, moves = policy(hidden, batch.targets[:, layout.action_slots])
        absolute = absolute.gather(2, action.transpose(0, 2)).transpose(0, 2)
        outcomes, end_logits = self.outcome(batch.windows, batch.commands).split([2, 1], dim=1)
        log_probs = [
            dynamics.bins.log_prob(changes, state),
            policy.bins.log_prob(moves, action).where(self.relative, absolute),
            self.outcome.bins.log_prob(outcomes, rest),
        ]

        mean, spread = policy.normal(hidden)
        normal_loss = ((batch.moves - mean) / spread).square() / 2
        normal_loss = (normal_loss + (spread / policy.move_scale).log()) * self.info.has_reward
        # Its plain gradient gives up on the mean wherever that is hard to fit, as where the logs
        # switch sides. This is the β-NLL of Seitzer and others (2022), with its value unchanged.
        normal_loss = normal_loss.detach().lerp(normal_loss, (spread / spread.mean(dim=0)).detach())
        # An absolute error places a peak at the median, which outliers and rare waits leave alone.
        losses = [
            (changes - batch.changes).abs() / dynamics.residual_scale,
            (moves - batch.moves).abs() / policy.move_scale * self.relative + normal_loss,
            ((outcomes - batch.outcomes) / self.outcome.scale[:2]).square(),
            functional.binary_cross_entropy_with_logits(end_logits, batch.ends, reduction="none"),
        ]
        return torch.cat(log_probs, dim=2), torch.cat(losses, dim=1)

    def losses(self, batch: Batch) -> Tensor:
        log_probs, errors = self(batch, batch.targets[None])
        slots = self.layout.reward_slot
        weights = torch.cat([batch.weights, batch.weights[:, slots, None]], dim=1)  # The ending's.
        tokens, outcomes, end = (errors * weights).mean(dim=0).split([slots, 2, 1])
        # The root, or the reward, whose error is small, would count for nothing beside the rest.
        numbers = torch.cat([tokens, (outcomes + 1e-8).sqrt(), end])
        return numbers - functional.pad((log_probs[0] * batch.weights).mean(dim=0), (0, 1))

    def expected_error(self, windows: Tensor, commands: Tensor) -> Tensor:
        """Return how wrong the dynamics will be [rows], as a share more or less than usual."""
        assert self.error_net
        return self.error_net(self.outcome.features(torch.cat([windows, commands], dim=1)))[:, 0]

    def commands(self, windows: Tensor, moves: Tensor) -> Tensor:
        """Map windows [rows, W] and moves [rows, M] to commands [rows, M], with no limits."""
        return moves + self.window.last_command(windows) * self.relative

    def moves(self, windows: Tensor, commands: Tensor) -> Tensor:
        """The inverse of `commands`."""
        if not any(self.profile.relative):
            return commands
        return commands - self.window.last_command(windows) * self.relative

    def decode(self, tokens: Tensor, slots: slice) -> Tensor:
        """Return the values [rows, slots] of those slots of transitions' tokens [rows, D]."""
        return self.centres[slots].T.gather(0, tokens[:, slots])

    def decoder_bytes(self, max_rows: int, context_size: int) -> int:
        return 4 * max_rows * (8 * self.window.size + 4 * max(self.info.architecture.values()))
