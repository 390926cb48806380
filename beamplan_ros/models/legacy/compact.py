"""Format 1 of `compact`: three small networks that each run once a transition."""

from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from beamplan_ros.models.bin_table import BinHeads
from beamplan_ros.models.decoder import PlainDecoder
from beamplan_ros.models.info import ModelInfo
from beamplan_ros.models.laplace import BinLaplace
from beamplan_ros.models.mlp import mlp
from beamplan_ros.models.model import LOSS_NAMES
from beamplan_ros.models.token_model import Batch, TokenModel
from beamplan_ros.tokens import Tokenizer, window_start

_ACTION_WIDTH = 64
_SHARPEST = 6.0  # Nats per bin: lets one bin take 99.5% of the probability.
_BINS_PER_UNIT = 8.0  # A typical step's change of bin, so that the outputs are of order one.


class Prediction(NamedTuple):
    """Each token of a window's newest transition, given those before it."""

    state: BinLaplace  # [rows, N]
    rest: Tensor  # [M + 2, rows, V] log-probabilities: action, reward, reward-to-go.
    end_logit: Tensor  # [rows]


class LegacyCompact(TokenModel):
    """Predicts the state from the window; the action, and then its outcome, from recent states.

    `width` sizes the networks. `memory` is how many past states, beside the present one, the action
    and the outcome depend on.
    """

    batch_size = 512
    learning_rate = 3e-3
    one_shape = True
    networks: ClassVar = {
        ("state_net.",): LOSS_NAMES[:1],
        ("action_",): LOSS_NAMES[1:2],
        ("outcome_", "end_head."): LOSS_NAMES[2:],
    }

    def __init__(self, info: ModelInfo, tokenizer: Tokenizer, width: int, memory: int) -> None:
        super().__init__(info, tokenizer)
        layout, in_use = self.layout, tokenizer.in_use
        self.memory = memory
        self.past_size = info.context_size - 1

        seen = layout.state_dim + memory * (layout.state_dim + 1)
        self.state_net = mlp(self.past_size * layout.size, width, width, 2 * layout.state_dim)
        self.action_net = mlp(seen, width, width, _ACTION_WIDTH)
        self.action_inputs = nn.Parameter(torch.randn(layout.action_dim, _ACTION_WIDTH) * 0.1)
        self.action_heads = BinHeads(in_use[layout.action_slots], _ACTION_WIDTH)
        self.outcome_net = mlp(seen + layout.action_dim, width, width // 2).append(nn.ReLU(True))
        self.outcome_heads = BinHeads(in_use[layout.reward_slot :], width // 2)
        self.end_head = nn.Linear(width // 2, 1)
        nn.init.constant_(self.end_head.bias, -6.0)

    def forward(self, window: Tensor) -> Prediction:
        """window: [rows, c, D] tokens, with blank transitions first where the past is shorter."""
        layout = self.layout
        features = self.features(window)
        past, present = features[:, :-1], features[:, -1]
        seen = self.with_memory(past, present[:, layout.state_slots])
        action = present[:, layout.action_slots]

        told = action.T[..., None] * self.action_inputs[:, None]  # [M, rows, 64]
        earlier = torch.cat([torch.zeros_like(told[:1]), told[:-1].cumsum(dim=0)])
        outcome = self.outcome_net(torch.cat([seen, action], dim=1))
        rest = [
            self.action_heads((self.action_net(seen) + earlier).relu()),
            self.outcome_heads(outcome.expand(2, -1, -1)),
        ]
        state = self.next_state(past, window[:, -2, layout.state_slots])
        return Prediction(state, torch.cat(rest), self.end_head(outcome)[:, 0].float())

    def features(self, transitions: Tensor) -> Tensor:
        """Map tokens [..., D] to scaled values. The reward-to-go's place says "not blank"."""
        features = self.scaled(transitions)
        features[..., self.layout.value_slot] = transitions[..., 0] != self.tokenizer.blank
        return features

    def with_memory(self, past: Tensor, present: Tensor) -> Tensor:
        """Put the states of `past` [rows, c - 1, D] before `present` [rows, N or N + M].

        Past actions are left out, or the action would be predicted by copying the last one.
        """
        if self.memory == 0:
            return present
        states, recent = self.layout.state_slots, past[:, -self.memory :]
        there = recent[..., self.layout.value_slot, None]
        change = (present[:, None, states] - recent[..., states]) * (2 * there)
        return torch.cat([change.flatten(1), there.flatten(1), present], dim=1)

    def next_state(self, past: Tensor, last_state: Tensor) -> BinLaplace:
        """past: [rows, c - 1, D] features. last_state: [rows, N] tokens."""
        change, sharpness = self.state_net(past.flatten(1)).float().chunk(2, dim=1)
        peak = (last_state + _BINS_PER_UNIT * change).clamp(0, self.info.bins - 1)
        return BinLaplace(peak, _SHARPEST * (sharpness - 3).sigmoid() + 0.01, self.info.bins)

    @property
    def training_window(self) -> range:
        return range(-self.past_size, 1)

    def losses(self, batch: Batch) -> Tensor:
        state_dim = self.layout.state_dim
        prediction = self(batch.inputs)
        targets = batch.targets[:, -1]
        has_past = batch.inputs[:, -2, :1] != self.tokenizer.blank
        state = prediction.state.log_prob(targets[:, :state_dim]) * has_past
        rest = prediction.rest.gather(2, targets[:, state_dim:].T[..., None])[..., 0].T
        tokens = -(torch.cat([state, rest], dim=1) * batch.weights[:, -1]).mean(dim=0)
        end = functional.binary_cross_entropy_with_logits(prediction.end_logit, batch.ends[:, -1])
        return torch.cat([tokens, end[None]])

    def next_log_probs(self, tokens: Tensor) -> Tensor:
        slot = tokens.shape[1] % self.layout.size
        prediction = self(self.as_window(tokens))
        if slot >= self.layout.state_dim:
            return prediction.rest[slot - self.layout.state_dim]
        every_bin = torch.arange(self.info.bins, device=tokens.device)
        return prediction.state.log_prob(every_bin[:, None, None])[..., slot].T

    def end_probability(self, tokens: Tensor) -> Tensor:
        return self(self.as_window(tokens)).end_logit.sigmoid()

    def as_window(self, tokens: Tensor) -> Tensor:
        """Fill tokens [rows, length] out with blanks to [rows, c, D], the next token's last."""
        size, context_size = self.layout.size, self.info.context_size
        padding = (context_size * size, size - tokens.shape[1] % size)
        padded = functional.pad(tokens, padding, value=self.tokenizer.blank)
        return padded.unflatten(1, (-1, size))[:, -context_size:]

    def plain_decoder(self, context_size: int) -> PlainDecoder:
        size = self.layout.size

        def next_log_probs(tokens: Tensor) -> Tensor:
            # A state's first token pushes the oldest transition out, so it is predicted without.
            start = window_start(tokens.shape[1] + 1, size, context_size)
            return self.next_log_probs(tokens[:, start:])

        return PlainDecoder(next_log_probs, size, context_size, self.end_probability)

    def decoder_bytes(self, max_rows: int, context_size: int) -> int:
        window = self.info.context_size * self.layout.size
        return 4 * max_rows * (6 * window + 4 * self.info.architecture["width"])
