"""The `compact` model, and its rollouts, which carry the state as numbers."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from beamplan_ros.models.bf16 import InBf16
from beamplan_ros.models.compact_networks import Batch, Dynamics, Jacobian, RewardHead
from beamplan_ros.models.decoder import Continuations
from beamplan_ros.models.info import ModelInfo
from beamplan_ros.models.laplace import PeakedBins
from beamplan_ros.models.mlp import mlp
from beamplan_ros.models.model import LOSS_NAMES, Model
from beamplan_ros.models.policy import MixturePolicy, Policy
from beamplan_ros.models.rollouts import (
    Caution,
    Limit,
    Options,
    Outcome,
    PlanDecoder,
    Rollouts,
    Tick,
    Violates,
)
from beamplan_ros.models.softmax_policy import SoftmaxPolicy
from beamplan_ros.models.window import WindowLayout
from beamplan_ros.tokens import Tokenizer, Transition

_DEEP_LEARNING_RATE = 2e-2  # At the usual rate, three layers are far from fitted after minutes.
_LARGEST = 1e15  # No robot's signal comes near this, and beyond it float32 would overflow.
QUANTILES = 2**14  # Fine enough that a plan is that of exact normal draws, to 1e-3.
_TAIL = 0.0005  # The share at each end of the distribution that is not drawn.
HOTTEST = 1.5  # The widest draw from the policy, in its own standard deviations.
# The draws centre on the policy's heaviest mode, which is more accurate than its mean. But a jump
# between two modes can topple a robot, so where episodes end they go only this share of the way.
_MODE_SHARE = 0.5
_STD_COST, _ERROR_COST = 2.0, 1.0  # Each relative to an action's negative log-probability.
# A policy at rest is very sure, and without this bound rest would be worth more than any reward.
LOG_STD_BOUND = 1.0


class Compact(Model, kind="compact"):
    """`memory` is how many of the state's past changes the networks read.

    `modes` is how many the policy has. Format 2 has none, and a softmax in their place.
    Only format 2 may have an `error_net`, which was fitted to the dynamics' errors.
    """

    batch_size = 512
    learning_rate = 3e-3
    networks: ClassVar = {
        ("dynamics.",): LOSS_NAMES[:1],
        ("policy.",): LOSS_NAMES[1:2],
        ("outcome.",): LOSS_NAMES[2:],
    }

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
        modes: int = 0,
    ) -> None:
        super().__init__(info, tokenizer)
        if not memory < info.context_size > 1:
            raise ValueError("its context is too short")
        if dynamics_layers not in (2, 3):
            raise ValueError("its dynamics have neither two layers nor three")
        layout, profile = self.layout, self.profile
        self._dynamics_layers = dynamics_layers
        self._dynamics_arrays: dict[str, np.ndarray] = {}  # In a copy that is made for planning.
        self.window = WindowLayout(layout.state_dim, layout.action_dim, memory, info.context_size)
        state_bins, outcome_bins = (
            PeakedBins(tokenizer.edges[slots], truncated=not modes)
            for slots in (layout.state_slots, slice(layout.reward_slot, None))
        )
        jacobian = None
        if profile.dependents:
            jacobian = Jacobian(layout.state_dim, profile.sources, profile.dependents)
        widths = [dynamics_width] * dynamics_layers
        self.dynamics = Dynamics(self.window, widths, state_bins, jacobian)
        self.correction_size = len(self.dynamics.line) + 1
        shape = self.window, width, tokenizer, layout.action_slots
        self.policy: Policy = (
            MixturePolicy(*shape, modes) if modes else SoftmaxPolicy(*shape, profile.relative)
        )
        self.outcome = RewardHead(self.window, outcome_width, outcome_bins)
        features = self.window.observed + layout.action_dim
        self.error_net = mlp(features, error_width, error_width, 1) if error_width else None
        for name in ("logged_actions", "typical_action_change"):  # Training measures these.
            self.register_buffer(name, getattr(self, name), persistent=True)

    def window_of(
        self,
        state: np.ndarray,
        history: Sequence[Transition],
        last_command: np.ndarray,
        context_size: int,
    ) -> np.ndarray:
        past = [*history][::-1][: context_size - 1] or [Transition(state, last_command, None)]
        row = self.window.row([state, *(it.state for it in past)], [it.action for it in past])
        return np.minimum(np.maximum(row, -_LARGEST), _LARGEST).astype(np.float32)

    def rollouts(self, options: Options) -> "CompactRollouts":
        # The carried state and the features stay in fp32: bf16 cannot add 2 cm to 10 m.
        for part in (self.dynamics, self.policy, self.outcome) * (options.precision == "bf16"):
            part.net = nn.Sequential(InBf16(part.net))
        return CompactRollouts(self, options)

    def plain_decoder(self, window: Tensor, context_size: int) -> Continuations:
        return PlainCompactDecoder(self, window, context_size)

    def surprise(
        self, state: np.ndarray, history: Sequence[Transition], context_size: int
    ) -> float:
        *earlier, last = history
        window = self.window_of(last.state, earlier, last.action, context_size)
        changes = self.dynamics(
            *(self.centres.new_tensor(it[None]) for it in (window, last.action))
        )
        tokens = self.tokenizer.encode(state - last.state, self.layout.state_slots)
        log_probs = self.dynamics.bins.log_prob(changes, torch.tensor(tokens, device=self.device))
        return -float(log_probs.mean())

    @property
    def reward_std(self) -> float:
        return self.profile.td_std

    @property
    def mode_share(self) -> float:
        """A random driver has no mode."""
        return self.profile.deliberate * (_MODE_SHARE if self.profile.has_ends else 1)

    def caution(self, setting: float | None) -> Caution:
        action = super().caution(setting).action
        # These two stop growing, so that much caution is plain imitation.
        capped = min(action, super().caution(None).action)
        has_error = self.error_net is not None
        has_std = has_error or self.profile.typical_log_std != 0
        action *= self.profile.action_weight
        return Caution(action, _STD_COST * capped * has_std, _ERROR_COST * capped * has_error)

    def for_planning(self, device: torch.device) -> "Compact":
        model = super().for_planning(torch.device("cpu"))
        model._dynamics_arrays = {k: it.numpy() for k, it in model.dynamics.named_buffers()}
        model.leads.unclamp(model._dynamics_arrays)
        return model.to(device)

    def lead_bounds(self, window: np.ndarray, correction: np.ndarray | None) -> np.ndarray:
        leads = self.leads
        if correction is None or not any(self.profile.relative):
            return leads.unloaded_bounds
        paired = self.profile.paired_command(window[: self.layout.state_dim] + self.profile.origin)
        inputs = np.append(
            window[: self.window.observed], np.tile(paired, self.window.commands + 1)
        )
        return leads.bounds(leads.sag(self._dynamics_arrays, inputs, correction))

    def learning_rate_of(self, name: str) -> float:
        is_deep = name.startswith("dynamics.net.") and self._dynamics_layers > 2
        return _DEEP_LEARNING_RATE if is_deep else self.learning_rate

    def forward(self, batch: Batch, asked: Tensor) -> tuple[Tensor, Tensor]:
        """Return the log-probabilities of the tokens `asked` [k, rows, D], each given the targets
        before it, and the losses [rows, D + 1] of the numbers on which the networks place them."""
        dynamics, policy, layout = self.dynamics, self.policy, self.layout
        state, action, rest = asked.split([layout.state_dim, layout.action_dim, 2], dim=2)
        changes = dynamics(batch.windows, batch.commands)
        hidden = policy.hidden(batch.windows, batch.noise)
        logged = batch.targets[:, layout.action_slots]
        action_log_probs, action_losses = policy(hidden, batch.actions, logged, action)
        outcomes, end_logits = self.outcome(batch.windows, batch.commands).split([2, 1], dim=1)
        log_probs = [
            dynamics.bins.log_prob(changes, state),
            action_log_probs,
            self.outcome.bins.log_prob(outcomes, rest),
        ]

        mean, std = policy.normal(hidden)
        normal_loss = ((batch.actions - mean) / std).square() / 2
        normal_loss = (normal_loss + (std / policy.action_scale).log()) * self.info.has_reward
        # Its plain gradient gives up on the mean wherever that is hard to fit, as where the logs
        # switch sides. This is the β-NLL of Seitzer and others (2022), with its value unchanged.
        normal_loss = normal_loss.detach().lerp(normal_loss, (std / std.mean(dim=0)).detach())
        # An absolute error places a peak at the median, which outliers and rare waits leave alone.
        losses = [
            (changes - batch.changes).abs() / dynamics.residual_scale,
            action_losses + normal_loss,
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

    def decoder_bytes(self, max_rows: int, context_size: int) -> int:
        return 4 * max_rows * (8 * self.window.size + 4 * max(self.info.architecture.values()))


class CompactRollouts(Rollouts):
    def __init__(self, model: Compact, options: Options) -> None:
        self.model = model
        self.options = options
        self.actions = model.policy.decoder()
        parts = model.dynamics, model.policy, model.outcome
        # [D, V, V]: log-probabilities for each slot and peak.
        self.tables = torch.cat([it.bins.tables() for it in parts]).detach()
        # Uniform noise picks a quantile of the normal distribution, and each row has a temperature.
        shares = (torch.arange(QUANTILES, device=model.device) + 0.5) / QUANTILES
        self.quantiles = torch.special.ndtri(shares.clamp(_TAIL, 1 - _TAIL))

    def start(self, window: Tensor, limit: Limit) -> None:
        """It also takes a window for each of several rows [rows, W]."""
        self.limit = limit
        self.linear: tuple[Tensor, Tensor] | None = None
        self.move_to(window.view(-1, window.shape[-1]))

    def correct(self, correction: Tensor) -> None:
        dynamics = self.model.dynamics
        self.linear = dynamics.line + correction[:-1], dynamics.intercept + correction[-1]

    def move_to(self, windows: Tensor) -> None:
        self.windows = windows
        self.states = self.model.window.state(windows)
        self.commands = self.model.window.last_command(windows)
        self._has_acted = False

    def select(self, rows: Tensor) -> None:
        pending = self.commands.index_select(0, rows) if self._has_acted else None
        self.move_to(self.windows.index_select(0, rows))
        if pending is not None:
            self.act(pending)

    def propose(self, parents: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        model, caution = self.model, self.options.caution
        mean, std = model.policy.proposal(model.policy.hidden(self.windows), model.mode_share)
        unusual = std.log().mean(dim=1) - model.profile.typical_log_std
        costs = unusual.clamp_(-LOG_STD_BOUND, LOG_STD_BOUND).mul_(caution.std)
        mean, std, costs = (it.index_select(0, parents) for it in (mean, std, costs))
        temperatures = torch.linspace(0, HOTTEST, len(noise), device=noise.device)
        offsets = self.quantiles[(noise * QUANTILES).long()] * temperatures[:, None]
        costs.add_(offsets.square().sum(dim=1), alpha=caution.action / 2)
        self.select(parents)
        return mean.addcmul_(offsets, std), costs

    def act(self, commands: Tensor) -> Tick:
        self.commands = commands
        self._has_acted = True
        return Tick(self.states, commands, self.windows)

    def outcome(self, tick: Tick) -> Outcome:
        model, error_cost, given = (
            self.model,
            self.options.caution.error,
            (tick.context, tick.commands),
        )
        reward, value, end_logit = model.outcome(*given).unbind(dim=1)
        penalty = error_cost * model.expected_error(*given) if error_cost else 0.0
        return Outcome(reward, value, end_logit.sigmoid(), penalty)

    def advance(self, changes: Tensor | None = None) -> None:
        """`changes` [rows, N] take the place of the dynamics' own."""
        model, given = self.model, (self.windows, self.commands)
        changes = model.dynamics(*given, self.linear) if changes is None else changes
        self.move_to(model.window.slide(*given, changes, self.options.context_size))

    def decoder(self, forced: Tensor, violates: Violates | None) -> PlanDecoder:
        return CompactDecoder(self, violates)


