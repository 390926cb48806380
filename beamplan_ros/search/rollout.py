"""Beam search that prunes once a planned step, by an objective rather than by likelihood."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from beamplan_ros.models.compact import Compact
from beamplan_ros.models.compact_decoder import Actuator
from beamplan_ros.search.objectives import Objective, Step
from beamplan_ros.search.proposals import Proposer
from beamplan_ros.search.ranking import best_entries, spread_of_rows


class Beams(NamedTuple):
    """A few of the plans, best first. A dead row scores -inf."""

    windows: Tensor  # [ticks, shown, W]: after each tick.
    scores: Tensor  # [shown]


class Rollout(NamedTuple):
    """Steps the model, with every command inside the limits."""

    model: Compact
    actuator: Actuator
    context_size: int

    def tick(self, windows: Tensor, commands: Tensor) -> Tensor:
        """Return the windows [rows, W] a tick after commands [rows, M]."""
        changes = self.model.dynamics(windows, commands)
        return self.model.window.slide(windows, commands, changes, self.context_size)

    def hold(self, windows: Tensor, moves: Tensor, ticks: int) -> Tensor:
        """Make moves [rows, M] at each tick. Return windows [ticks + 1, rows, W], from these on."""
        path = [windows]
        for _ in range(ticks):
            path.append(self.tick(path[-1], self.actuator(path[-1], moves)))
        return torch.stack(path)

    def last_moves(self, path: Tensor) -> Tensor:
        """Return the moves [rows, M] that the limits let through at the last tick of `path`."""
        before, after = self.model.window.last_command(path[-2:])
        return after - before * self.model.relative


def best_rollouts(
    rollout: Rollout,
    proposer: Proposer,
    objective: Objective,
    start: tuple[Tensor, Tensor],
    step_ticks: Sequence[int],
    beam_width: int,
) -> Beams:
    """Plan from `start`, a window [1, W] and its last move [1, M], in steps of so many ticks."""
    windows, last_moves = start
    protected, trail = proposer.protected, []
    rows = torch.arange(2 * beam_width, device=windows.device)
    scores = earned = windows.new_zeros(1)
    weight = windows.new_ones(1)  # How much this step counts.
    for index, ticks in enumerate(step_ticks):
        if index == 0:
            parents = torch.zeros_like(rows)
        else:
            # The live beams come first among the unprotected, and share the proposals.
            live = (scores[protected:] > -torch.inf).sum().clamp(min=1)
            parents = torch.cat(
                [rows[:protected], protected + rows[: len(rows) - protected] % live]
            )
        proposal = proposer.propose(index, windows, last_moves, parents)
        path = rollout.hold(windows.index_select(0, parents), proposal.moves, ticks)
        moves, ticks_left = rollout.last_moves(path), sum(step_ticks[index + 1 :])
        step = Step(
            path, moves, last_moves.index_select(0, parents), proposal.log_probs, ticks_left
        )
        score = objective.score(step)

        weight = weight.take(parents)
        earned = earned.take(parents) + weight * score.stage_reward
        weight = weight * score.discount
        scores = earned + weight * score.terminal_value
        earned, weight = scores.lerp(earned, objective.td_lambda), objective.td_lambda * weight
        if proposal.repeated is not None:
            scores = scores.masked_fill(proposal.repeated, -torch.inf)

        unpruned = protected if ticks_left else 0
        kept = torch.cat([rows[:unpruned], best_entries(scores[:, None], beam_width - unpruned)[1]])
        scores, earned, weight = (part.take(kept) for part in (scores, earned, weight))
        windows, last_moves = path[-1].index_select(0, kept), moves.index_select(0, kept)
        trail.append((path[1:], kept, parents))

    beams, paths = rows[spread_of_rows(beam_width)], []
    scores = scores.take(beams)
    for path, kept, parents in reversed(trail):
        paths.append(path.index_select(1, kept.take(beams)))
        beams = parents.take(kept.take(beams))
    return Beams(torch.cat(paths[::-1]), scores)
