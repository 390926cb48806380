"""The fast decoder of format 1's `compact`."""

import torch
from torch import Tensor
from torch.nn import functional

from beamplan_ros.models.decoder import Decoder
from beamplan_ros.models.laplace import BinLaplace
from beamplan_ros.models.legacy.compact import LegacyCompact
from beamplan_ros.tokens import window_start


class LegacyCompactDecoder(Decoder):
    """Runs each network once a transition, and reorders beams without moving its results.

    The past and a network's result stay in the row order in which they were made, and `_origin`
    [rows] maps the present rows back to that order.
    """

    def __init__(self, model: LegacyCompact, context_size: int) -> None:
        self._model, self._layout, self._context_size = model, model.layout, context_size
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
            self._past, self._tokens = self._model.features(window[:, :-1]), window[:, -1]
            self._begin_action()
        else:
            self._past = self._model.features(window[:, :-1].roll(1, dims=1))
            self._tokens, self._slot = window[:, -2], 0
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
        self._past, self._origin = self._to_rows(self._past), None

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
        self._slot, self._result = self._layout.state_dim, None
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
