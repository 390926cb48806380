"""Actions for an aim that the behaviour policy did not have, whatever the state."""

import torch
from torch import Tensor

from beamplan_ros.models.model import Model
from beamplan_ros.search.constants import LOG_FINEST, POOL_SHARE, SWITCH_SHARE, ZERO_SHARE


class WideProposals:
    """Row r of a step tries `gains[r]` times its beam's last action, plus `offsets[r]`.

    Pruning at every step would drop a manoeuvre that only pays later, such as turning round. So a
    quarter of the beams are whole sequences, chosen beforehand, from which the others may branch:
    the last plan, rest, the last plan cut short, variations of it, and held logged actions.
    """

    def __init__(self, model: Model, beam_width: int) -> None:
        self._neutral = neutral = model.neutral
        self._pool = model.logged_actions - neutral
        least, greatest = model.logged_actions.aminmax(dim=0)
        self.bounds = least.minimum(neutral), greatest.maximum(neutral)
        self.protected = beam_width // 4
        self.noise_per_row = model.layout.action_dim + 3

    def draw(self, noise: Tensor, last_plan: Tensor) -> tuple[Tensor, Tensor]:
        """Return the gains and the offsets [steps, rows, M].

        noise: [steps, rows, noise_per_row], uniform in [0, 1). last_plan: [steps, M] actions.
        """
        (steps, rows, _), (low, high) = noise.shape, self.bounds
        last_plan = last_plan - self._neutral  # Until the end, actions count from there.
        pick, size, kind, each = noise.tensor_split([1, 2, 3], dim=2)
        logged = self._pool[(pick[..., 0] * len(self._pool)).long()]
        fine = ((2 * size - 1).relu() * LOG_FINEST).exp()  # Half of them keep their size.
        nudges = (2 * each - 1) * (high - low) / 2 * (1.5 * LOG_FINEST * size).exp()
        nonzero = (each * 97).frac() >= ZERO_SHARE  # Its lower digits are as good as a new draw.
        from_pool = kind < POOL_SHARE
        offsets = torch.where(from_pool, logged * fine, nudges) * nonzero
        gains = (~from_pool & nonzero).float()

        # Each row keeps one draw until a step at which it switches to the next.
        switches = (kind < SWITCH_SHARE).cumsum(dim=0).clamp(max=steps - 1)
        held_actions, held_nudges = (
            it.gather(0, switches.expand_as(it)) for it in (logged * fine[:1] * nonzero, nudges)
        )
        order, half = torch.arange(steps, device=noise.device)[:, None], self.protected // 2
        cut_short = [last_plan * (order < end) for end in (steps, 0, steps - 1, steps // 2)]
        chosen = [
            torch.stack(cut_short, dim=1),
            last_plan[:, None] + held_nudges[:, :half],
            held_actions[:, half : self.protected],
        ]
        fixed = min(max(self.protected, 2), rows - 1)
        offsets[:, :fixed], gains[:, :fixed] = torch.cat(chosen, dim=1)[:, :fixed], 0
        return gains, offsets.addcmul_(1 - gains, self._neutral)
