"""Closed-loop episodes in Gymnasium."""

import math
import multiprocessing
import statistics
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from beamplan_ros.control.planner import Planner
from beamplan_ros.control.run_recorder import RunRecorder, RunRow
from beamplan_ros.errors import InputError
from beamplan_ros.models.info import ModelInfo, read_info
from beamplan_ros.search.settings import MAX_WEIGHT, SearchSettings
from beamplan_ros.sim import register_robots

Goal = list[float] | None
# D4RL's returns for a random and for an expert policy, which it calls 0 and 100.
_REFERENCE_RETURNS = {
    "Hopper": (-20.3, 3234.3),
    "HalfCheetah": (-280.2, 12135.0),
    "Walker2d": (1.6, 4592.3),
}


class Outcome(NamedTuple):
    total_reward: float
    steps: int
    plan_ms: float  # The median.
    goal_error: float | None  # The largest of any named value, in the last fifth of the episode.


def standard_error(returns: list[float]) -> float | None:
    """Return that of the mean. One episode has none."""
    return statistics.stdev(returns) / math.sqrt(len(returns)) if len(returns) > 1 else None


def summarize(environment_id: str, outcomes: list[Outcome]) -> dict[str, Any]:
    returns, steps, plan_ms, goal_errors = map(list, zip(*outcomes, strict=True))
    mean = statistics.mean(returns)
    scale = _REFERENCE_RETURNS.get(environment_id.partition("-")[0])
    return {
        "returns": returns,
        "mean_return": mean,
        "standard_error": standard_error(returns),
        "normalised": scale and 100 * (mean - scale[0]) / (scale[1] - scale[0]),
        "mean_steps": statistics.fmean(steps),
        "plan_ms_p50": statistics.median(plan_ms),
        "goal_errors": None if None in goal_errors else goal_errors,
    }


def make_environment(environment_id: str, info: ModelInfo) -> Any:
    """Return the Gymnasium task, if the model fits it."""
    try:
        import gymnasium
    except ImportError as error:
        raise InputError("This needs Gymnasium: pip install 'gymnasium[mujoco]'.") from error
    register_robots()
    try:
        environment = gymnasium.make(environment_id)
    except (gymnasium.error.Error, ImportError) as error:
        raise InputError(f"Gymnasium cannot make '{environment_id}': {error}") from error
    if not isinstance(environment.action_space, gymnasium.spaces.Box):
        raise InputError(f"'{environment_id}' has no continuous actions.")
    shapes = environment.observation_space.shape, environment.action_space.shape
    if shapes != ((info.layout.state_dim,), (info.layout.action_dim,)):
        raise InputError(
            f"'{environment_id}' has states of shape {shapes[0]} and actions of shape {shapes[1]}, "
            f"but the model has {info.layout.state_dim} and {info.layout.action_dim} values."
        )
    if environment.spec and environment.spec.max_episode_steps is None:
        return gymnasium.wrappers.TimeLimit(environment, 1000)
    return environment


def run_episode(
    planner: Planner,
    environment: Any,
    seed: int,
    goal: Goal = None,
    recorder: RunRecorder | None = None,
    follows_goal: bool = True,
) -> Outcome:
    """The outcome depends on `seed` alone, whichever episodes ran before."""
    states = [environment.reset(seed=seed)[0]]
    planner.reset(seed)
    rewards: list[float] = []
    seconds, over = [], False
    followed = goal if follows_goal else None
    while not over:
        began = time.perf_counter()
        action = planner.step(states[-1], rewards[-1] if rewards else None, goal=followed).action
        seconds.append(time.perf_counter() - began)
        action = action.astype(np.float32)
        state, reward, ended, timed_out, _ = environment.step(action)
        if recorder:
            recorder.add(RunRow(states[-1], action, float(reward), True, bool(ended)))
        states.append(state)
        rewards.append(float(reward))
        over = ended or timed_out
    last_fifth = np.array(states[-len(states) // 5 :])
    goal_error = float(np.nanmax(np.abs(last_fifth - goal))) if goal else None
    return Outcome(sum(rewards), len(rewards), 1e3 * float(np.median(seconds)), goal_error)


@dataclass(frozen=True)
class Trial:
    """A model and a search on a task: all that another process needs to run an episode."""

    model: str
    environment_id: str
    settings: SearchSettings
    device: str = "auto"
    goal: Goal = None
    record: str | None = None  # A folder for a run of each episode.

    def baseline(self) -> "Trial":
        """The same with no search: the narrowest of all takes the likeliest action."""
        least = replace(self.settings, beam_width=1, horizon=1, constraints=())
        if least.objective == "reward" and not read_info(self.model).profile.binned_states:
            return replace(self, settings=replace(least, caution=MAX_WEIGHT))  # The policy's mean.
        return replace(self, settings=replace(least, objective="likelihood"))

    def run(self, seeds: range, jobs: int) -> Iterator[Outcome]:
        """Yield an episode for each seed, in order, running `jobs` of them at a time."""
        if jobs == 1:
            yield from map(self._episode, seeds)
            return
        # Spawned, since a forked copy of torch's threads or of CUDA can hang.
        with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
            yield from pool.map(self._episode, seeds)

    def _episode(self, seed: int) -> Outcome:
        torch.set_num_threads(1)  # The rounding, and so the return, must not depend on `jobs`.
        planner = Planner.load(self.model, self.settings, self.device)
        info = read_info(self.model)
        recorder = RunRecorder(self.record, info, info.time_step) if self.record else None
        try:
            with make_environment(self.environment_id, info) as environment:
                # The baseline imitates the logs, and is only measured against the goal.
                follows_goal = self.settings.objective == "goal"
                return run_episode(planner, environment, seed, self.goal, recorder, follows_goal)
        finally:
            if recorder:
                recorder.close()
                if recorder.problem:
                    warnings.warn(f"Not recording: {recorder.problem}.", stacklevel=1)
