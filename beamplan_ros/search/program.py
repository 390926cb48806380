"""Format 2's search as a function from one flat tensor to another, which can be recorded."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from beamplan_ros.models.compact import Compact
from beamplan_ros.models.compact_decoder import CompactDecoder, Heads
from beamplan_ros.search.beam import likeliest_sequences
from beamplan_ros.search.caution import Caution
from beamplan_ros.search.costs.tensors import Evaluator
from beamplan_ros.search.limiter import Limiter
from beamplan_ros.search.objectives import CostObjective, RewardObjective
from beamplan_ros.search.plan import Limits, Plan, Situation
from beamplan_ros.search.proposals import LikelyProposals, Proposer, WideProposals
from beamplan_ros.search.ranking import spread_of_rows
from beamplan_ros.search.request import RequestBuilder, window_of
from beamplan_ros.search.rollout import Beams, Rollout, best_rollouts
from beamplan_ros.search.settings import SearchSettings


class SearchProgram:
    """Never reads a value back from the device, and has shapes that the settings alone decide."""

    one_shape = True

    def __init__(self, model: Compact, settings: SearchSettings, limits: Limits) -> None:
        self.model, self.settings, self.delay_steps = model, settings, limits.delay_steps
        info, profile, beam_width = model.info, model.profile, settings.beam_width
        low, high = np.array(limits.action_range or (info.action_min, info.action_max), float)
        self._range, self.limiter, self.heads = (
            (low, high),
            Limiter(model, (low, high)),
            Heads(model),
        )
        self._stride = stride = settings.stride_for(info)
        # The committed ticks are no longer open, so the step in which they end is shorter.
        ends = [
            end for end in range(0, settings.horizon * stride + 1, stride) if end > self.delay_steps
        ]
        self.step_ticks: list[int] = np.diff([self.delay_steps, *ends]).tolist()
        self.formula = settings.formula_for(info)
        must_stop = settings.constraints and profile.stop_ticks
        self.stop_ticks = profile.stop_ticks + limits.braking_ticks if must_stop else 0
        self.requests = RequestBuilder(
            model, settings, self.formula, self.delay_steps, self.step_ticks
        )
        self.caution = Caution.of(model, settings.caution)
        self.proposer: Proposer
        self.objective: CostObjective | RewardObjective
        if settings.proposes_widely:
            self.proposer, self.objective = (
                WideProposals(model, beam_width),
                CostObjective(model, settings),
            )
        else:
            self.proposer, self.objective = (
                LikelyProposals(model, beam_width, self.caution),
                RewardObjective(model, self.caution.error),
            )
        self.noise_shape = (len(ends), 2 * beam_width, self.proposer.noise_per_row)

    def request(self, situation: Situation) -> Tensor:
        """Return the situation as the one tensor that the program reads."""
        return torch.from_numpy(self.requests.flat(situation))

    def start_of(self, situation: Situation) -> Tensor:
        return torch.from_numpy(window_of(self.model, situation, self.settings.context_size))

    def started_decoder(self, start: Tensor, max_rows: int) -> CompactDecoder:
        """Return the fast decoder from a window [W] on, with no limits on its commands."""
        model = self.model
        return CompactDecoder(model, self.heads, start, model.commands, self.settings.context_size)

    def __call__(self, flat: Tensor, noise: Tensor) -> Tensor:
        """Map a request to some of the beams [shown, ticks * (N + M + 1) + 2], best first.

        A beam holds each tick's state, command and reward, and then its violation and its score.
        noise: `noise_shape`, uniform in [0, 1).
        """
        model, request = self.model, self.requests.unpack(flat.float(), flat)
        evaluate = Evaluator(self.formula, model.window, request) if self.formula else None
        actuator = partial(self.limiter, request=request)
        rollout = Rollout(model, actuator, self.settings.context_size, evaluate, self.stop_ticks)
        known, progress = [request.window[None]], flat.new_zeros(1, dtype=torch.long)
        violation = request.window.new_zeros(1)
        for tick in range(self.delay_steps):
            known.append(rollout.tick(known[-1], request.committed[tick, None]))
        if evaluate and self.delay_steps:
            *_, violations, progress = evaluate(torch.stack(known[1:]), progress)
            violation = violations[:, 0].float()

        start = known[-1], progress
        if self.settings.objective == "likelihood":
            beams = self._by_likelihood(rollout, *start)
        else:
            beams = best_rollouts(
                rollout, self.proposer, self.objective, request, noise, start, self.step_ticks
            )
        windows = torch.cat([torch.stack(known).expand(-1, len(beams.scores), -1), beams.windows])
        ticks = self._ticks(windows.transpose(0, 1))
        return torch.column_stack([ticks, beams.violations + violation, beams.scores])

    def read(self, live: np.ndarray, situation: Situation) -> Plan:
        """Return the plan in the answer's live rows."""
        layout, stride = self.model.layout, self._stride
        ticks = live[:, :-2].reshape(len(live), -1, layout.size - 1).astype(float)
        states, commands = ticks[:, ::stride, layout.state_slots], ticks[0, :, layout.action_slots]
        states += self.requests.origin_for(situation.state)
        # What is known exactly is reported exactly, rather than as float32.
        states[:, 0] = situation.state
        commands = commands.clip(*self._range)
        commands[: self.delay_steps] = np.reshape(situation.committed, (-1, layout.action_dim))
        rewards = ticks[0, :, -1].reshape(-1, stride).sum(axis=1)
        violation, score = live[0, -2:].tolist()
        return Plan(states[0], commands[::stride], rewards, score, states, commands, violation)

    def surprise(self, situation: Situation) -> float:
        """Return the mean negative log-probability of the state's tokens, after its history."""
        model, (*earlier, last) = self.model, situation.history
        window = self.start_of(Situation(last.state, earlier))[None].to(model.device)
        changes = model.dynamics(window, window.new_tensor(last.action[None]))
        tokens = model.tokenizer.encode(situation.state - last.state, model.layout.state_slots)
        log_probs = model.dynamics.bins.log_prob(changes, torch.tensor(tokens, device=model.device))
        return -float(log_probs.mean())

    def _by_likelihood(self, rollout: Rollout, window: Tensor, progress: Tensor) -> Beams:
        model, layout, steps = self.model, self.model.layout, len(self.step_ticks)
        evaluate = rollout.evaluate

        def violates(windows: Tensor) -> Tensor:
            assert evaluate
            return evaluate(windows[None], progress).violation[:, 0] > 0

        decoder = CompactDecoder(
            model,
            self.heads,
            window[0],
            rollout.actuator,
            rollout.context_size,
            violates if evaluate else None,
        )
        length = steps * layout.size - layout.state_dim
        made, scores = likeliest_sequences(decoder, length, self.settings.beam_width, {})
        shown = spread_of_rows(len(scores))
        tokens = torch.nn.functional.pad(made[shown], (layout.state_dim, 0))
        path, tokens = [window.expand(len(tokens), -1)], tokens.unflatten(1, (-1, layout.size))
        for step in range(steps):
            commands = rollout.actuator(
                path[-1], model.decode(tokens[:, step], layout.action_slots)
            )
            if step + 1 < steps:
                changes = model.decode(tokens[:, step + 1], layout.state_slots)
            else:  # No state token follows the last action.
                changes = model.dynamics(path[-1], commands)
            path.append(model.window.slide(path[-1], commands, changes, rollout.context_size))
        windows, violations = torch.stack(path[1:]), torch.zeros_like(scores[shown])
        if evaluate:
            in_stopping = rollout.violation_in_stopping(path[-1], progress)
            violations = (evaluate(windows, progress).violation + in_stopping)[:, 0].float()
        return Beams(windows, scores[shown], violations)

    def _ticks(self, windows: Tensor) -> Tensor:
        """Map windows [shown, ticks + 1, W] to each tick's state, command and reward, flattened."""
        model = self.model
        before = windows[:, :-1].flatten(0, 1)
        commands = model.window.last_command(windows[:, 1:]).flatten(0, 1)
        has_reward = model.info.has_reward
        rewards = model.outcome(before, commands)[:, 0] if has_reward else before[:, 0] * 0
        ticks = torch.column_stack([model.window.state(before), commands, rewards])
        return ticks.view(len(windows), -1)
