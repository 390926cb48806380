"""How a model does on logs that it never trained on, before it is given a robot."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, isclose
from typing import Any

import numpy as np

from beamplan_ros.config.mapping import check_signals
from beamplan_ros.data.episodes import Episode, Logs
from beamplan_ros.errors import InputError
from beamplan_ros.evaluation.cloning import clone
from beamplan_ros.evaluation.prediction import (
    Predictor,
    logged_future,
    logged_situation,
    one_step_errors,
)
from beamplan_ros.evaluation.verdict import (
    LEAST_STRETCHES,
    Errors,
    Imitation,
    Verdict,
    judge,
    lack_of_variety,
    likely_objective,
)
from beamplan_ros.models.angles import nearest
from beamplan_ros.models.model import Model
from beamplan_ros.search.plan import Situation
from beamplan_ros.search.search import Search
from beamplan_ros.search.settings import SearchSettings
from beamplan_ros.training.command_kinds import command_kinds
from beamplan_ros.training.split import seen_episodes, unseen_episodes
from beamplan_ros.training.steps import Steps

MOST_PREDICTIONS = 400
MOST_PLANS = 100
MOST_REPLAYED_TICKS = 3000
CLONING_UPDATES = 2000
PREDICTIONS_SHOWN = 12
_USUAL_TOKENS = 160  # In a plan. Longer ones get fewer starts, so that a check takes no longer.

Start = tuple[Episode, int]
Track = Callable[[Sequence[Any], str], Iterable[Any]]


@dataclass(frozen=True)
class Measurements:
    """Predictions follow the logged actions for T ticks. Plans choose their own first action."""

    logged: np.ndarray  # [plans, M]
    planned: np.ndarray  # [plans, M]
    shown_real: np.ndarray  # [a few, T + 1, N]: one stretch, each row starting where the last ends.
    shown_predicted: np.ndarray  # [a few, T + 1, N]
    errors: Errors


@dataclass(frozen=True)
class Check:
    held_out_episodes: int
    held_out_steps: int
    verdicts: dict[str, Verdict]  # For each objective.
    objective: str  # The one that was asked about, or else that which the logs are for.
    ticks: int  # That a plan of it spans.
    measurements: Measurements | None  # None where no held-out episode lasts that long.
    one_step: np.ndarray | None  # [2, N]: the errors without the online correction, and with it.

    @property
    def verdict(self) -> Verdict:
        return self.verdicts[self.objective]


def check_model(
    model: Model,
    logs: Logs,
    settings: SearchSettings,
    device: str = "auto",
    track: Track = lambda starts, _: starts,
    objective: str | None = None,
) -> Check:
    """Judge `model` on those parts of `logs` that it never saw. `track` may show progress."""
    info = model.info
    check_signals(info, logs.state_names, logs.action_names)
    trained, sampled = info.time_step, logs.time_step
    if trained and sampled and not isclose(trained, sampled, rel_tol=0.01):
        raise InputError(
            f"The model was trained at {1 / trained:g} Hz, and these logs were sampled at "
            f"{1 / sampled:g} Hz. Give the model's rate with --rate."
        )
    settings.check_against(info)
    episodes = unseen_episodes(info, logs.episodes)
    checker = _Checker(model, logs, episodes, settings, device, track)
    uniform = lack_of_variety(logs, checker.relative)
    spans = {
        name: settings.horizon * replace(settings, objective=name).stride_for(info)
        for name in ("goal", "likelihood", "reward")
    }
    measured = {ticks: checker.measure(ticks) for ticks in {*spans.values()}}
    errors = {ticks: found.errors if found else None for ticks, found in measured.items()}
    stretches = {
        ticks: sum(max(len(it) - 1, 0) // ticks for it in episodes) for ticks in spans.values()
    }
    shortest = errors[settings.horizon]
    # Whether the commands matter at all shows within the shortest span, which needs the least data.
    is_settled = shortest and shortest.ignores_commands
    is_settled = is_settled and stretches[settings.horizon] >= LEAST_STRETCHES
    verdicts: dict[str, Verdict] = {}
    for name, span in spans.items():
        ticks = settings.horizon if is_settled and stretches[span] < LEAST_STRETCHES else span
        goal = verdicts.get("goal")
        verdicts[name] = judge(
            name, errors[ticks], stretches[ticks], ticks, uniform, goal, len(episodes)
        )
    objective = objective or likely_objective(verdicts, shortest)
    chosen = objective if objective in verdicts else "goal"
    steps, ticks = sum(map(len, episodes)), spans[chosen]
    one_step = one_step_errors(model, episodes, MOST_REPLAYED_TICKS)
    return Check(len(episodes), steps, verdicts, chosen, ticks, measured[ticks], one_step)


class _Checker:
    def __init__(
        self,
        model: Model,
        logs: Logs,
        episodes: list[Episode],
        settings: SearchSettings,
        device: str,
        track: Track,
    ) -> None:
        self._model = model
        self._logs = logs
        self._episodes = episodes
        self._settings = settings
        self._device = device
        self._track = track
        self.relative = np.array(model.profile.relative)
        tokens = settings.horizon * model.layout.size
        self._share = np.clip(_USUAL_TOKENS / tokens, 0.2, 1)

    def measure(self, ticks: int) -> Measurements | None:
        model, info = self._model, self._model.info
        episodes = [episode for episode in self._episodes if len(episode) > ticks]
        if not episodes:
            return None
        predict = Predictor(model, self._settings.context_size, self._device)
        one_at_a_time = info.profile.binned_states
        most = ceil(MOST_PREDICTIONS * (self._share if one_at_a_time else 1))
        starts = _spread(episodes, ticks, most)
        situations = [self._situation(*start, ticks) for start in starts]
        real = np.array([logged_future(info, *start, ticks) for start in starts])
        predicted = predict(self._track(situations, "Predicting"))
        # A swap of each command alone is only affordable where all starts are predicted at once.
        alone = np.eye(len(self.relative), dtype=bool)
        swaps = [np.ones(len(alone), bool), *(() if one_at_a_time or len(alone) == 1 else alone)]
        swapped = [predict(self._track(self._swapped(situations, it), "Swapping")) for it in swaps]

        longest = max(episodes, key=len)
        shown = range(0, len(longest) - ticks, ticks)
        shown = shown[max(len(shown) - PREDICTIONS_SHOWN, 0) // 2 :][:PREDICTIONS_SHOWN]
        shown_real = np.array([logged_future(info, longest, t, ticks) for t in shown])
        shown_predicted = predict(self._situation(longest, t, ticks) for t in shown).states

        # `gpt` rounds each value to a bin, and `compact` only its change in a tick.
        slots, rounded = model.layout.state_slots, real[:, 1] - real[:, 0] * bool(info.profile)
        binned = model.tokenizer.decode(model.tokenizer.encode(rounded, slots), slots)
        outside = (real[:, 0] < info.state_min) | (real[:, 0] > info.state_max)
        logged, planned, imitation = self._imitation
        errors = Errors(
            state_names=self._logs.state_names,
            model=_rms(predicted.states - real)[1:],
            baseline=_rms(real[:, :1] - real)[1:],
            swapped=np.array([_rms(it.states - real)[1:] for it in swapped]),
            bins=_rms(binned - rounded),
            outside=outside.mean(axis=0) * info.profile.dynamics_inputs,
            action_names=self._logs.action_names,
            imitation=imitation,
            reward=self._reward_ratio(starts, predicted.rewards),
            binned_values=info.profile.binned_states,
        )
        return Measurements(logged, planned, shown_real, shown_predicted, errors)

    def _situation(self, episode: Episode, step: int, committed: int) -> Situation:
        context_size = self._settings.context_size
        return logged_situation(self._model.info, episode, step, context_size, committed)

    def _swapped(self, situations: list[Situation], which: np.ndarray) -> list[Situation]:
        """Give each start another's actions in the commands `which` [M]."""
        commands = np.array([it.committed for it in situations])  # [starts, T, M]
        origins = np.array([it.last_command for it in situations])[:, None] * self.relative
        others = np.random.default_rng(0).permutation(commands - origins) + origins
        pairs = zip(situations, np.where(which, others, commands), strict=True)
        return [replace(situation, committed=list(mixed)) for situation, mixed in pairs]

    @cached_property
    def _imitation(self) -> tuple[np.ndarray, np.ndarray, Imitation]:
        """The logged commands [plans, M], those of `likelihood`, and how they compare."""
        search = Search(self._model, replace(self._settings, objective="likelihood"), self._device)
        starts = _spread(self._episodes, 0, ceil(self._share * MOST_PLANS))
        situations = [self._situation(*start, 0) for start in starts]
        planned = np.array([search.plan(it).action for it in self._track(situations, "Planning")])
        before = np.array([it.last_command for it in situations], float)
        logged = np.array([episode.actions[step] for episode, step in starts], float)
        periods = self._model.profile.command_periods
        logged, planned = (nearest(it, before, periods) for it in (logged, planned))
        actions = logged - before * self.relative
        cloned = self._cloned(np.array([it.state for it in situations]))
        imitation = Imitation(
            planned=np.abs(planned - logged).mean(axis=0),
            cloned=None if cloned is None else np.abs(cloned - actions).mean(axis=0),
            constant=np.abs(actions - actions.mean(axis=0)).mean(axis=0),
        )
        return logged, planned, imitation

    def _cloned(self, states: np.ndarray) -> np.ndarray | None:
        """Return cloning's actions [plans, M], or None if the logs lack what the model learned."""
        profile = self._model.profile
        if not (seen := seen_episodes(self._model.info, self._logs.episodes)):
            return None
        steps = Steps.of(seen, profile.origin, profile.periods or 0.0)
        actions = steps.actions - steps.previous_actions() * self.relative
        # Given a speed, it would copy the last command: a small error, and no way to do the task.
        read = ~command_kinds(steps, dict(enumerate(self.relative))).rates
        rows = np.flatnonzero(steps.imitated)
        cloned = clone(steps.states[rows] * read, actions[rows], CLONING_UPDATES)
        return cloned(states - steps.origin)

    def _reward_ratio(self, starts: list[Start], predicted: np.ndarray) -> float | None:
        """Return the error of predicted rewards [starts, T], in the real ones' deviations."""
        logged = [
            it.rewards[t:][: predicted.shape[1]] for it, t in starts if it.rewards is not None
        ]
        if not (logged and self._model.info.has_reward):
            return None
        real = np.array(logged, float)
        return float(np.sqrt(np.mean(np.square(predicted - real))) / (real.std() or np.inf))


def _spread(episodes: list[Episode], steps_after: int, most: int) -> list[Start]:
    """Return evenly spread steps, each with `steps_after` more in its episode."""
    firsts = np.cumsum([0, *(len(episode) - steps_after for episode in episodes)])
    chosen = np.unique(np.linspace(0, firsts[-1] - 1, most).astype(int))
    owners = np.searchsorted(firsts, chosen, side="right") - 1
    return [(episodes[e], int(step - firsts[e])) for e, step in zip(owners, chosen, strict=True)]


def _rms(differences: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(np.square(differences), axis=0))
