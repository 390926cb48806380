"""Untrained models of any shape, to time a search where no trained one is at hand."""

from collections.abc import Sequence

import numpy as np
import torch

from beamplan_ros.models.checkpoint import build_model
from beamplan_ros.models.compact import Compact
from beamplan_ros.models.features import Features
from beamplan_ros.models.info import DEFAULT_ARCHITECTURES, ModelInfo
from beamplan_ros.models.model import Model
from beamplan_ros.models.policy import MixturePolicy
from beamplan_ros.models.profile import RobotProfile
from beamplan_ros.tokens import Tokenizer

_STEP = 0.1  # The most that a state value or a relative command changes in a tick.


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
    relative: Sequence[int] = (),
    dependents: Sequence[int] = (),
    **architecture: int,
) -> Model:
    """Return a model with random weights, whose signals all run from -1 to 1.

    Each of the `relative` commands, given by index, is the position of that state value.
    The `dependents` are functions of all other state values.
    """
    profile = RobotProfile.of_bins([-1.0] * state_dim, [1.0] * state_dim, action_dim)
    sizes = DEFAULT_ARCHITECTURES.get(kind, {})
    if kind == "compact":
        width = architecture.get("width", sizes["width"])
        sizes = sizes | {"dynamics_width": width, "outcome_width": width, "memory": 0}
        sizes |= {"error_width": width // 2 if has_reward else 0}
        is_relative = [index in relative for index in range(action_dim)]
        profile = RobotProfile(
            relative=is_relative,
            pairing=(np.eye(state_dim + 1, action_dim) * is_relative).tolist(),
            pairing_error=[_STEP] * action_dim,
            typical_step=[_STEP / 2] * state_dim,
            dynamics_inputs=[True] * state_dim,
            stride=4,
            has_ends=has_reward,
            td_std=_STEP,
            caution=0.3,
            stop_ticks=3,
            dependents=[*dependents],
            sources=[index for index in range(state_dim) if dependents and index not in dependents],
        )
    info = ModelInfo(
        kind=kind,
        architecture=sizes | architecture,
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
        profile=profile,
    )
    spans = np.ones(info.layout.size)
    if not profile.binned_states:
        spans[:-2][[True] * state_dim + profile.relative] = _STEP
    tokenizer = Tokenizer.fit([np.linspace(-it, it, bins) for it in spans], bins, "uniform")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = build_model(info, tokenizer)
        for weight in model.parameters():
            # Output heads start at zero, where every token would tie.
            weight.add_(torch.randn_like(weight), alpha=0.03)
        if isinstance(model, Compact):
            _calibrate_at_random(model)
    return model


def _calibrate_at_random(model: Compact) -> None:
    for part in model.modules():
        if isinstance(part, Features):
            part.fit(torch.randn_like(part.weight), torch.randn(100, len(part.weight)))
    if isinstance(model.policy, MixturePolicy):
        model.policy.whitening.add_(torch.randn_like(model.policy.whitening), alpha=0.1)
    model.dynamics.line.normal_(std=_STEP / 10)
    model.dynamics.factors.normal_(std=_STEP / 2)
    model.dynamics.residual_scale.fill_(_STEP)
    model.logged_actions.uniform_(-1, 1).mul_(model.centres[model.layout.action_slots, -1])
