"""Untrained models of any shape, to time a search where no trained one is at hand."""

import numpy as np
import torch

from beamplan_ros.models.checkpoint import build_model
from beamplan_ros.models.info import DEFAULT_ARCHITECTURES, ModelInfo
from beamplan_ros.models.model import Model
from beamplan_ros.tokens.tokenizer import Tokenizer


@torch.no_grad()
def random_model(
    kind: str = "compact",
    state_dim: int = 3,
    action_dim: int = 1,
    *,
    bins: int = 100,
    context_size: int = 5,
    time_step: float | None = 0.05,
    has_reward: bool = True,
    seed: int = 0,
    **architecture: int,
) -> Model:
    """Return a model with random weights, whose signals all run from -1 to 1."""
    info = ModelInfo(
        kind=kind,
        architecture=DEFAULT_ARCHITECTURES[kind] | architecture,
        state_names=[f"state_{index}" for index in range(state_dim)],
        action_names=[f"action_{index}" for index in range(action_dim)],
        state_min=[-1.0] * state_dim,
        state_max=[1.0] * state_dim,
        action_min=[-1.0] * action_dim,
        action_max=[1.0] * action_dim,
        time_step=time_step,
        has_reward=has_reward,
        discount=0.99,
        bins=bins,
        context_size=context_size,
        training={},
    )
    tokenizer = Tokenizer.fit([np.linspace(-1, 1, bins)] * info.layout.size, bins, "uniform")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = build_model(info, tokenizer)
        for weight in model.parameters():
            # Output heads start at zero, where every token would tie.
            weight.add_(torch.randn_like(weight), alpha=0.03)
    return model
