"""Models that read tokens, whose state tokens are bins of the values, and their rollouts."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from beamplan_ros.models.bf16 import Bf16Decoder
from beamplan_ros.models.decoder import Decoder, PlainDecoder
from beamplan_ros.models.info import ModelInfo
from beamplan_ros.models.mlp import mlp
from beamplan_ros.models.model import Model
from beamplan_ros.models.rollouts import (
    Limit,
    Options,
    Outcome,
    PlanDecoder,
    Rollouts,
    Tick,
    Violates,
)
from beamplan_ros.tokens import Tokenizer, Transition

DRIFT_DISCOUNT = 0.95  # The drift network looks about 20 steps ahead.
HELPER_WIDTH = 128
# Of the likeliest token's probability. Below it, the model has seen too little to be trusted. It is
# low because a saturated command has a bin to itself, which dwarfs the many narrow ones beside it.
_LEAST_SHARE = 0.01


class Batch(NamedTuple):
    """Windows of k transitions. Those outside the episode are blank and weigh nothing."""

    inputs: Tensor  # [rows, k, D] tokens, some blanked.
    targets: Tensor  # [rows, k, D] tokens.
    weights: Tensor  # [rows, k, D]: how much each target counts.
    ends: Tensor  # [rows, k]: 1.0 where the task ended.


class TokenModel(Model):
    """A subclass needs only `next_log_probs` to plan. An input token may be `tokenizer.blank`."""

    trains_in_bf16 = True
    one_shape = False  # If it is true, a short past is filled with blank transitions.
    scaled_centres: Tensor  # [D, V + 1], at unit scale; a blank is zero.
    edges: Tensor  # [D, V - 1]
    in_use: Tensor  # [D, V] bool
    _row_starts: Tensor
    _standard: Tensor  # [2, N]: the scale and the offset that give a state unit scale.

    def __init__(self, info: ModelInfo, tokenizer: Tokenizer) -> None:
        super().__init__(info, tokenizer)
        layout = self.layout
        scaled = torch.from_numpy(tokenizer.scaled(tokenizer.centres.T).T).float()
        at_0, at_1 = tokenizer.scaled(np.array([[0.0], [1.0]]), layout.state_slots)
        for name, table in {
            "edges": torch.from_numpy(tokenizer.edges),
            "in_use": torch.from_numpy(tokenizer.in_use),
            "_standard": torch.tensor(np.array([at_1 - at_0, at_0])).float(),
            "scaled_centres": functional.pad(scaled, (0, 1)).contiguous(),
            "_row_starts": torch.arange(layout.size) * (info.bins + 1),
        }.items():
            self.register_buffer(name, table, persistent=False)
        self.drift_net: nn.Sequential | None = None

    def add_drift_net(self) -> None:
        """From a scaled state to the mean and the mean square of each value's coming change."""
        size = self.layout.state_dim
        self.drift_net = mlp(size, HELPER_WIDTH, HELPER_WIDTH, 2 * size)

    def standardized(self, states: Tensor) -> Tensor:
        return self._standard[1].addcmul(states, self._standard[0])

    def scaled(self, tokens: Tensor) -> Tensor:
        """Map the first k tokens [..., k] of transitions to their values at unit scale."""
        index = tokens + self._row_starts[: tokens.shape[-1]]
        return self.scaled_centres.view(-1).index_select(0, index.flatten()).view(tokens.shape)

    @abstractmethod
    def next_log_probs(self, tokens: Tensor) -> Tensor:
        """Map windows [rows, <= c*D] to the next token's log-probabilities [rows, V], plainly."""

    def end_probability(self, tokens: Tensor) -> Tensor:
        """Map windows [rows, <= c*D] that end on a whole action to the chance [rows] of an end."""
        return self.centres.new_zeros(len(tokens))

    def new_decoder(self, context_size: int) -> Decoder:
        """Return the plain one, unless the model has a faster."""
        return self.new_plain_decoder(context_size)

    def new_plain_decoder(self, context_size: int) -> PlainDecoder:
        size = self.layout.size
        return PlainDecoder(self.next_log_probs, size, context_size, self.end_probability)

    def context_of(
        self, state: np.ndarray, history: Sequence[Transition], context_size: int
    ) -> np.ndarray:
        """Return the tokens of the finished transitions that fit, and then the state's."""
        layout, tokenizer = self.layout, self.tokenizer
        window = [*history, Transition(state, np.zeros(layout.action_dim), None)][-context_size:]
        values = [[*state, *action, reward or 0.0, 0.0] for state, action, reward in window]
        tokens = tokenizer.encode(np.array(values))
        tokens[[reward is None for _, _, reward in window], layout.reward_slot] = tokenizer.blank
        tokens[:, layout.value_slot] = tokenizer.blank
        return tokens.ravel()[: layout.state_dim - layout.size]

    def window_of(
        self,
        state: np.ndarray,
        history: Sequence[Transition],
        last_command: np.ndarray,
        context_size: int,
    ) -> np.ndarray:
        """The state and the last command as numbers, and then the context's tokens."""
        context, size = self.context_of(state, history, context_size), self.layout.size
        absent = (context_size - 1 - len(context) // size) * self.one_shape
        blanks = np.full(absent * size, self.tokenizer.blank)
        return np.concatenate([state.clip(-1e30, 1e30), last_command, blanks, context])

    def rollouts(self, options: Options) -> Rollouts:
        return TokenRollouts(self, self.new_decoder(options.context_size), options)

    def plain_decoder(self, window: Tensor, context_size: int) -> PlainDecoder:
        decoder = self.new_plain_decoder(context_size)
        decoder.start(window[self.layout.reward_slot :].long())
        return decoder

    def surprise(
        self, state: np.ndarray, history: Sequence[Transition], context_size: int
    ) -> float:
        context = self.centres.new_tensor(self.context_of(state, history, context_size)).long()
        places = range(len(context) - self.layout.state_dim, len(context))
        log_probs = [self.next_log_probs(context[None, :at])[0, context[at]] for at in places]
        return -float(torch.stack(log_probs).mean())


class TokenRollouts(Rollouts):
    """A state is the centres of its likeliest tokens, and a reward is its token's mean."""

    def __init__(self, model: TokenModel, decoder: Decoder, options: Options) -> None:
        self.model = model
        self.options = options
        self.tokens = Bf16Decoder(decoder, model.device) if options.precision == "bf16" else decoder

    def start(self, window: Tensor, limit: Limit) -> None:
        layout = self.model.layout
        self.limit = limit
        self.states = window[None, layout.state_slots]
        self.commands = window[None, layout.action_slots]
        self._has_proposed = False
        self._first_masks = self._masks(self.states, self.commands)
        self.tokens.start(window[layout.reward_slot :].long())

    def select(self, rows: Tensor) -> None:
        self.states = self.states.index_select(0, rows)
        self.commands = self.commands.index_select(0, rows)
        self.tokens.select(rows)

    def propose(self, parents: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        self.select(parents)
        masks, centres = self.masks(self.states, self.commands), self.model.centres
        actions, penalties, caution = [], noise.new_zeros(len(noise)), self.options.caution.action
        for slot, (mask, draw) in enumerate(
            zip(masks, 1 - noise.T, strict=True), len(self.states[0])
        ):
            # Compared with the likeliest token that is allowed, so one always passes the filter.
            logits = self.tokens.logits().add_(mask)
            # The floor changes nothing that passes, and `exp` is many times slower far below it.
            logits = logits.sub_(logits.amax(dim=1, keepdim=True)).clamp_(min=-20)
            below = torch.threshold_(logits.exp(), _LEAST_SHARE, 0.0).cumsum_(dim=1)
            tokens = torch.searchsorted(below, draw[:, None] * below[:, -1:]).view(-1)
            tokens[:1] = logits[:1].argmax(dim=1)
            if caution:
                penalties -= caution * logits.gather(1, tokens[:, None])[:, 0]
            self.tokens.append(tokens)
            actions.append(centres[slot].take(tokens))
        self._has_proposed = True
        return torch.stack(actions, dim=1), penalties

    def act(self, commands: Tensor) -> Tick:
        decoder, model, layout = self.tokens, self.model, self.model.layout
        for tokens in () if self._has_proposed else self.encode(commands):
            decoder.append(tokens)
        self.commands = commands
        self._has_proposed = False
        decoder.expect_blanks(2)
        ending, means = decoder.end_probability(), []
        for slot in (layout.reward_slot, layout.value_slot):
            means.append(decoder.logits().softmax(dim=1) @ model.centres[slot])
            decoder.append(torch.full_like(ending, model.tokenizer.blank, dtype=torch.long))
        return Tick(self.states, commands, torch.stack([*means, ending], dim=1))

    def outcome(self, tick: Tick) -> Outcome:
        return Outcome(*tick.context.unbind(dim=1))

    def advance(self) -> None:
        layout = self.model.layout
        tokens = self.tokens.append_likeliest_state(layout.state_dim)
        self.states = self.model.decode(tokens, layout.state_slots)

    def decoder(self, forced: Tensor, violates: Violates | None) -> PlanDecoder:
        return _MaskedDecoder(self, forced, violates)

    def encode(self, commands: Tensor) -> Tensor:
        """Map commands [rows, M] to tokens [M, rows]."""
        edges = self.model.edges[self.model.layout.action_slots]
        return torch.searchsorted(edges, commands.T.contiguous(), right=True)

    def masks(self, states: Tensor, commands: Tensor) -> Tensor:
        """Return [M, rows or 1, V]: 0 at the action tokens within the limits, and else -inf."""
        return self._masks(states, commands) if self.options.limits_rate else self._first_masks

    def _masks(self, states: Tensor, commands: Tensor) -> Tensor:
        slots = self.model.layout.action_slots
        low, high = (
            self.limit(states, commands, torch.full_like(commands, end)).T[..., None]
            for end in (-torch.inf, torch.inf)
        )
        centres = self.model.centres[slots, None]
        outside = (centres - centres.clamp(low, high)).abs()
        outside = outside.where(self.model.in_use[slots, None], torch.inf)
        # Where the limits hold no bin's centre, the nearest stands for what they allow.
        return torch.where(outside > outside.amin(dim=2, keepdim=True), -torch.inf, 0.0)


class _MaskedDecoder(PlanDecoder):
    """The model's own decoder, less the action tokens that may not be chosen."""

    def __init__(self, rollouts: TokenRollouts, forced: Tensor, violates: Violates | None) -> None:
        self._rollouts = rollouts
        self._layout = rollouts.model.layout
        self._forced = forced
        self._violates = violates
        self._place = self._layout.state_dim  # Of the next token, in the plan.
        # [rows, N + M]: the newest value of each slot. It is followed only if something reads it.
        self._values = torch.cat([rollouts.states, rollouts.commands], dim=1)
        self._is_followed = rollouts.options.limits_rate or violates is not None

    def log_probs(self) -> Tensor:
        rollouts, layout = self._rollouts, self._layout
        log_probs, (step, slot) = rollouts.tokens.log_probs(), divmod(self._place, layout.size)
        if not 0 <= (index := slot - layout.state_dim) < layout.action_dim:
            return log_probs
        if step < len(self._forced):
            token = rollouts.encode(self._forced[step, None])[index, :, None]
            return log_probs + torch.full_like(log_probs[:1], -torch.inf).scatter_(1, token, 0.0)
        states, commands = self._values.split([layout.state_dim, layout.action_dim], dim=1)
        if self._violates and step and not index:
            violating = self._violates(states, commands)
            log_probs = log_probs.where((~violating | violating.all())[:, None], -torch.inf)
        return log_probs.add_(rollouts.masks(states, commands)[index])

    def append(self, tokens: Tensor) -> None:
        slot = self._place % self._layout.size
        if self._is_followed and slot < self._layout.reward_slot:
            self._values[:, slot] = self._rollouts.model.centres[slot].take(tokens)
        self._rollouts.tokens.append(tokens)
        self._place += 1

    def select(self, rows: Tensor) -> None:
        if self._is_followed:
            self._values = self._values.index_select(0, rows)
        self._rollouts.tokens.select(rows)

    def ticks(self, rows: Tensor, tokens: Tensor) -> list[Tick]:
        rollouts, layout, found = self._rollouts, self._layout, []
        values = rollouts.model.decode(tokens.flatten(0, 1), slice(None)).view(tokens.shape)
        values[:, 0, layout.state_slots] = rollouts.states
        commands = rollouts.commands.expand(len(rows), -1)
        for step, transition in enumerate(values.unbind(dim=1)):
            states, actions = transition[:, layout.state_slots], transition[:, layout.action_slots]
            commands = rollouts.limit(states, commands, actions)
            if step < len(self._forced):
                commands = self._forced[step].expand_as(commands)
            outcomes = functional.pad(transition[:, layout.reward_slot :], (0, 1))
            found.append(Tick(states, commands, outcomes))
        if self._violates:  # Nothing else reads the last state, and it takes N tokens more.
            rollouts.tokens.select(rows)
            rollouts.commands = commands
            rollouts.advance()
        return found
