"""Beam search that prunes once a transition, by an objective rather than by likelihood."""

from typing import NamedTuple

import torch
from torch import Tensor

from beamplan_ros.models.decoder import Decoder
from beamplan_ros.search.legacy.objectives import Objective
from beamplan_ros.search.legacy.proposals import propose, repeats
from beamplan_ros.search.ranking import best_entries, trace_back

# Each step's terminal value completes an estimate of the plan's worth. TD(λ) averages them.
TD_LAMBDA = 0.85


class Beams(NamedTuple):
    """Plans, best first. A dead row scores -inf."""

    tokens: Tensor  # [rows, horizon, N + M]: states and actions.
    rewards: Tensor  # [rows, horizon]
    scores: Tensor  # [rows]


def best_rollouts(
    decoder: Decoder, objective: Objective, state: Tensor, masks: Tensor, noise: Tensor
) -> Beams:
    """Continue a decoder whose context ends on `state` [N].

    masks: [horizon, M, V], -inf at the action tokens that may not be chosen.
    noise: [horizon, M, 2 * B, 1], in (0, 1].
    """
    horizon, _, proposal_count, _ = noise.shape
    every_proposal = torch.arange(proposal_count, device=state.device)
    states, trail = state[None], []
    scores = earned = noise.new_zeros(1)
    weight = noise.new_ones(1)  # How much this step counts, given that the episode may have ended.
    for step in range(horizon):
        # The live beams come first, and share the proposals. At first the root gets them all.
        parents = every_proposal % (scores > -torch.inf).sum().clamp(min=1)
        decoder.select(parents)
        actions = propose(decoder, masks[step], noise[step])
        score = objective.score(decoder)

        weight = weight.take(parents)
        earned = earned.take(parents) + weight * score.stage_reward
        weight = weight * objective.discount * (1 - score.end_probability)
        scores = earned + weight * score.terminal_value
        earned, weight = scores.lerp(earned, TD_LAMBDA), TD_LAMBDA * weight
        scores = scores.masked_fill(repeats(parents, actions), -torch.inf)

        scores, kept, _ = best_entries(scores[:, None], proposal_count // 2)
        earned, weight, parents = (part.take(kept) for part in (earned, weight, parents))
        tokens = torch.cat([states.index_select(0, parents), actions.index_select(0, kept)], dim=1)
        trail.append((parents, tokens, score.reward.take(kept)))
        if step + 1 < horizon:
            decoder.select(kept)
            if score.next_state is None:
                states = decoder.append_likeliest_state(len(state))
            else:
                states = score.next_state.index_select(0, kept)
    all_parents, all_tokens, all_rewards = zip(*trail, strict=True)
    return Beams(trace_back(all_parents, all_tokens), trace_back(all_parents, all_rewards), scores)
