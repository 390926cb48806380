"""Likely actions, drawn for the objectives that rank whole transitions."""

import torch
from torch import Tensor
from torch.nn import functional

from beamplan_ros.models.decoder import Decoder

# Of the likeliest token's probability. Below it, the model has seen too little to be trusted. It is
# low because a saturated command has a bin to itself, which dwarfs the many narrow ones beside it.
LEAST_SHARE = 0.01
_HASH_BASE = 1_000_003


def propose(decoder: Decoder, masks: Tensor, noise: Tensor) -> Tensor:
    """Draw and append an action for each row, and return their tokens [rows, M].

    masks: [M, V], -inf at the tokens that may not be chosen. noise: [M, rows, 1], in (0, 1].
    """
    action = []
    for mask, draw in zip(masks, noise, strict=True):
        # Compared with the likeliest token that is allowed, so one token always passes the filter.
        logits = decoder.logits().add_(mask)
        # The floor changes nothing that passes, and `exp` is many times slower far below it.
        shares = logits.sub_(logits.amax(dim=1, keepdim=True)).clamp_(min=-20).exp_()
        below = torch.threshold_(shares, LEAST_SHARE, 0.0).cumsum_(dim=1)
        action.append(torch.searchsorted(below, draw * below[:, -1:]).view(-1))
        decoder.append(action[-1])
    return torch.stack(action, dim=1)


def repeats(parents: Tensor, actions: Tensor) -> Tensor:
    """Mark [rows] the actions [rows, M] that an earlier row drew for the same parent [rows]."""
    # A 64-bit hash: a collision would only cost one proposal.
    keys = parents
    for tokens in actions.T:
        keys = torch.add(tokens, keys, alpha=_HASH_BASE)
    keys, order = keys.sort(stable=True)
    same = functional.pad(keys[1:] == keys[:-1], (1, 0))
    return torch.empty_like(same).scatter_(0, order, same)
