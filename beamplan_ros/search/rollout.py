"""Beam search that prunes once a planned step, by an objective rather than by likelihood."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from beamplan_ros.models.compact import Compact
from beamplan_ros.models.compact_decoder import Actuator
from beamplan_ros.search.costs.tensors import Evaluator
from beamplan_ros.search.objectives import Objective, Step
from beamplan_ros.search.proposals import Parents, Proposer
from beamplan_ros.search.ranking import best_entries, spread_of_rows
from beamplan_ros.search.request import Request

# Any feasible plan ranks above all others. Those rank by the severity of their violation, then by
# its sum, and last by their score.
INFEASIBLE, PER_SEVERITY, PER_VIOLATION = 1e12, 1e12, 1e9
LEAST_LOG = -750.0  # Below the logarithm of any positive float64.


class Beams(NamedTuple):
    """A few of the plans, best first."""

    windows: Tensor  # [ticks, shown, W]: after each tick.
    scores: Tensor  # [shown]
    violations: Tensor  # [shown]


class Rollout(NamedTuple):
    """Steps the model, with every command inside the limits."""

    model: Compact
    actuator: Actuator
    context_size: int
    evaluate: Evaluator | None = None  # The user's cost and constraints.
    stop_ticks: int = 0  # After a plan, in which the robot must be able to come to rest.

    def tick(self, windows: Tensor, commands: Tensor) -> Tensor:
        """Return the windows [rows, W] a tick after commands [rows, M]."""
        changes = self.model.dynamics(windows, commands)
        return self.model.window.slide(windows, commands, changes, self.context_size)

    def hold(self, windows: Tensor, moves: Tensor, ticks: int) -> tuple[list[Tensor], Tensor]:
        """Make moves [rows, M] at each tick. Return all the windows, and the last commands."""
        path = [windows]
        for _ in range(ticks):
            commands = self.actuator(path[-1], moves)
            path.append(self.tick(path[-1], commands))
        return path, commands

    def violation_in_stopping(self, windows: Tensor, progress: Tensor) -> Tensor | float:
        """Return the violation and its severity [rows, 2] while the robot comes to rest."""
        if self.evaluate is None or not self.stop_ticks:
            return 0.0
        rest = torch.zeros_like(self.model.window.last_command(windows))
        path, _ = self.hold(windows, rest, self.stop_ticks)
        return self.evaluate(torch.stack(path[1:]), progress).violation


def parents_of_rows(beam_width: int, protected: int, device: torch.device) -> Tensor:
    """Return the beam that each of the 2 * beam_width rows continues, after the first step.

    Protected beams branch too: a base that has turned on the spot only gains once it drives on.
    """
    rows = torch.arange(2 * beam_width, device=device)
    return rows.where(rows < protected, (rows - protected) % beam_width)


def _demotion(violation: Tensor, severity: Tensor) -> Tensor:
    by_sum = (violation > 0) * (INFEASIBLE + PER_VIOLATION * violation.log1p())
    return by_sum + PER_SEVERITY * (severity.log().clamp(min=LEAST_LOG) - LEAST_LOG)


def best_rollouts(
    rollout: Rollout,
    proposer: Proposer,
    objective: Objective,
    request: Request[Tensor],
    noise: Tensor,
    start: tuple[Tensor, Tensor],
    step_ticks: Sequence[int],
) -> Beams:
    """Plan in steps of so many ticks from `start`: a window [1, W] and its progress [1]."""
    (windows, progress), last_moves = start, request.last_move[None]
    beam_width, protected, trail = noise.shape[1] // 2, proposer.protected, []
    later_parents = parents_of_rows(beam_width, protected, windows.device)
    parents = torch.zeros_like(later_parents)
    earned = windows.new_zeros(1)
    violations = windows.new_zeros((1, 2), dtype=torch.float64)
    weight = windows.new_ones(1)  # How much this step counts.
    ticks_left = sum(step_ticks)
    draws = proposer.draw(noise, request.last_plan)
    for ticks, gains, offsets, penalty in zip(step_ticks, *draws, strict=True):
        ticks_left -= ticks
        moves, state_penalty = proposer.moves(gains, offsets, Parents(windows, last_moves, parents))
        penalty = penalty + state_penalty
        path, commands = rollout.hold(windows.index_select(0, parents), moves, ticks)
        costs = None
        if rollout.evaluate:
            costs, nearness, violation, progress = rollout.evaluate(
                torch.stack(path[1:]), progress.take(parents)
            )
            penalty = penalty + objective.nearness_cost * nearness.sum(dim=0)
            violations = violations.index_select(0, parents) + violation
            if not ticks_left:
                violations = violations + rollout.violation_in_stopping(path[-1], progress)
        step = Step(
            path[-2], commands, path[1:], last_moves.index_select(0, parents), costs, ticks_left
        )
        score = objective.score(step, request)

        weight = weight.take(parents)
        earned = earned.take(parents) + weight * (score.stage_reward - penalty)
        weight = weight * score.discount
        ranks = scores = earned + weight * score.terminal_value
        earned, weight = scores.lerp(earned, objective.td_lambda), objective.td_lambda * weight
        if rollout.evaluate:
            ranks = scores - _demotion(*violations.unbind(dim=1))

        unpruned = protected if ticks_left else 0
        best = best_entries(ranks[:, None], beam_width - unpruned)[1]
        kept = torch.cat([later_parents[:unpruned], best])
        earned, weight = earned.take(kept), weight.take(kept)
        if rollout.evaluate:
            violations, progress = violations.index_select(0, kept), progress.take(kept)
        windows = path[-1].index_select(0, kept)
        last_moves = rollout.model.moves(path[-2], commands).index_select(0, kept)
        trail.append((path[1:], kept, parents))
        parents = later_parents

    shown = spread_of_rows(beam_width)
    beams, paths = torch.arange(beam_width, device=windows.device)[shown], []
    for path, kept_then, parents in reversed(trail):
        rows = kept_then.take(beams)
        paths += [tick.index_select(0, rows) for tick in reversed(path)]
        beams = parents.take(rows)
    violations = violations[:, 0].float().expand(beam_width)[shown]
    return Beams(torch.stack(paths[::-1]), scores.take(kept[shown]).float(), violations)
