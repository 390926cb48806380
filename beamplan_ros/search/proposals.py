"""The moves that a rollout tries: those the logs would make, or a wide choice."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from beamplan_ros.models.compact import Compact

# Of the likeliest token's probability. Below it, the model has seen too little to be trusted. It is
# low because a saturated command has a bin to itself, which dwarfs the many narrow ones beside it.
LEAST_SHARE = 0.01
_POOL_SHARE = 0.4  # Of wide proposals; the others lie near the beam's last move.
_ZERO_SHARE = 0.1
_FINEST = 1 / 30  # The least factor by which a move is scaled down.


class Proposal(NamedTuple):
    moves: Tensor  # [rows, M]
    log_probs: Tensor | None = None  # [rows], under the policy.
    repeated: Tensor | None = None  # [rows] bool: an earlier row tries the same from the same beam.


class Proposer(Protocol):
    # So many of the first rows each continue their own beam, which is never pruned.
    protected: int

    def propose(self, step: int, windows: Tensor, last_moves: Tensor, parents: Tensor) -> Proposal:
        """Return a move for each of `parents` [rows], given the beams' windows and last moves."""


class LikelyProposals:
    protected = 0

    def __init__(self, model: Compact, noise: Tensor) -> None:
        self._model = model
        rows = noise.shape[2]
        t = torch.linspace(0, 1, rows, device=noise.device)[:, None]
        self._draws = (2 * noise.mT - 1).clamp(-0.999, 0.999).erfinv() * 2**0.5 * t

    def propose(self, step: int, windows: Tensor, last_moves: Tensor, parents: Tensor) -> Proposal:
        p = self._model.policy
        mean, spread = p.normal(p.net(p.features(windows[:, : self._model.window.observed])))
        d = self._draws[step]
        return Proposal(mean[parents] + spread[parents] * d, -0.5 * d.square().sum(1))


class WideProposals:
    """Moves for an aim that the logs' driver did not have, whatever the state.

    Pruning at every step would drop a manoeuvre that only pays later, such as turning round. So a
    quarter of the beams are whole sequences, chosen beforehand, from which the others may branch:
    the last plan, rest, variations of the last plan, and logged moves held for several steps.
    """

    @staticmethod
    def noise_per_row(action_dim: int) -> int:
        return action_dim + 3

    def __init__(self, model: Compact, last_plan: Tensor, noise: Tensor) -> None:
        """last_plan: [steps, M] moves. noise: [steps, M + 3, rows], uniform in [0, 1)."""
        pool, rows = model.logged_moves, noise.shape[2]
        self._low, self._high = pool.amin(dim=0).clamp(max=0), pool.amax(dim=0).clamp(min=0)
        self.protected = int(rows // 2 * 0.25)
        pick, size, kind, each = noise.mT.tensor_split([1, 2, 3], dim=2)  # [steps, rows, ...]
        logged = pool[(pick[..., 0] * len(pool)).long()]
        fine = _FINEST ** (2 * size - 1).relu()  # Half of them keep their size.
        nudges = (2 * each - 1) * (self._high - self._low) / 2 * _FINEST ** (1.5 * size)
        nonzero = (each * 97).frac() >= _ZERO_SHARE  # Its lower digits are as good as a new draw.
        from_pool = kind < _POOL_SHARE
        self._moves = torch.where(from_pool, logged * fine, nudges) * nonzero
        self._of_last_move = (~from_pool & nonzero).float()

        # Each row keeps one draw until a step at which it switches to the next.
        switches = (kind < 0.3).cumsum(dim=0).clamp(max=len(noise) - 1)
        held_moves, held_nudges = (
            it.gather(0, switches.expand_as(it)) for it in (logged * fine[:1] * nonzero, nudges)
        )
        half = self.protected // 2
        chosen = [
            last_plan[:, None],
            torch.zeros_like(last_plan[:, None]),
            last_plan[:, None] + held_nudges[:, :half],
            held_moves[:, half : self.protected],
        ]
        fixed = min(max(self.protected, 2), rows - 1)
        self._moves[:, :fixed] = torch.cat(chosen, dim=1)[:, :fixed]
        self._of_last_move[:, :fixed] = 0

    def propose(self, step: int, windows: Tensor, last_moves: Tensor, parents: Tensor) -> Proposal:
        moves = self._moves[step].addcmul(self._of_last_move[step], last_moves[parents])
        return Proposal(moves.clamp_(self._low, self._high))
