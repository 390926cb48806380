"""`compact`'s policy: the logs' actions given the state, as tokens and as a normal distribution."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from beamplan_ros.models.features import Features
from beamplan_ros.models.laplace import PeakedBins
from beamplan_ros.models.mlp import mlp
from beamplan_ros.models.window import WindowLayout
from beamplan_ros.tokens import Tokenizer

ACTION_WIDTH = 64
LOG_STDS = (-4.0, 1.0)  # The bounds of an action's, at unit scale.
# In standard deviations of the action. It is fixed and wide, so that noise makes no second mode.
_MODE_SCALE = 0.5
_LOG_WEIGHT = 0.1  # Of a logarithm's squared change, beside an action's.


class ActionDecoder(ABC):
    """An action token by token. A context [rows, k] holds all that the next token depends on."""

    @abstractmethod
    def begin(self, hidden: Tensor) -> Tensor:
        """Map the policy's hidden state [rows, 64] to the first token's context."""

    @abstractmethod
    def log_probs(self, context: Tensor, index: int) -> Tensor:
        """Return a new tensor [rows, V] for the action's token `index`."""

    @abstractmethod
    def after_token(self, context: Tensor, index: int, tokens: Tensor) -> Tensor:
        """Return the context after `tokens` [rows]."""


class Policy(nn.Module, ABC):
    """It reads no past command, or it would only copy the last one.

    `likelihood` searches its tokens, and `reward` draws from its `proposal`.
    """

    whitening: Tensor  # [features, features]
    action_mean: Tensor  # [M]
    action_scale: Tensor  # [M]

    def __init__(
        self, window: WindowLayout, width: int, tokenizer: Tokenizer, slots: slice, truncated: bool
    ) -> None:
        super().__init__()
        self.features = Features(window.observed, window.observed)
        self.register_buffer("whitening", torch.eye(window.observed))
        self.net = mlp(window.observed, width, width, ACTION_WIDTH)
        self.normal_head = nn.Linear(ACTION_WIDTH, 2 * window.action_dim)
        self.bins = PeakedBins(tokenizer.edges[slots], truncated)
        centres = torch.from_numpy(tokenizer.centres[slots])
        scale = centres.std(dim=1, correction=0)
        self.register_buffer("action_mean", centres.mean(dim=1), persistent=False)
        self.register_buffer("action_scale", torch.where(scale > 0, scale, 1), persistent=False)

    def hidden(self, windows: Tensor, noise: Tensor | None = None) -> Tensor:
        """Map windows [rows, W] to the hidden state [rows, 64]. `noise` joins the features."""
        return self.net(self.whitened(windows, noise))

    def whitened(self, windows: Tensor, noise: Tensor | None = None) -> Tensor:
        """Map windows [rows, W] to what its network reads [rows, features]."""
        features = self.features(windows[:, : len(self.features.weight)])
        return (features if noise is None else features + noise) @ self.whitening

    def normal(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Map the hidden state [rows, 64] to the actions' mean and standard deviation [rows, M]."""
        mean, log_std = self.normal_head(hidden.relu()).chunk(2, dim=1)
        std = log_std.clamp(*LOG_STDS).exp()
        return self.action_mean.addcmul(mean, self.action_scale), std * self.action_scale

    def proposal(self, hidden: Tensor, mode_share: float) -> tuple[Tensor, Tensor]:
        """Return the centre and the standard deviation [rows, M] of what `reward` draws.

        The centre lies `mode_share` of the way from the mean to the heaviest mode, if any.
        """
        return self.normal(hidden)

    @abstractmethod
    def forward(
        self, hidden: Tensor, actions: Tensor, tokens: Tensor, asked: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Given logged actions [rows, M] and their tokens, return what training needs.

        That is the log-probabilities of the tokens `asked` [k, rows, M], each given the logged
        ones before it, and the losses [rows, M] of the numbers on which it places them.
        """

    @abstractmethod
    def decoder(self) -> ActionDecoder:
        """Return one for its present weights."""


class MixturePolicy(Policy):
    """A few modes, each a whole action, which are fitted as a mixture of Laplace distributions.

    A token is as likely as the likeliest mode makes it, relative to that mode's weight. So the best
    action scores the same in every state. Otherwise the likeliest plan would head for the states
    in which the policy is surest, and do worse than the policy alone.
    """

    def __init__(
        self, window: WindowLayout, width: int, tokenizer: Tokenizer, slots: slice, modes: int
    ) -> None:
        super().__init__(window, width, tokenizer, slots, truncated=False)
        self.count = modes
        self.head = nn.Linear(ACTION_WIDTH, modes * (1 + window.action_dim))

    def modes(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Map the hidden state [rows, 64] to logits [rows, K] and actions [rows, K, M]."""
        logits, actions = self.head(hidden.relu()).tensor_split([self.count], dim=1)
        actions = actions.unflatten(1, (self.count, -1))
        return logits, self.action_mean.addcmul(actions, self.action_scale)

    def proposal(self, hidden: Tensor, mode_share: float) -> tuple[Tensor, Tensor]:
        logits, modes = self.modes(hidden)
        heaviest = modes.take_along_dim(logits.argmax(dim=1)[:, None, None], dim=1)[:, 0]
        mean, std = self.normal(hidden)
        return mean.lerp(heaviest, mode_share), std

    def distance(self, hidden: Tensor, other: "MixturePolicy", others_hidden: Tensor) -> Tensor:
        """Return the mean square [rows] by which its outputs differ, at unit scale."""
        (mean, log_std), (logits, modes) = (
            (head(hidden.relu()) - others(others_hidden.relu())).tensor_split([size], dim=1)
            for head, others, size in (
                (self.normal_head, other.normal_head, len(self.action_scale)),
                (self.head, other.head, self.count),
            )
        )
        weights = other.modes(others_hidden)[0].softmax(dim=1)
        of_modes = modes.unflatten(1, (self.count, -1)).square().mean(dim=2)
        of_modes = (weights * (of_modes + _LOG_WEIGHT * logits.square())).sum(dim=1)
        return (of_modes + (mean.square() + _LOG_WEIGHT * log_std.square()).mean(dim=1)) / 2

    def forward(
        self, hidden: Tensor, actions: Tensor, tokens: Tensor, asked: Tensor
    ) -> tuple[Tensor, Tensor]:
        logits, modes = self.modes(hidden)
        distances = ((modes - actions[:, None]).abs() / self.action_scale).sum(dim=2)
        loss = -(logits.log_softmax(dim=1) - distances / _MODE_SCALE).logsumexp(dim=1)
        peaks = self.bins.peaks(modes.flatten(0, 1)).T.reshape(modes.shape)
        logged = self.bins.around(peaks, tokens[:, None]).detach()  # [rows, K, M]
        weights = logits.detach()[..., None] + logged.cumsum(dim=2) - logged
        weights = weights - weights.amax(dim=1, keepdim=True)
        log_probs = (weights + self.bins.around(peaks, asked[:, :, None])).amax(dim=2)
        return log_probs, (loss / actions.shape[1])[:, None].expand_as(actions)

    def decoder(self) -> ActionDecoder:
        return _MixtureDecoder(self)


class _MixtureDecoder(ActionDecoder):
    """A context [rows, K, 1 + M] holds each mode's log-weight, and then its bins."""

    def __init__(self, policy: MixturePolicy) -> None:
        self._policy = policy
        self._tables = policy.bins.tables().detach()

    def begin(self, hidden: Tensor) -> Tensor:
        logits, modes = self._policy.modes(hidden)
        peaks = self._policy.bins.peaks(modes.flatten(0, 1)).T.reshape(modes.shape)
        return torch.cat([logits[..., None], peaks.float()], dim=2)

    def log_probs(self, context: Tensor, index: int) -> Tensor:
        weights = context[..., :1] - context[..., :1].amax(dim=1, keepdim=True)
        return (self._tables[index, context[..., 1 + index].long()] + weights).amax(dim=1)

    def after_token(self, context: Tensor, index: int, tokens: Tensor) -> Tensor:
        found = self._tables[index, context[..., 1 + index].long(), tokens[:, None]]
        return torch.cat([context[..., :1] + found[..., None], context[..., 1:]], dim=2)
