"""How a model does on logs that it never trained on, before it is given a robot."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from math import ceil, isclose

import numpy as np

from beamplan_ros.data.episodes import Episode, Logs
from beamplan_ros.errors import InputError
from beamplan_ros.learning.check_verdict import Errors, Verdict, judge
from beamplan_ros.learning.split import unseen_episodes
from beamplan_ros.models.model import Model
from beamplan_ros.search.plan import Situation
from beamplan_ros.search.search import Search
from beamplan_ros.search.settings import SearchSettings
from beamplan_ros.signals.mapping import check_signals
from beamplan_ros.tokens.window import Transition

MOST_PREDICTIONS = 400
MOST_PLANS = 100
PREDICTIONS_SHOWN = 12
_USUAL_TOKENS = 160  # In a plan. Longer ones get fewer starts, so that a check takes no longer.

Start = tuple[Episode, int]
Track = Callable[[Sequence[Start], str], Iterable[Start]]


@dataclass(frozen=True)
class Measurements:
    """Predictions follow the logged actions for H steps. Plans choose their own first action."""

    real: np.ndarray  # [starts, H + 1, N]
    predicted: np.ndarray  # [starts, H + 1, N]
    logged: np.ndarray  # [plans, M]
    planned: np.ndarray  # [plans, M]
    shown_real: np.ndarray  # [a few, H + 1, N]: one stretch, each row starting where the last ends.
    shown_predicted: np.ndarray  # [a few, H + 1, N]
    errors: Errors


@dataclass(frozen=True)
class Check:
    held_out_episodes: int
    held_out_steps: int
    verdict: Verdict
    measurements: Measurements | None  # None where no held-out episode outlasts the horizon.


def check_model(
    model: Model,
    logs: Logs,
    settings: SearchSettings,
    device: str = "auto",
    track: Track = lambda starts, _: starts,
) -> Check:
    """Judge `model` on those parts of `logs` that it never saw. `track` may show progress."""
    info, horizon = model.info, settings.horizon
    check_signals(info, logs.state_names, logs.action_names)
    if (
        info.time_step
        and logs.time_step
        and not isclose(info.time_step, logs.time_step, rel_tol=0.01)
    ):
        raise InputError(
            f"The model was trained at {1 / info.time_step:g} Hz, and these logs were sampled at "
            f"{1 / logs.time_step:g} Hz. Give the model's rate with --rate."
        )
    planner = Search(model, settings, device)
    episodes = unseen_episodes(info, logs.episodes)
    usable = [episode for episode in episodes if len(episode) > horizon]
    measured = _measure(planner, usable, logs, track) if usable else None
    stretches = sum((len(episode) - 1) // horizon for episode in usable)
    verdict = judge(measured.errors if measured else None, stretches, horizon)
    return Check(len(episodes), sum(map(len, episodes)), verdict, measured)


def _measure(planner: Search, episodes: list[Episode], logs: Logs, track: Track) -> Measurements:
    settings = planner.settings
    horizon = settings.horizon
    # With one beam and every action promised, a plan is the model's likeliest future.
    greedy = replace(settings, beam_width=1, horizon=horizon + 1, objective="likelihood")
    predictor = Search(planner.model, greedy, str(planner.device), delay_steps=horizon)

    def situation(episode: Episode, step: int, promised: int) -> Situation:
        rewards = episode.rewards if planner.model.info.has_reward else None
        history = [
            Transition(
                episode.states[t], episode.actions[t], None if rewards is None else rewards[t]
            )
            for t in range(max(step + 1 - settings.context_size, 0), step)
        ]
        return Situation(episode.states[step], history, list(episode.actions[step:][:promised]))

    def futures(starts: Iterable[Start]) -> tuple[np.ndarray, np.ndarray]:
        pairs = [
            (
                episode.states[t:][: horizon + 1],
                predictor.plan(situation(episode, t, horizon)).states,
            )
            for episode, t in starts
        ]
        real, predicted = np.array(pairs, dtype=float).swapaxes(0, 1)
        return real, predicted

    share = np.clip(_USUAL_TOKENS / (horizon * planner.model.layout.size), 0.2, 1)
    starts = _spread(episodes, horizon, ceil(share * MOST_PREDICTIONS))
    real, predicted = futures(track(starts, "Predicting"))
    starts = _spread(episodes, 0, ceil(share * MOST_PLANS))
    logged = np.array([episode.actions[t] for episode, t in starts], dtype=float)
    planned = np.array(
        [planner.plan(situation(episode, t, 0)).action for episode, t in track(starts, "Planning")]
    )
    longest = max(episodes, key=len)
    shown = [(longest, t) for t in range(0, len(longest) - horizon, horizon)]
    middle = max(len(shown) - PREDICTIONS_SHOWN, 0) // 2
    shown_real, shown_predicted = futures(shown[middle:][:PREDICTIONS_SHOWN])

    tokenizer, slots = planner.model.tokenizer, planner.model.layout.state_slots
    binned = tokenizer.decode(tokenizer.encode(real[:, -1], slots), slots)
    low, high = np.array([planner.model.info.state_min, planner.model.info.state_max])
    errors = Errors(
        state_names=logs.state_names,
        model=_rms(predicted - real)[1:],
        baseline=_rms(real[:, :1] - real)[1:],
        bins=_rms(binned - real[:, -1]),
        outside=((real[:, 0] < low) | (real[:, 0] > high)).mean(axis=0),
        action_names=logs.action_names,
        planned=_rms(planned - logged),
        constant=logged.std(axis=0),
    )
    return Measurements(real, predicted, logged, planned, shown_real, shown_predicted, errors)


def _spread(episodes: list[Episode], steps_after: int, most: int) -> list[Start]:
    """Return evenly spread steps, each with `steps_after` more in its episode."""
    firsts = np.cumsum([0, *(len(episode) - steps_after for episode in episodes)])
    chosen = np.unique(np.linspace(0, firsts[-1] - 1, most).astype(int))
    owners = np.searchsorted(firsts, chosen, side="right") - 1
    return [(episodes[e], int(step - firsts[e])) for e, step in zip(owners, chosen, strict=True)]


def _rms(differences: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(np.square(differences), axis=0))
