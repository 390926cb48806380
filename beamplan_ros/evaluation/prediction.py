"""What a model expects to follow from given commands."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from beamplan_ros.data.episodes import Episode
from beamplan_ros.models.compact import Compact
from beamplan_ros.models.info import ModelInfo
from beamplan_ros.models.model import Model
from beamplan_ros.search.plan import Limits, Situation
from beamplan_ros.search.request import window_of
from beamplan_ros.search.rollout import Rollout
from beamplan_ros.search.search import Search
from beamplan_ros.search.settings import SearchSettings
from beamplan_ros.tokens import Transition


class Prediction(NamedTuple):
    states: np.ndarray  # [starts, T + 1, N]
    rewards: np.ndarray  # [starts, T]


def logged_situation(
    info: ModelInfo, episode: Episode, step: int, context_size: int, committed: int
) -> Situation:
    """Return the situation at `step`, with so many of the logged commands committed."""
    rewards = episode.rewards if info.has_reward else None
    history = [
        Transition(episode.states[t], episode.actions[t], None if rewards is None else rewards[t])
        for t in range(max(step + 1 - context_size, 0), step)
    ]
    commands = list(episode.actions[step:][:committed])
    held = episode.actions[max(step - 1, 0)]
    return Situation(episode.states[step], history, commands, last_command=held)


class Predictor:
    """Follows each situation's T committed commands to the model's likeliest future."""

    def __init__(self, model: Model, context_size: int, ticks: int, device: str) -> None:
        self._model, self._context_size = model, context_size
        if not isinstance(model, Compact):
            greedy = SearchSettings(1, ticks + 1, "likelihood", context_size)
            self._search = Search(model, greedy, device, limits=Limits(delay_steps=ticks))

    def __call__(self, situations: Iterable[Situation]) -> Prediction:
        if isinstance(self._model, Compact):
            return self._all_at_once(self._model, list(situations))
        plans = list(map(self._search.plan, situations))
        states, rewards = zip(*((plan.states, plan.rewards[:-1]) for plan in plans), strict=True)
        return Prediction(np.array(states), np.array(rewards))

    @torch.inference_mode()
    def _all_at_once(self, model: Compact, situations: Sequence[Situation]) -> Prediction:
        rollout = Rollout(model, model.commands, self._context_size)
        starts = [window_of(model, it, self._context_size) for it in situations]
        commands = np.array([it.committed for it in situations], np.float32)
        path, rewards = [torch.from_numpy(np.array(starts))], []
        for command in torch.from_numpy(commands).unbind(dim=1):
            rewards.append(model.outcome(path[-1], command)[:, 0])
            path.append(rollout.tick(path[-1], command))
        states = model.window.state(torch.stack(path, dim=1))
        return Prediction(states.double().numpy(), torch.stack(rewards, dim=1).double().numpy())
