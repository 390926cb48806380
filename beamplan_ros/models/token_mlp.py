"""Three MLPs that read tokens, and each run once a transition. Format 1 calls this `compact`."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from beamplan_ros.models.bin_table import BinHeads
from beamplan_ros.models.decoder import Decoder, PlainDecoder
from beamplan_ros.models.info import ModelInfo
from beamplan_ros.models.laplace import BinLaplace
from beamplan_ros.models.mlp import mlp
from beamplan_ros.models.token_model import TokenModel
from beamplan_ros.tokens import Tokenizer, window_start

_ACTION_WIDTH = 64
_SHARPEST = 6.0  # Nats per bin: lets one bin take 99.5% of the probability.
_BINS_PER_UNIT = 8.0  # A typical step's change of bin, so that the outputs are of order one.


class Prediction(NamedTuple):
    """Each token of a window's newest transition, given those before it."""

    state: BinLaplace  # [rows, N]
    rest: Tensor  # [M + 2, rows, V] log-probabilities: action, reward, reward-to-go.
    end_logit: Tensor  # [rows]


class TokenMlp(TokenModel):
    """Predicts the state from the window; the action, and then its outcome, from recent states.

    `width` sizes the networks. `memory` is how many past states, beside the present one, the action
    and the outcome depend on.
    """

    one_shape = True

    def __init__(self, info: ModelInfo, tokenizer: Tokenizer, width: int, memory: int) -> None:
        super().__init__(info, tokenizer)
        self.add_drift_net()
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

    def new_decoder(self, context_size: int) -> Decoder:
        return TokenMlpDecoder(self, context_size)

    def new_plain_decoder(self, context_size: int) -> PlainDecoder:
        size = self.layout.size

        def next_log_probs(tokens: Tensor) -> Tensor:
            # A state's first token pushes the oldest transition out, so it is predicted without.
            start = window_start(tokens.shape[1] + 1, size, context_size)
            return self.next_log_probs(tokens[:, start:])

        return PlainDecoder(next_log_probs, size, context_size, self.end_probability)

    def decoder_bytes(self, max_rows: int, context_size: int) -> int:
        window = self.info.context_size * self.layout.size
        return 4 * max_rows * (6 * window + 4 * self.info.architecture["width"])


class TokenMlpDecoder(Decoder):
    """Runs each network once a transition, and reorders beams without moving its results.

    The past and a network's result stay in the row order in which they were made, and `_origin`
    [rows] maps the present rows back to that order.
    """

    def __init__(self, model: TokenMlp, context_size: int) -> None:
        self._model = model
        self._layout = model.layout
        self._context_size = context_size
        self._heads = model.action_heads.frozen() + model.outcome_heads.frozen()
        self._every_bin = torch.arange(float(model.info.bins), device=model.device)
        scaled_actions = model.scaled_centres[self._layout.action_slots]
        # What each action token adds to the hidden state of those after it: M of [V + 1, 64].
        self._told = (scaled_actions[..., None] * model.action_inputs.detach()[:, None]).unbind()

    def start(self, context: Tensor) -> None:
        size, state_dim = self._layout.size, self._layout.state_dim
        context = context[window_start(len(context) + 1, size, self._context_size) :]
        window = self._model.as_window(context[None])
        self._origin: Tensor | None = None
        self._result: Tensor | None = None
        given = len(context) % size
        # `_tokens` [rows, D] is the transition being made, or else the one just finished, and
        # `_past` [rows, c - 1, D] holds the features of those before it.
        if given >= state_dim:
            self._past = self._model.features(window[:, :-1])
            self._tokens = window[:, -1]
            self._begin_action()
        else:
            self._past = self._model.features(window[:, :-1].roll(1, dims=1))
            self._tokens = window[:, -2]
            self._slot = 0
        for token in context[len(context) - given + self._slot :]:
            self.append(token[None])

    def logits(self) -> Tensor:
        layout, slot = self._layout, self._slot
        if slot < layout.state_dim:
            return self.log_probs()
        hidden = self._hidden.relu() if slot < layout.reward_slot else self._outcome()
        return functional.linear(hidden, *self._heads[slot - layout.state_dim]).float()

    def log_probs(self) -> Tensor:
        if self._slot >= self._layout.state_dim:
            return super().log_probs()
        peak, fall, height = self._to_rows(self._state_terms()[self._slot]).unbind(dim=1)
        return (self._every_bin - peak).abs_().mul_(fall).add_(height)

    def append(self, tokens: Tensor) -> None:
        layout, slot = self._layout, self._slot
        if slot == 0:
            self._state_terms()  # They need the last transition, which is about to be overwritten.
        self._tokens[:, slot] = tokens
        self._slot = (slot + 1) % layout.size
        if self._slot == layout.state_dim:
            self._begin_action()
        elif self._slot in (0, layout.reward_slot):
            self._result = None
        elif layout.state_dim <= slot < layout.reward_slot:
            told = self._told[slot - layout.state_dim].index_select(0, tokens)
            self._hidden: Tensor = told.add_(self._hidden)

    def select(self, rows: Tensor) -> None:
        self._tokens = self._tokens.index_select(0, rows)
        self._origin = rows if self._origin is None else self._origin.index_select(0, rows)
        if self._layout.state_dim <= self._slot < self._layout.reward_slot:
            self._hidden = self._hidden.index_select(0, rows)

    def end_probability(self) -> Tensor:
        return self._model.end_head(self._outcome()).view(-1).float().sigmoid()

    def append_likeliest_state(self, state_dim: int) -> Tensor:
        if self._result is not None:  # Someone has asked about the state, so the past has slid.
            return super().append_likeliest_state(state_dim)
        state = self._slide().likeliest()
        self._tokens[:, :state_dim] = state
        self._begin_action()
        return state

    def _to_rows(self, made: Tensor) -> Tensor:
        return made if self._origin is None else made.index_select(0, self._origin)

    def _reorder_past(self) -> None:
        self._past = self._to_rows(self._past)
        self._origin = None

    def _slide(self) -> BinLaplace:
        """Move the finished transition into the past, and predict the state after it."""
        self._reorder_past()
        newest = self._model.features(self._tokens)[:, None]
        self._past = torch.cat([self._past[:, 1:], newest], dim=1)
        if unseen := self._model.info.context_size - self._context_size:
            self._past[:, :unseen] = 0
        return self._model.next_state(self._past, self._tokens[:, self._layout.state_slots])

    def _state_terms(self) -> Tensor:
        """Return the peaks, negated sharpnesses and log-heights [N, rows, 3, 1]."""
        if self._result is None:
            state = self._slide()
            terms = [state.peak.T, -state.sharpness.T, state.log_height().T]
            self._result = torch.stack(terms, dim=2)[..., None]
        return self._result

    def _begin_action(self) -> None:
        # At once rather than on demand, since the rows are about to multiply into proposals.
        self._slot = self._layout.state_dim
        self._result = None
        self._hidden = self._model.action_net(self._seen(self._slot))  # [rows, 64]

    def _outcome(self) -> Tensor:
        """Return the hidden state [rows, width / 2] behind reward, reward-to-go and ending."""
        if self._result is None:
            self._result = self._model.outcome_net(self._seen(self._layout.reward_slot))
        return self._to_rows(self._result)

    def _seen(self, tokens: int) -> Tensor:
        """Return a network's input, given the transition's first `tokens` tokens."""
        self._reorder_past()
        return self._model.with_memory(self._past, self._model.scaled(self._tokens[:, :tokens]))
