"""Beam search: Algorithm 1 of Janner, Li and Levine (2021)."""

import torch
from torch import Tensor

from beamplan_ros.errors import InputError
from beamplan_ros.models.decoder import Continuations, NextLogProbs, PlainDecoder
from beamplan_ros.search.ranking import best_entries, trace_back


def likeliest_sequences(
    decoder: Continuations, length: int, beam_width: int
) -> tuple[Tensor, Tensor]:
    """Continue a started decoder. Return tokens [kept, length] and scores [kept], best first."""
    parents, tokens, scores = [], [], torch.empty(0)
    for step in range(length):
        # Extend every hypothesis by every token...
        candidates = decoder.log_probs()  # [hypotheses, V]
        if step > 0:
            candidates += scores[:, None]
        # ...and keep the best by summed log-probability.
        scores, kept_parents, kept_tokens = best_entries(candidates, beam_width)
        decoder.select(kept_parents)
        decoder.append(kept_tokens)
        parents.append(kept_parents)
        tokens.append(kept_tokens)
    return trace_back(parents, tokens), scores


@torch.no_grad()
def beam_search(
    next_log_probs: NextLogProbs,
    context: Tensor,
    *,
    length: int,
    beam_width: int = 256,
    transition_size: int,
    context_size: int = 5,
) -> tuple[Tensor, Tensor]:
    """Return the likeliest `length` tokens [kept, length] and their scores [kept], best first.

    `context` [tokens] begins with a transition. `next_log_probs` maps tokens [rows, n] to
    log-probabilities [rows, V], and never gets more than the newest `context_size` transitions.
    """
    if min(length, beam_width, transition_size, context_size) < 1:
        raise InputError("length, beam_width, transition_size and context_size must be positive.")
    context = torch.as_tensor(context, dtype=torch.long)
    if context.ndim != 1:
        raise InputError(f"context must be 1-D, not of shape {tuple(context.shape)}.")

    def checked(tokens: Tensor) -> Tensor:
        log_probs = next_log_probs(tokens)
        if log_probs.ndim != 2 or len(log_probs) != len(tokens):
            raise InputError(
                f"next_log_probs must return [{len(tokens)}, V], not {list(log_probs.shape)}."
            )
        if not (log_probs < torch.inf).all():
            raise InputError("next_log_probs returned NaN or +inf.")
        return log_probs.to(torch.promote_types(log_probs.dtype, torch.float32))

    decoder = PlainDecoder(checked, transition_size, context_size)
    decoder.start(context)
    return likeliest_sequences(decoder, length, beam_width)
