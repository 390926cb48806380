"""What a model expects to follow from given commands."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from beamplan_ros.data.episodes import Episode
from beamplan_ros.models.adaptation import adaptation_of
from beamplan_ros.models.angles import continuous
from beamplan_ros.models.compact import Compact
from beamplan_ros.models.info import ModelInfo
from beamplan_ros.models.model import Model
from beamplan_ros.models.rollouts import Options
from beamplan_ros.search.angles import unwrapped
from beamplan_ros.search.backends.decoders import fastest_rollouts
from beamplan_ros.search.device import choose_device
from beamplan_ros.search.plan import Situation
from beamplan_ros.search.request import window_of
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
    return unwrapped(info, Situation(episode.states[step], history, commands, last_command=held))


def logged_future(info: ModelInfo, episode: Episode, step: int, ticks: int) -> np.ndarray:
    """Return the states [ticks + 1, N] from `step` on. As in a prediction, no angle wraps."""
    states = episode.states[step:][: ticks + 1].astype(float)
    return continuous(states, states[0], info.profile.state_periods)


def one_step_errors(model: Model, episodes: list[Episode], most: int) -> np.ndarray | None:
    """Replay up to `most` ticks, and correct the dynamics online as the planner would.

    Return the root mean squares [2, N] of the errors in the next state: without the correction, and
    with it. Return None for a model that has no correction, or for episodes that are too short.
    """
    if (adaptation := adaptation_of(model)) is None:
        return None
    errors: list[np.ndarray] = []
    for episode in episodes:
        adaptation.interrupt()
        for step in range(min(len(episode) - 1, most - len(errors))):
            finished = Transition(episode.states[step], episode.actions[step], None)
            if (error := adaptation.learn(finished, episode.states[step + 1])) is not None:
                errors.append(error)
    return np.sqrt(np.square(errors).mean(axis=0)) if errors else None


class Predictor:
    """Follows each situation's T committed commands to the model's likeliest future."""

    def __init__(self, model: Model, context_size: int, device: str) -> None:
        self._model = model.for_planning(choose_device(device))
        self._context_size = context_size
        self._rollouts = fastest_rollouts(self._model, Options(1, context_size))

    def __call__(self, situations: Iterable[Situation]) -> Prediction:
        at_once = isinstance(self._model, Compact)
        groups = [list(situations)] if at_once else ([it] for it in situations)
        states, rewards = map(np.concatenate, zip(*map(self._follow, groups), strict=True))
        return Prediction(states + self._model.profile.origin, rewards)

    @torch.inference_mode()
    def _follow(self, situations: Sequence[Situation]) -> tuple[np.ndarray, np.ndarray]:
        model, rollouts, tensor = self._model, self._rollouts, self._model.centres.new_tensor
        windows = np.array([window_of(model, it, self._context_size) for it in situations])
        rollouts.start(tensor(windows).squeeze(0), model.unlimited)
        states, rewards = [rollouts.states], []
        for commands in tensor(np.array([it.committed for it in situations])).unbind(dim=1):
            rewards.append(rollouts.outcome(rollouts.act(commands)).reward)
            rollouts.advance()
            states.append(rollouts.states)
        found_states, found_rewards = (torch.stack(it, dim=1).cpu() for it in (states, rewards))
        return found_states.double().numpy(), found_rewards.double().numpy()
