"""Which episodes a model learns from, and which are kept to judge it."""

import hashlib
from dataclasses import replace

import numpy as np

from beamplan_ros.data.episodes import Episode
from beamplan_ros.models.info import ModelInfo

_HELD_OUT_SHARE = 0.1
_ENOUGH_STEPS = 5000  # More would only take data from training.
_FEW_EPISODES = 10


def split_episodes(episodes: list[Episode]) -> tuple[list[Episode], list[Episode]]:
    """Return the episodes to train on and those held out, whatever the seed.

    Among few episodes each may show something that no other does, so only their ends are held out.
    """
    if len(episodes) < _FEW_EPISODES:
        heads, tails = zip(*map(_cut, episodes), strict=True)
        return list(heads), [tail for tail in tails if len(tail)]
    wanted = min(_HELD_OUT_SHARE * sum(map(len, episodes)), _ENOUGH_STEPS)
    training: list[Episode] = []
    held_out: list[Episode] = []
    steps = 0
    for episode in sorted(episodes, key=fingerprint):
        if steps < wanted and len(episode) <= 2 * wanted:
            held_out.append(episode)
            steps += len(episode)
        else:
            training.append(episode)
    return training, held_out


def unseen_episodes(info: ModelInfo, episodes: list[Episode]) -> list[Episode]:
    """Return the episodes, and the ends of episodes, that the model was never trained on."""
    seen = set(info.training.get("episodes", "").split())
    unseen = []
    for episode in episodes:
        if fingerprint(episode) not in seen:
            head, tail = _cut(episode)
            unseen.append(tail if fingerprint(head) in seen else episode)
    return unseen


def fingerprint(episode: Episode) -> str:
    return hashlib.blake2s(episode.states.tobytes() + episode.actions.tobytes()).hexdigest()[:10]


def _cut(episode: Episode) -> tuple[Episode, Episode]:
    at = len(episode) - int(_HELD_OUT_SHARE * len(episode))
    rewards = [None, None] if episode.rewards is None else np.split(episode.rewards, [at])
    parts = zip(
        np.split(episode.states, [at]), np.split(episode.actions, [at]), rewards, strict=True
    )
    head, tail = (Episode(*part, episode.terminal) for part in parts)
    return replace(head, terminal=episode.terminal and not len(tail)), tail
