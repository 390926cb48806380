"""The search, for any model, as a function from one flat tensor to another, which can be recorded.

`likelihood` is the beam search of beam.py. The other objectives are sampling-based model predictive
control: they draw actions, step the model, and prune once a planned step.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from beamplan_ros.expressions import NEGLIGIBLE
from beamplan_ros.models.model import Model
from beamplan_ros.models.rollouts import Caution, Limit, Options, Tick
from beamplan_ros.search.backends.decoders import fastest_rollouts
from beamplan_ros.search.beam import likeliest_sequences
from beamplan_ros.search.constants import (
    BRAKING_POINTS,
    CANNOT_STOP,
    HEADWAY_S,
    INFEASIBLE,
    LEAST_LOG,
    PER_SEVERITY,
    PER_VIOLATION,
    USUAL_TICK_S,
)
from beamplan_ros.search.costs.tensors import Evaluator
from beamplan_ros.search.limiter import Limiter
from beamplan_ros.search.objectives import Step, objective_for
from beamplan_ros.search.plan import Limits, Plan, Situation
from beamplan_ros.search.proposals import WideProposals
from beamplan_ros.search.ranking import best_entries, shown_rows
from beamplan_ros.search.request import Request, RequestBuilder
from beamplan_ros.search.settings import SearchSettings


class Problem(NamedTuple):
    """What one plan is given."""

    request: Request[Tensor]
    limit: Limit
    evaluate: Evaluator | None  # The user's cost and constraints.


class Beams(NamedTuple):
    """A few of the plans, best first."""

    ticks: list[Tick]  # Of [shown] rows each.
    scores: Tensor  # [shown]
    violations: Tensor  # [shown]


class SearchProgram:
    """Never reads a value back from the device, and has shapes that the settings alone decide."""

    def __init__(self, model: Model, settings: SearchSettings, limits: Limits) -> None:
        info, profile, beam_width = model.info, model.profile, settings.beam_width
        self.model = model
        self.settings = settings
        self.delay_steps = limits.delay_steps
        low, high = np.array(limits.action_range or (info.action_min, info.action_max), float)
        is_endless = info.endless_commands(low, high)
        self._range = np.where(is_endless, -np.inf, low), np.where(is_endless, np.inf, high)
        self.limiter = Limiter(model, self._range)
        self._stride = settings.stride_for(info)
        self.step_ticks = settings.step_ticks(info, self.delay_steps)
        self.formula = settings.formula_for(info)
        # After a plan, the robot must be able to come to rest within the constraints.
        must_stop = settings.is_constrained and profile.stop_ticks
        self.stop_ticks = profile.stop_ticks + limits.braking_ticks if must_stop else 0
        # From a tick's change [N] to the ticks of travel in braking, and what the rate limit adds.
        self.braking: Tensor | None = None
        self.braking_ticks = limits.braking_ticks // 2
        if settings.is_constrained and profile.deceleration:
            self.braking = model.centres.new_tensor(profile.per_step / (2 * profile.deceleration))
        self.headway_ticks = HEADWAY_S / (info.time_step or USUAL_TICK_S)
        self.requests = RequestBuilder(
            model, settings, self.delay_steps, self.step_ticks, self._range
        )

        self.objective = objective_for(model, settings, self.requests.guide)
        self.wide = WideProposals(model, beam_width) if self.objective.proposes_widely else None
        # So many of the first beams are never pruned. The model's first is plain imitation.
        self.protected = self.wide.protected if self.wide else min(1, beam_width - 1)
        noise_per_row = self.wide.noise_per_row if self.wide else model.layout.action_dim
        self.noise_shape = (len(self.step_ticks), 2 * beam_width, noise_per_row)
        is_reward = settings.objective == "reward"
        self.caution = model.caution(settings.caution) if is_reward else Caution()
        options = Options(
            settings.rows,
            settings.context_size,
            settings.precision,
            self.caution,
            limits.limits_rate,
        )
        self.rollouts = fastest_rollouts(model, options)

    def request(self, situation: Situation) -> Tensor:
        """Return the situation as the one tensor that the program reads."""
        return torch.from_numpy(self.requests.flat(situation))

    def __call__(self, flat: Tensor, noise: Tensor) -> Tensor:
        """Map a request to some of the beams [shown, ticks * (N + M + 1) + 2], best first.

        A beam holds each tick's state, command and reward, and then its violation and its score.
        noise: `noise_shape`, uniform in [0, 1).
        """
        request, rollouts = self.requests.unpack(flat.float(), flat), self.rollouts
        evaluate = Evaluator(self.formula, request, self.headway_ticks) if self.formula else None
        problem = Problem(request, partial(self.limiter, request), evaluate)
        rollouts.start(request.window, problem.limit)
        rollouts.correct(request.correction)

        by_likelihood = self.settings.objective == "likelihood"
        # Where states are tokens, the beam search also chooses those between committed commands.
        stepped = 0 if by_likelihood and self.model.profile.binned_states else self.delay_steps
        known, states = [], []
        for command in request.committed[:stepped]:
            known.append(rollouts.act(command[None]))
            rollouts.advance()
            states.append(rollouts.states)
        progress, violation = flat.new_zeros(1, dtype=torch.long), request.window.new_zeros(1)
        if evaluate and known:
            found = evaluate(states, [it.commands for it in known], progress, 1)
            progress, violation = found.progress, found.violation[:, 0].float()

        if by_likelihood:
            beams = self._by_likelihood(problem, progress, request.committed[stepped:])
        else:
            beams = self._by_sampling(problem, progress, noise)
        first_row = torch.zeros_like(beams.scores, dtype=torch.long)
        ticks = [it.select(first_row) for it in known] + beams.ticks
        every = Tick(
            *(torch.stack(parts, dim=1).flatten(0, 1) for parts in zip(*ticks, strict=True))
        )
        rewards = (
            rollouts.outcome(every).reward if self.model.info.has_reward else every.states[:, 0] * 0
        )
        rows = torch.column_stack([every.states, every.commands, rewards]).view(len(first_row), -1)
        return torch.column_stack([rows, beams.violations + violation, beams.scores])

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
        violation *= violation >= NEGLIGIBLE
        best = states[0], commands[::stride], rewards, score
        return Plan(*best, states, commands, violation, cost_to_go=self.requests.cost_map)

    def _by_likelihood(self, problem: Problem, progress: Tensor, forced: Tensor) -> Beams:
        layout, evaluate = self.model.layout, problem.evaluate

        def violates(states: Tensor, commands: Tensor) -> Tensor:
            assert evaluate
            return evaluate([states], [commands], progress, self.delay_steps).violation[:, 0] > 0

        decoder = self.rollouts.decoder(forced, violates if evaluate else None)
        length = (len(forced) + len(self.step_ticks)) * layout.size - layout.state_dim
        made, scores = likeliest_sequences(decoder, length, self.settings.beam_width)
        shown = shown_rows(len(scores), scores.device)
        tokens = torch.nn.functional.pad(made[shown], (layout.state_dim, 0))
        ticks = decoder.ticks(shown, tokens.unflatten(1, (-1, layout.size)))
        violations = torch.zeros_like(scores[shown])
        if evaluate:
            states = [*(it.states for it in ticks[1:]), self.rollouts.states]
            planned = evaluate(
                states, [it.commands for it in ticks], progress, 1 + self.delay_steps - len(forced)
            ).violation
            violations = (planned + self._violation_in_stopping(problem, progress))[:, 0].float()
        return Beams(ticks, scores[shown], violations)

    def _by_sampling(self, problem: Problem, progress: Tensor, noise: Tensor) -> Beams:
        (request, _, evaluate), rollouts, objective = problem, self.rollouts, self.objective
        beam_width, ticks_left = self.settings.beam_width, sum(self.step_ticks)
        steps_late = not (objective.reads_states or evaluate)
        later_parents = _parents_of_rows(beam_width, self.protected, noise.device)
        parents = torch.zeros_like(later_parents)
        gains, offsets = self.wide.draw(noise, request.last_plan) if self.wide else (noise, noise)
        last_actions = request.last_action[None]
        earned = too_far = noise.new_zeros(1)
        rise = objective.far_lambda - objective.td_lambda
        td_lambda = objective.td_lambda + rise * request.far_sight
        weight = noise.new_ones(1)  # How much this step counts.
        violations = noise.new_zeros((1, 2), dtype=torch.float64)
        overlap = torch.full_like(violations[:, 0], torch.inf)  # Unknown, so none counts as new.
        trail: list[tuple[list[Tick], Tensor, Tensor]] = []
        for step, count in enumerate(self.step_ticks):
            ticks_left -= count
            # Every beam is continued by two proposals, each held for the step's ticks.
            last_actions = last_actions.index_select(0, parents)
            penalty: Tensor | float = 0.0
            if self.wide:
                rollouts.select(parents)
                wanted = offsets[step].addcmul(gains[step], last_actions).clamp_(*self.wide.bounds)
            else:
                wanted, penalty = rollouts.propose(parents, noise[step])
            ticks, states, actions = self._hold(problem, wanted, count, steps_late)

            found, elapsed = None, self.delay_steps + sum(self.step_ticks[:step])
            if evaluate:
                commands = [it.commands for it in ticks]
                found = evaluate(states, commands, progress[parents], elapsed + 1, overlap[parents])
                progress, overlap = found.progress, found.overlap
                penalty = penalty + objective.nearness_cost * found.nearness.sum(dim=0)
                violations = violations[parents] + found.violation
                after = problem, ticks[-1], progress, elapsed + count + 1
                too_far = too_far[parents] + self._braking_too_far(*after)
                if not ticks_left:
                    violations = violations + self._violation_in_stopping(problem, progress)
            outcome = partial(rollouts.outcome, ticks[-1])
            goals = request.goal[elapsed : elapsed + count]
            planned = Step(outcome, states, actions, last_actions, found, ticks_left, goals)
            score = objective.score(planned, request)

            # The step's terminal value completes an estimate, and TD(λ) averages the estimates.
            weight = weight.take(parents)
            earned = earned.take(parents) + weight * (score.stage_reward - penalty)
            weight = weight * score.discount
            scores = earned + weight * score.terminal_value
            earned = scores + td_lambda * (earned - scores)
            weight = td_lambda * weight

            ranks = scores - _demotion(violations, too_far) if evaluate else scores
            unpruned = self.protected if ticks_left else 0
            best = best_entries(ranks[:, None], beam_width - unpruned)[1]
            kept = torch.cat([later_parents[:unpruned], best])
            trail.append((ticks, kept, parents))
            earned, weight, last_actions = (
                it.index_select(0, kept) for it in (earned, weight, actions)
            )
            if evaluate:
                violations, too_far, progress, overlap = (
                    it[kept] for it in (violations, too_far, progress, overlap)
                )
            if ticks_left:
                rollouts.select(kept)
                if steps_late:
                    rollouts.advance()
            parents = later_parents

        shown = shown_rows(beam_width, noise.device)
        violations = violations[:, 0].float().expand(beam_width)[shown]
        return Beams(_traced_back(trail, shown), scores[kept[shown]].float(), violations)

    def _hold(
        self, problem: Problem, actions: Tensor, count: int, steps_late: bool = False
    ) -> tuple[list[Tick], list[Tensor], Tensor]:
        """Take actions [rows, M] at `count` ticks.

        Return the ticks, the states after each, and the last actions as the limits left them.
        """
        rollouts, ticks, states = self.rollouts, [], []
        for _ in range(count):
            before = rollouts.commands
            ticks.append(rollouts.act(problem.limit(rollouts.states, before, actions)))
            if not steps_late:
                rollouts.advance()
                states.append(rollouts.states)
        return ticks, states, self.model.actions_of(before, ticks[-1].commands)

    def _violation_in_stopping(self, problem: Problem, progress: Tensor) -> Tensor | float:
        """Return the violation and its severity [rows, 2] while the robot comes to rest."""
        if problem.evaluate is None or not self.stop_ticks:
            return 0.0
        at_rest = self.model.neutral.expand_as(self.rollouts.commands)
        ticks, states, _ = self._hold(problem, at_rest, self.stop_ticks)
        first_tick = 1 + self.delay_steps + sum(self.step_ticks)
        return problem.evaluate(
            states, [it.commands for it in ticks], progress, first_tick
        ).violation

    def _braking_too_far(
        self, problem: Problem, last: Tick, progress: Tensor, first_tick: int
    ) -> Tensor | float:
        """Return the ticks of travel [rows] in braking, where that breaks a constraint; else 0.

        The robot slows evenly along a straight line, as hard as in its logs. That holds where the
        model overrates its brakes, and where braking takes longer than a plan lasts.
        """
        if problem.evaluate is None or self.braking is None:
            return 0.0
        states = self.rollouts.states
        change = (states - last.states) * (self.braking > 0)
        ticks = torch.linalg.vector_norm(change * self.braking, dim=1) + self.braking_ticks
        stretch = change * (ticks[:, None] / BRAKING_POINTS)
        places = [states.add(stretch, alpha=it + 1) for it in range(BRAKING_POINTS)]
        found = problem.evaluate(places, [last.commands] * len(places), progress, first_tick)
        return ticks * (found.violation[:, 0] > 0)


def _traced_back(trail: Sequence[tuple[list[Tick], Tensor, Tensor]], beams: Tensor) -> list[Tick]:
    """Return the ticks of the last step's `beams` [shown] and of their ancestors."""
    found = []
    for ticks, kept, parents in reversed(trail):
        rows = kept.take(beams)
        found += [tick.select(rows) for tick in reversed(ticks)]
        beams = parents.take(rows)
    return found[::-1]


def _parents_of_rows(beam_width: int, protected: int, device: torch.device) -> Tensor:
    """Return the beam that each of the 2 * beam_width rows continues, after the first step.

    Protected beams branch too: a base that has turned on the spot only gains once it drives on.
    """
    rows = torch.arange(2 * beam_width, device=device)
    return rows.where(rows < protected, (rows - protected) % beam_width)


def _demotion(violations: Tensor, too_far: Tensor) -> Tensor:
    violation, severity = violations.unbind(dim=1)
    by_sum = (violation > 0) * (INFEASIBLE + PER_VIOLATION * violation.log1p())
    by_severity = PER_SEVERITY * (severity.log().clamp(min=LEAST_LOG) - LEAST_LOG)
    return by_sum + by_severity + CANNOT_STOP * too_far.double()