class CompactDecoder(PlanDecoder):
    """From a window [W] on: the action's tokens, the reward's, and then the next state's.

    Each network runs once a transition. Its result stays in the row order in which it was made,
    and `_origin` [rows] maps the present rows back to that order.
    """

    def __init__(self, rollouts: CompactRollouts, violates: Violates | None) -> None:
        self._rollouts = rollouts
        self._model = model = rollouts.model
        self._actions = rollouts.actions
        self._layout = model.layout
        self._violates = violates
        self._windows = rollouts.windows
        self._live = self._windows.new_ones(1, dtype=torch.bool)
        self._tokens = self._windows.new_zeros((1, model.layout.size), dtype=torch.long)
        self._slot = model.layout.state_dim
        self._origin: Tensor | None = None
        self._context = self._actions.begin(model.policy.hidden(self._windows))

    def ticks(self, rows: Tensor, tokens: Tensor) -> list[Tick]:
        rollouts, model, layout, found = self._rollouts, self._model, self._layout, []
        rollouts.select(torch.zeros_like(rows))
        for step in range(tokens.shape[1]):
            actions = model.decode(tokens[:, step], layout.action_slots)
            found.append(rollouts.act(rollouts.limit(rollouts.states, rollouts.commands, actions)))
            is_last = step + 1 == tokens.shape[1]  # No state token follows the last action.
            rollouts.advance(
                None if is_last else model.decode(tokens[:, step + 1], layout.state_slots)
            )
        return found

    def log_probs(self) -> Tensor:
        layout, slot = self._layout, self._slot
        if not layout.state_dim <= slot < layout.reward_slot:
            index = slot if slot < layout.state_dim else slot - layout.action_dim
            return self._rollouts.tables[slot].index_select(0, self._to_rows(self._peaks[index]))
        log_probs = self._actions.log_probs(self._context, slot - layout.state_dim)
        if self._violates and slot == layout.state_dim:
            log_probs = log_probs.where(self._live[:, None], -torch.inf)
        return log_probs

    def select(self, rows: Tensor) -> None:
        self._tokens = self._tokens.index_select(0, rows)
        self._origin = rows if self._origin is None else self._origin.index_select(0, rows)
        if self._layout.state_dim <= self._slot < self._layout.reward_slot - 1:
            self._context = self._context.index_select(0, rows)

    def append(self, tokens: Tensor) -> None:
        layout, slot = self._layout, self._slot
        self._tokens[:, slot] = tokens
        self._slot = (slot + 1) % layout.size
        if self._slot == layout.state_dim:
            self._finish_state()
        elif self._slot == layout.reward_slot:
            self._finish_action()
        elif layout.state_dim <= slot < layout.reward_slot:
            index = slot - layout.state_dim
            self._context = self._actions.after_token(self._context, index, tokens)

    def _finish_action(self) -> None:
        model = self._model
        self._windows = self._to_rows(self._windows)
        self._origin = None
        actions = model.decode(self._tokens, self._layout.action_slots)
        states, last = model.window.state(self._windows), model.window.last_command(self._windows)
        self._commands = self._rollouts.limit(states, last, actions)
        changes = model.dynamics(self._windows, self._commands, self._rollouts.linear)
        outcomes = model.outcome(self._windows, self._commands)[:, :2]
        self._peaks = [*model.dynamics.bins.peaks(changes), *model.outcome.bins.peaks(outcomes)]

    def _finish_state(self) -> None:
        windows, commands = self._to_rows(self._windows), self._to_rows(self._commands)
        changes = self._model.decode(self._tokens, self._layout.state_slots)
        context_size = self._rollouts.options.context_size
        self._windows = self._model.window.slide(windows, commands, changes, context_size)
        self._context = self._actions.begin(self._model.policy.hidden(self._windows))
        self._origin = None
        if self._violates:
            violating = self._violates(self._model.window.state(self._windows), commands)
            self._live = ~violating | violating.all()

    def _to_rows(self, made: Tensor) -> Tensor:
        return made if self._origin is None else made.index_select(0, self._origin)


