"""The moves that a rollout tries: those the logs would make, or a wide choice.

Row r of a step tries `gains[r] * centre + offsets[r] * spread`, where the centre and the spread
belong to the beam that it continues.
"""

import math
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from beamplan_ros.models.compact import Compact
from beamplan_ros.search.caution import Caution

_POOL_SHARE = 0.4  # Of wide proposals; the others lie near the beam's last move.
_ZERO_SHARE = 0.1
_LOG_FINEST = math.log(1 / 30)  # Of the least factor by which a move is scaled down.
_SWITCH_SHARE = 0.3  # Of steps, at which a protected beam takes another move.
_HOTTEST = 1.5  # The widest draw from the policy, in its own spreads.
# A driver at rest is very sure, and without this bound rest would be worth more than any reward.
LOG_SPREAD_BOUND = 1.0


class Draws(NamedTuple):
    """One plan's random choices."""

    gains: Tensor  # [steps, rows, M]
    offsets: Tensor  # [steps, rows, M]
    penalties: Tensor  # [steps, rows]: taken from the stage reward.


class Parents(NamedTuple):
    windows: Tensor  # [beams, W]
    last_moves: Tensor  # [beams, M]
    of_row: Tensor  # [rows]: the beam that each row continues.


class Proposer(Protocol):
    protected: int  # So many of the first rows each continue their own beam, which is never pruned.
    noise_per_row: int
    bounds: tuple[Tensor, Tensor]  # [M] each, for the moves.

    def draw(self, noise: Tensor, last_plan: Tensor) -> Draws:
        """noise: [steps, rows, noise_per_row], uniform in [0, 1). last_plan: [steps, M] moves."""

    def moves(
        self, gains: Tensor, offsets: Tensor, beams: Parents
    ) -> tuple[Tensor, Tensor | float]:
        """Return one step's moves [rows, M], and what it costs [rows] to be where they start."""


class LikelyProposals:
    """Draws from the policy's normal distribution, at temperatures from zero up.

    The first beam follows its mean throughout, so plain imitation is always among the plans.
    """

    def __init__(self, model: Compact, beam_width: int, caution: Caution) -> None:
        self._model, self._caution = model, caution
        self.protected, self.noise_per_row = min(1, beam_width - 1), model.layout.action_dim
        self._temperatures = torch.linspace(0, _HOTTEST, 2 * beam_width, device=model.device)
        self.bounds = model.policy.move_mean - torch.inf, model.policy.move_mean + torch.inf

    def draw(self, noise: Tensor, last_plan: Tensor) -> Draws:
        normal = (2 * noise - 1).clamp_(-0.999, 0.999).erfinv_()
        offsets = normal.mul_(2**0.5 * self._temperatures[:, None])
        # The negative log-probability, less that of the mean.
        penalties = offsets.square().sum(dim=2).mul_(self._caution.move / 2)
        return Draws(torch.ones_like(offsets), offsets, penalties)

    def moves(
        self, gains: Tensor, offsets: Tensor, beams: Parents
    ) -> tuple[Tensor, Tensor | float]:
        policy, observed = self._model.policy, self._model.window.observed
        mean, spread = policy.normal(policy.net(policy.features(beams.windows[:, :observed])))
        unusual = spread.log().mean(dim=1) - self._model.profile.usual_log_spread
        costs = unusual.clamp_(-LOG_SPREAD_BOUND, LOG_SPREAD_BOUND).mul_(self._caution.spread)
        mean, spread, costs = (it.index_select(0, beams.of_row) for it in (mean, spread, costs))
        return mean.addcmul_(offsets, spread), costs


class WideProposals:
    """Moves for an aim that the logs' driver did not have, whatever the state.

    Pruning at every step would drop a manoeuvre that only pays later, such as turning round. So a
    quarter of the beams are whole sequences, chosen beforehand, from which the others may branch:
    the last plan, rest, the last plan cut short, variations of it, and logged moves that are held.
    """

    def __init__(self, model: Compact, beam_width: int) -> None:
        self._pool = pool = model.logged_moves
        self.bounds = pool.amin(dim=0).clamp(max=0), pool.amax(dim=0).clamp(min=0)
        self.protected, self.noise_per_row = beam_width // 4, model.layout.action_dim + 3

    def draw(self, noise: Tensor, last_plan: Tensor) -> Draws:
        (steps, rows, _), (low, high) = noise.shape, self.bounds
        pick, size, kind, each = noise.tensor_split([1, 2, 3], dim=2)
        logged = self._pool[(pick[..., 0] * len(self._pool)).long()]
        fine = ((2 * size - 1).relu() * _LOG_FINEST).exp()  # Half of them keep their size.
        nudges = (2 * each - 1) * (high - low) / 2 * (1.5 * _LOG_FINEST * size).exp()
        nonzero = (each * 97).frac() >= _ZERO_SHARE  # Its lower digits are as good as a new draw.
        from_pool = kind < _POOL_SHARE
        offsets = torch.where(from_pool, logged * fine, nudges) * nonzero
        gains = (~from_pool & nonzero).float()

        # Each row keeps one draw until a step at which it switches to the next.
        switches = (kind < _SWITCH_SHARE).cumsum(dim=0).clamp(max=steps - 1)
        held_moves, held_nudges = (
            it.gather(0, switches.expand_as(it)) for it in (logged * fine[:1] * nonzero, nudges)
        )
        order, half = torch.arange(steps, device=noise.device)[:, None], self.protected // 2
        cut_short = [last_plan * (order < end) for end in (steps, 0, steps - 1, steps // 2)]
        chosen = [
            torch.stack(cut_short, dim=1),
            last_plan[:, None] + held_nudges[:, :half],
            held_moves[:, half : self.protected],
        ]
        fixed = min(max(self.protected, 2), rows - 1)
        offsets[:, :fixed], gains[:, :fixed] = torch.cat(chosen, dim=1)[:, :fixed], 0
        return Draws(gains, offsets, torch.zeros_like(pick[..., 0]))

    def moves(
        self, gains: Tensor, offsets: Tensor, beams: Parents
    ) -> tuple[Tensor, Tensor | float]:
        moves = offsets.addcmul(gains, beams.last_moves.index_select(0, beams.of_row))
        return moves.clamp_(*self.bounds), 0.0
