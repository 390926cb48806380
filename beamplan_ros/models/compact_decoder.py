"""Format 2's networks token by token, for the beam search."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from beamplan_ros.models.compact import Batch, Compact
from beamplan_ros.models.decoder import Continuations

# From windows [rows, W] and the moves [rows, M] that are wanted to the commands [rows, M] sent.
Actuator = Callable[[Tensor, Tensor], Tensor]


class Heads:
    """A model's output heads, with all that depends on the weights alone worked out once."""

    def __init__(self, model: Compact) -> None:
        self._model, policy = model, model.policy
        # [D, V, V]: log-probabilities for each slot and peak. An absolute command's go unused.
        self.tables = torch.cat(
            [it.bins.tables() for it in (model.dynamics, policy, model.outcome)]
        ).detach()
        self.token_inputs = policy.scaled_moves[..., None] * policy.token_inputs.detach()[:, None]
        # For each action token, the weight and the bias of its logits, or of a relative one's peak.
        self.layers = policy.heads.frozen()
        for index in np.flatnonzero(model.profile.relative):
            peak = (
                it.detach()[index, None] * policy.move_scale[index]
                for it in policy.peaks.parameters()
            )
            self.layers[index] = next(peak), next(peak)

    def begin_action(self, windows: Tensor) -> Tensor:
        """Return the policy's hidden state [rows, 64] before an action's first token."""
        policy = self._model.policy
        return policy.net(policy.features(windows[:, : self._model.window.observed]))

    def action_log_probs(self, hidden: Tensor, index: int) -> Tensor:
        """Return a new tensor [rows, V] for the action's token `index`."""
        model, outputs = self._model, functional.linear(hidden.relu(), *self.layers[index])
        if not model.profile.relative[index]:
            return outputs.log_softmax(dim=1)
        peaks = torch.bucketize(outputs[:, 0], model.policy.bins.edges[index], right=True)
        return self.tables[model.layout.state_dim + index].index_select(0, peaks)

    def after_token(self, hidden: Tensor, index: int, tokens: Tensor) -> Tensor:
        return self.token_inputs[index].index_select(0, tokens).add_(hidden)


class CompactDecoder(Continuations):
    """From a window [W] on: the action's tokens, the reward's, and then the next state's.

    Each network runs once a transition. Its result stays in the row order in which it was made,
    and `_origin` [rows] maps the present rows back to that order.
    """

    def __init__(
        self,
        model: Compact,
        heads: Heads,
        window: Tensor,
        actuator: Actuator,
        context_size: int,
        violates: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        """`violates` marks [rows] the windows that end a hypothesis, unless all of them do."""
        self._violates, self._live = violates, window.new_ones(1, dtype=torch.bool)
        self._model, self._heads, self._layout = model, heads, model.layout
        self._actuator, self._context_size = actuator, context_size
        self._tokens = window.new_zeros((1, model.layout.size), dtype=torch.long)
        self._windows, self._slot = window[None], model.layout.state_dim
        self._origin: Tensor | None = None
        self._hidden = heads.begin_action(self._windows)

    def log_probs(self) -> Tensor:
        layout, slot, heads = self._layout, self._slot, self._heads
        if not layout.state_dim <= slot < layout.reward_slot:
            index = slot if slot < layout.state_dim else slot - layout.action_dim
            return heads.tables[slot].index_select(0, self._to_rows(self._peaks[index]))
        log_probs = heads.action_log_probs(self._hidden, slot - layout.state_dim)
        if self._violates and slot == layout.state_dim:
            log_probs = log_probs.where(self._live[:, None], -torch.inf)
        return log_probs

    def select(self, rows: Tensor) -> None:
        self._tokens = self._tokens.index_select(0, rows)
        self._origin = rows if self._origin is None else self._origin.index_select(0, rows)
        if self._layout.state_dim <= self._slot < self._layout.reward_slot - 1:
            self._hidden = self._hidden.index_select(0, rows)

    def append(self, tokens: Tensor) -> None:
        layout, slot = self._layout, self._slot
        self._tokens[:, slot] = tokens
        self._slot = (slot + 1) % layout.size
        if self._slot == layout.state_dim:
            self._finish_state()
        elif self._slot == layout.reward_slot:
            self._finish_action()
        elif layout.state_dim <= slot < layout.reward_slot:
            self._hidden = self._heads.after_token(self._hidden, slot - layout.state_dim, tokens)

    def _finish_action(self) -> None:
        model = self._model
        self._windows, self._origin = self._to_rows(self._windows), None
        moves = model.decode(self._tokens, self._layout.action_slots)
        self._commands = self._actuator(self._windows, moves)
        changes = model.dynamics(self._windows, self._commands)
        outcomes = model.outcome(self._windows, self._commands)[:, :2]
        self._peaks = [*model.dynamics.bins.peaks(changes), *model.outcome.bins.peaks(outcomes)]

    def _finish_state(self) -> None:
        windows, commands = self._to_rows(self._windows), self._to_rows(self._commands)
        changes = self._model.decode(self._tokens, self._layout.state_slots)
        self._windows = self._model.window.slide(windows, commands, changes, self._context_size)
        self._hidden, self._origin = self._heads.begin_action(self._windows), None
        if self._violates:
            violating = self._violates(self._windows)
            self._live = ~violating | violating.all()

    def _to_rows(self, made: Tensor) -> Tensor:
        return made if self._origin is None else made.index_select(0, self._origin)


class PlainCompactDecoder(Continuations):
    """Runs the training pass for every token: the oracle, and the benchmark's baseline."""

    def __init__(self, model: Compact, window: Tensor, context_size: int) -> None:
        self._model, self._context_size = model, context_size
        self._tokens = window.new_zeros((1, model.layout.size), dtype=torch.long)
        self._windows, self._slot = window[None], model.layout.state_dim

    def log_probs(self) -> Tensor:
        model, zero = self._model, self._windows.new_zeros(len(self._windows), 1)
        batch = Batch(
            self._windows, self._commands(), zero, zero, zero, zero, self._tokens, zero, zero
        )
        every_token = torch.arange(model.info.bins, device=zero.device)
        asked = every_token[:, None, None].expand(-1, *self._tokens.shape)
        return model(batch, asked)[0][..., self._slot].T.contiguous()

    def select(self, rows: Tensor) -> None:
        self._tokens, self._windows = self._tokens[rows], self._windows[rows]

    def append(self, tokens: Tensor) -> None:
        model = self._model
        self._tokens[:, self._slot] = tokens
        self._slot = (self._slot + 1) % model.layout.size
        if self._slot == model.layout.state_dim:
            step = self._commands(), model.decode(self._tokens, model.layout.state_slots)
            self._windows = model.window.slide(self._windows, *step, self._context_size)

    def _commands(self) -> Tensor:
        moves = self._model.decode(self._tokens, self._model.layout.action_slots)
        return self._model.commands(self._windows, moves)
