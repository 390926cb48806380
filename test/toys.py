"""Small logs and untrained models for tests."""

from dataclasses import replace

import numpy as np
import torch

from beamplan_ros.data.episodes import Episode, Logs
from beamplan_ros.models.checkpoint import build_model
from beamplan_ros.models.synthetic import random_model

__all__ = ["random_model", "random_tokens", "token_model", "toy_logs"]

TIME_STEP = 0.1


@torch.no_grad()
def token_model(kind="compact", *shape, width=16, memory=0, **options):
    """A `gpt`, or the model that format 1 calls `compact`."""
    model = random_model("gpt", *shape, width=width, **options)
    if kind == "compact":
        sizes = {"width": width, "memory": memory}
        info = replace(model.info, kind=kind, architecture=sizes, format_version=1)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            model = build_model(info, model.tokenizer)
            for weight in model.parameters():
                weight.add_(torch.randn_like(weight), alpha=0.03)
    return model


def move(state, action):
    """A cart with friction: the state is position and velocity, and the action a force."""
    velocity = 0.9 * state[1] + 3 * TIME_STEP * action[0]
    return np.array([state[0] + TIME_STEP * velocity, velocity])


def toy_logs(episodes=20, steps=50, policy=None, rewards=True, start=None, seed=0):
    """Logs of the cart, which is rewarded for being at zero. By default the forces are random."""
    random = np.random.default_rng(seed)
    recorded = []
    for _ in range(episodes):
        states, actions = [random.uniform(-1.5, 1.5, 2) if start is None else np.array(start)], []
        for step in range(steps):
            actions.append(policy(states[-1], step) if policy else random.uniform(-1, 1, 1))
            states.append(move(states[-1], actions[-1]))
        states = np.float32(states[:-1])
        earned = -np.abs(states[:, 0]) if rewards else None
        recorded.append(Episode(states, np.float32(actions), earned, terminal=False))
    return Logs(recorded, ["state_0", "state_1"], ["action_0"], TIME_STEP)


def random_tokens(model, *shape, seed=0):
    return torch.randint(model.info.bins, shape, generator=torch.Generator().manual_seed(seed))