class PlainCompactDecoder(Continuations):
    """Runs the training pass for every token: the oracle, and the benchmark's baseline."""

    def __init__(self, model: Compact, window: Tensor, context_size: int) -> None:
        self._model = model
        self._context_size = context_size
        self._tokens = window.new_zeros((1, model.layout.size), dtype=torch.long)
        self._windows = window[None]
        self._slot = model.layout.state_dim

    def log_probs(self) -> Tensor:
        model, zero = self._model, self._windows.new_zeros(len(self._windows), 1)
        batch = Batch(
            self._windows, self._commands(), zero, zero, zero, zero, self._tokens, zero, zero
        )
        every_token = torch.arange(model.info.bins, device=zero.device)
        asked = every_token[:, None, None].expand(-1, *self._tokens.shape)
        return model(batch, asked)[0][..., self._slot].T.contiguous()

    def select(self, rows: Tensor) -> None:
        self._tokens = self._tokens[rows]
        self._windows = self._windows[rows]

    def append(self, tokens: Tensor) -> None:
        model = self._model
        self._tokens[:, self._slot] = tokens
        self._slot = (self._slot + 1) % model.layout.size
        if self._slot == model.layout.state_dim:
            step = self._commands(), model.decode(self._tokens, model.layout.state_slots)
            self._windows = model.window.slide(self._windows, *step, self._context_size)

    def _commands(self) -> Tensor:
        model = self._model
        actions = model.decode(self._tokens, model.layout.action_slots)
        return model.commands_of(model.window.last_command(self._windows), actions)
