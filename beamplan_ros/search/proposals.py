"""Likely actions, drawn for the objectives that rank whole transitions."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from beamplan_ros.models.decoder import Decoder

# Of the likeliest token's probability. Below it, the model has seen too little to be trusted.
LEAST_SHARE = 0.1
_HASH_BASE = 1_000_003


class Proposals(NamedTuple):
    actions: Tensor  # [rows, M] tokens.
    log_probs: Tensor  # [rows], relative to the likeliest token's at each step.


def propose(decoder: Decoder, barred: Tensor, noise: Tensor) -> Proposals:
    """Draw and append an action for each row.

    barred: [M, V], -inf at the tokens that may not be chosen. noise: [M, rows, 1], in (0, 1].
    """
    action, log_probs = [], []
    for bars, draw in zip(barred, noise, strict=True):
        # Relative to the likeliest token that is allowed, so one token always passes the filter.
        relative = decoder.log_probs() + bars
        relative -= relative.amax(dim=1, keepdim=True)
        below = functional.threshold_(relative.exp(), LEAST_SHARE, 0.0).cumsum_(dim=1)
        tokens = torch.searchsorted(below, draw * below[:, -1:])  # [rows, 1]
        decoder.append(tokens[:, 0])
        action.append(tokens)
        log_probs.append(relative.gather(1, tokens))
    return Proposals(torch.cat(action, dim=1), torch.cat(log_probs, dim=1).sum(dim=1))


def repeats(parents: Tensor, actions: Tensor) -> Tensor:
    """Mark [rows] the actions [rows, M] that an earlier row drew for the same parent [rows]."""
    # A 64-bit hash: a collision would only cost one proposal.
    keys = parents
    for tokens in actions.T:
        keys = torch.add(tokens, keys, alpha=_HASH_BASE)
    keys, order = keys.sort(stable=True)
    same = functional.pad(keys[1:] == keys[:-1], (1, 0))
    return torch.empty_like(same).scatter_(0, order, same)
