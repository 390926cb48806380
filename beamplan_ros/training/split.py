"""Which episodes a model learns from, and which are kept to judge it."""

import hashlib
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from beamplan_ros.data.episodes import Episode
from beamplan_ros.models.info import ModelInfo

_HELD_OUT_SHARE = 0.1
_ENOUGH_STEPS = 5000  # More would only take data from training.
_FEW_EPISODES = 10
_STRETCH = 20  # Ticks.


class Rows(NamedTuple):
    """Steps, by their place among all episodes laid end to end."""

    logged: np.ndarray
    own: np.ndarray  # Of the planner's own runs.

    def draw(self, random: np.random.Generator, count: int) -> np.ndarray:
        """Half are from the runs, however few those are: they show where the model is wrong."""
        pools = [pool for pool in self if len(pool)]
        shares = np.array_split(np.arange(count), len(pools))
        return np.concatenate(
            [random.choice(pool, len(share)) for pool, share in zip(pools, shares, strict=True)]
        )


class Split(NamedTuple):
    learned: list[Episode]
    episodes: list[Episode]  # Those, and then the ones that are held out whole.
    training: Rows
    held_out: Rows


def split_logs(episodes: list[Episode]) -> Split:
    runs, logged = [it for it in episodes if it.is_run], [it for it in episodes if not it.is_run]
    training, held_out = split_episodes(logged) if logged else ([], [])
    parts = (training, runs, held_out)
    ends = np.cumsum([sum(map(len, part)) for part in parts])
    learned, own, unseen = np.split(np.arange(ends[-1]), ends[:-1])
    hidden = np.concatenate([np.zeros(0, bool), *map(held_out_ticks, runs)])
    return Split(
        training + runs,
        training + runs + held_out,
        Rows(learned, own[~hidden]),
        Rows(unseen, own[hidden]),
    )


def holding_out_merit(
    training: Rows, held_out: Rows, merits: np.ndarray, firsts: np.ndarray
) -> tuple[Rows, Rows]:
    """Hold out more episodes, if those that are held out cannot judge what the policy imitates.

    merits: [S], how much each step is imitated. firsts: [S], the first step of its episode.
    """
    shares, rows = merits / merits.sum(), training.logged
    missing = len(held_out.logged) / len(merits) / 2 - shares[held_out.logged].sum()
    totals, lengths = (np.bincount(firsts, it)[firsts[rows]] for it in (shares, None))
    spare = rows[(totals >= lengths / len(merits)) & (totals <= _HELD_OUT_SHARE)]
    moves = np.isin(firsts[rows], firsts[spare[shares[spare].cumsum() < missing]])
    return Rows(rows[~moves], training.own), Rows(np.r_[held_out.logged, rows[moves]], held_out.own)


def held_out_ticks(run: Episode) -> np.ndarray:
    """Mark [steps] every tenth stretch of a run, the same in every round of training.

    Runs are few, and the one that ends in a fall has the most to teach, so none is held out whole.
    """
    stretches = (np.arange(len(run)) + int(fingerprint(run), 16)) // _STRETCH
    return (stretches % round(1 / _HELD_OUT_SHARE) == 0) & (np.arange(len(run))[::-1] > 1)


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


def seen_episodes(info: ModelInfo, episodes: list[Episode]) -> list[Episode]:
    """Return the episodes, and the beginnings of episodes, that the model was trained on."""
    seen = set(info.training.get("episodes", "").split())
    parts = (it if fingerprint(it) in seen else _cut(it)[0] for it in episodes)
    return [it for it in parts if fingerprint(it) in seen]


def fingerprint(episode: Episode) -> str:
    states = episode.states.astype(np.float32, copy=False)
    return hashlib.blake2s(states.tobytes() + episode.actions.tobytes()).hexdigest()[:10]


def _cut(episode: Episode) -> tuple[Episode, Episode]:
    at = len(episode) - int(_HELD_OUT_SHARE * len(episode))
    rewards = [None, None] if episode.rewards is None else np.split(episode.rewards, [at])
    parts = zip(
        np.split(episode.states, [at]), np.split(episode.actions, [at]), rewards, strict=True
    )
    head, tail = (Episode(*part, episode.terminal) for part in parts)
    return replace(head, terminal=episode.terminal and not len(tail)), tail
