"""The fast decoder of `compact`."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional

from beamplan_ros.models.decoder import Decoder
from beamplan_ros.tokens.layout import window_start

if TYPE_CHECKING:
    from beamplan_ros.models.compact import Compact


class CompactDecoder(Decoder):
    """Runs each network once a transition, and reorders beams without moving its results.

    A transition has three stages: state, action and outcome. What a stage computes stays in the row
    order that it began with, and `_origin` [rows] maps the present rows back to that order.
    """

    def __init__(self, model: "Compact", context_size: int) -> None:
        self._model, self._layout, self._context_size = model, model.layout, context_size
        self._heads = model.action_heads.frozen() + model.outcome_heads.frozen()
        self._every_bin = torch.arange(float(model.info.bins), device=model.device)
        scaled_actions = model.scaled_centres[self._layout.action_slots]
        # What each action token adds to the hidden state of those after it: [M, V + 1, 64].
        self._told = scaled_actions[..., None] * model.action_inputs.detach()[:, None]

    def start(self, context: Tensor) -> None:
        size = self._layout.size
        context = context[window_start(len(context) + 1, size, self._context_size) :]
        window = self._model.as_window(context[None])
        self._past = self._model.features(window[:, :-1])  # [stage rows, c - 1, D]
        self._tokens = window[:, -2].clone()  # [rows, D]; each slot's newest token.
        self._slot = 0
        self._begin_stage()
        for token in context[len(context) - len(context) % size :]:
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
            self._state_terms()  # They need the last state, which is about to be overwritten.
        self._tokens[:, slot] = tokens
        self._slot = (slot + 1) % layout.size
        if self._slot == layout.state_dim:
            self._begin_action()
        elif self._slot == layout.reward_slot:
            self._begin_stage()
        elif self._slot == 0:
            self._slide()
        elif layout.state_dim <= slot < layout.reward_slot:
            self._hidden = self._hidden + self._told[slot - layout.state_dim].index_select(
                0, tokens
            )

    def select(self, rows: Tensor) -> None:
        self._tokens = self._tokens.index_select(0, rows)
        self._origin = rows if self._origin is None else self._origin.index_select(0, rows)
        if self._layout.state_dim <= self._slot < self._layout.reward_slot:
            self._hidden = self._hidden.index_select(0, rows)

    def end_probability(self) -> Tensor:
        return self._model.end_head(self._outcome())[:, 0].float().sigmoid()

    def append_likeliest_state(self, state_dim: int) -> Tensor:
        last_state = self._tokens[:, :state_dim]
        state = self._model.next_state(self._to_rows(self._past), last_state).likeliest()
        last_state.copy_(state)
        self._slot = state_dim
        self._begin_action()
        return state

    def _to_rows(self, staged: Tensor) -> Tensor:
        return staged if self._origin is None else staged.index_select(0, self._origin)

    def _begin_stage(self) -> None:
        if self._slot:
            self._past = self._to_rows(self._past)
        self._origin: Tensor | None = None
        self._result: Tensor | None = None

    def _state_terms(self) -> Tensor:
        """Return the peaks, negated sharpnesses and log-heights [N, stage rows, 3, 1]."""
        if self._result is None:
            self._past, self._origin = self._to_rows(self._past), None
            state = self._model.next_state(self._past, self._tokens[:, self._layout.state_slots])
            terms = [state.peak.T, -state.sharpness.T, state.log_height().T]
            self._result = torch.stack(terms, dim=2)[..., None]
        return self._result

    def _begin_action(self) -> None:
        # At once rather than on demand, since the rows are about to multiply into proposals.
        self._begin_stage()
        self._hidden: Tensor = self._model.action_net(self._seen()[0])  # [rows, 64]

    def _outcome(self) -> Tensor:
        """Return the hidden state [rows, width / 2] behind reward, reward-to-go and ending."""
        if self._result is None:
            self._begin_stage()
            self._result = self._model.outcome_net(torch.cat(self._seen(), dim=1))
        return self._to_rows(self._result)

    def _seen(self) -> tuple[Tensor, Tensor]:
        """Return the features of the recent states and of the action."""
        present = self._model.features(self._tokens)
        states = self._model.recent_states(self._past, present[:, self._layout.state_slots])
        return states, present[:, self._layout.action_slots]

    def _slide(self) -> None:
        newest = self._model.features(self._tokens)[:, None]
        self._past = torch.cat([self._to_rows(self._past)[:, 1:], newest], dim=1)
        if unseen := self._model.info.context_size - self._context_size:
            self._past[:, :unseen] = 0
        self._begin_stage()
