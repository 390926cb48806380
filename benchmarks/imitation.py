"""Imitation, beside plain behaviour cloning and beside the same model with no search.

    pip install metaworld==3.1.2
    python benchmarks/imitation.py FOLDER [TASK...] [--demonstrations 10 50] [--steps N]

A task is `fork`, or the name of a Meta-World v3 task. It prints a row of a Markdown table for each
task and number of demonstrations. Models that are already in FOLDER are used again.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

import numpy as np
import torch

from beamplan_ros import Planner, SearchSettings
from beamplan_ros.data.episodes import Episode, Logs
from beamplan_ros.evaluation.check import check_model
from beamplan_ros.evaluation.cloning import clone
from beamplan_ros.models.checkpoint import load_model
from beamplan_ros.training.distributed import Processes
from beamplan_ros.training.loop import Training
from beamplan_ros.training.settings import FEWEST_UPDATES, TrainingSettings

TASKS = (
    *("fork", "pick-place", "push", "peg-insert-side", "drawer-open", "basketball", "box-close"),
    *("door-open", "button-press", "coffee-pull", "shelf-place"),
)
NOISE = 0.1  # On the demonstrations' actions, which run from -1 to 1.
Policy = Callable[[np.ndarray], np.ndarray]


class Task(Protocol):
    ticks: int  # In which it must be done.

    def reset(self, scene: int) -> np.ndarray:
        """Return the first state of one of 100 scenes."""

    def step(self, action: np.ndarray) -> tuple[np.ndarray, bool]:
        """Return the next state, and whether the task is done."""

    def expert(self) -> np.ndarray: ...


class Fork:
    """A point must pass a disc. The expert goes left or right, and no state shows which it will."""

    ticks = 60
    centre = np.array([0.0, 0.35])
    radius = 0.2
    goal = np.array([0.0, 1.0])

    def reset(self, scene: int) -> np.ndarray:
        self.place = np.random.default_rng(scene).uniform(-0.01, 0.01, 2)
        self.side = 1 if scene % 2 else -1
        self.has_hit = False
        return self.place

    def step(self, action: np.ndarray) -> tuple[np.ndarray, bool]:
        self.place = self.place + 0.06 * action
        self.has_hit |= bool(np.linalg.norm(self.place - self.centre) < self.radius)
        return self.place, not self.has_hit and bool(np.linalg.norm(self.place - self.goal) < 0.1)

    def expert(self) -> np.ndarray:
        target = np.array([0.35 * self.side, 0.45]) if self.place[1] < 0.4 else self.goal
        return (target - self.place) / max(float(np.linalg.norm(target - self.place)), 0.2)


class MetaWorld:
    ticks = 250

    def __init__(self, name: str) -> None:
        import metaworld
        from metaworld.policies import ENV_POLICY_MAP

        name = f"{name}-v3"
        logged, unseen = (metaworld.MT1(name, seed=seed) for seed in (0, 1))
        self._scenes = logged.train_tasks + unseen.train_tasks
        self._world = logged.train_classes[name]()
        self._expert = ENV_POLICY_MAP[name]()

    def reset(self, scene: int) -> np.ndarray:
        self._world.set_task(self._scenes[scene])
        return self._sense(self._world.reset()[0])

    def step(self, action: np.ndarray) -> tuple[np.ndarray, bool]:
        observation, *_, info = self._world.step(action)
        return self._sense(observation), bool(info["success"])

    def expert(self) -> np.ndarray:
        return self._expert.get_action(self._observation.copy())

    def _sense(self, observation: np.ndarray) -> np.ndarray:
        self._observation = observation
        return np.delete(observation, np.s_[18:36])  # Those repeat the last frame.


def demonstrations(task: Task, count: int) -> Iterator[Episode]:
    """Yield the expert's successes in the first `count` scenes, each with 20 ticks more."""
    for scene in range(count):
        random, state = np.random.default_rng(scene), task.reset(scene)
        states, actions, done = [], [], []
        while len(done) < task.ticks and not any(done[:-20]):
            wanted = task.expert()
            states.append(state)
            actions.append(np.clip(wanted + random.normal(0, NOISE, len(wanted)), -1, 1))
            state, is_done = task.step(actions[-1])
            done.append(is_done)
        if any(done):
            yield Episode(np.array(states, "f"), np.array(actions, "f"), None, terminal=False)


def succeeds(task: Task, policy: Policy, scene: int) -> bool:
    state = task.reset(scene)
    for _ in range(task.ticks):
        state, is_done = task.step(np.clip(policy(state), -1, 1))
        if is_done:
            return True
    return False


def compare(
    task: Task, logged: list[Episode], model: Path, settings: TrainingSettings, episodes: int
) -> tuple[Logs, list[int]]:
    """Return the logs, and the successes of the search, of no search, and of cloning."""
    states = np.vstack([it.states for it in logged])
    actions = np.vstack([it.actions for it in logged])
    varies = np.ptp(states, axis=0) > 1e-4
    logs = Logs(
        [Episode(it.states[:, varies], it.actions, None, terminal=False) for it in logged],
        [f"state_{index}" for index in np.flatnonzero(varies)],
        [f"action_{index}" for index in range(actions.shape[1])],
        None,
    )
    if not model.exists():
        Training(logs, model, settings, Processes(torch.device("cpu"))).run()
    scenes, successes = range(50, 50 + episodes), []
    for search in (SearchSettings(), SearchSettings(beam_width=1, horizon=1)):
        planner = Planner.load(model, search)
        successes.append(0)
        for scene in scenes:
            planner.reset()
            successes[-1] += succeeds(task, lambda it: planner.step(it[varies]).action, scene)  # noqa: B023
    cloned = clone(states[:, varies], actions, settings.steps or FEWEST_UPDATES, settings.seed)
    successes.append(sum(succeeds(task, lambda it: cloned(it[varies]), it) for it in scenes))
    return logs, successes


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("tasks", nargs="*", default=TASKS)
    parser.add_argument("--demonstrations", type=int, nargs="+", default=[10, 50], help="up to 50")
    parser.add_argument("--episodes", type=int, default=10, help="up to 50")
    parser.add_argument("--steps", type=int, help="of training and of cloning")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    warnings.filterwarnings("ignore", module="metaworld")  # Its experts warn when they saturate.
    settings = TrainingSettings(steps=options.steps, seed=options.seed)
    print("| Task | Demonstrations | Search | Beam 1, horizon 1 | Cloning | `check` |")
    print("| --- " * 6 + "|")
    for name in options.tasks:
        task = Fork() if name == "fork" else MetaWorld(name)
        logged = list(demonstrations(task, max(options.demonstrations)))
        for count in options.demonstrations:
            model = options.folder / f"{name}-{count}.safetensors"
            logs, successes = compare(task, logged[:count], model, settings, options.episodes)
            verdict = check_model(load_model(model), logs, SearchSettings()).verdict.grade
            print(
                "|",
                " | ".join(map(str, (name, len(logs.episodes), *successes, verdict))),
                "|",
                flush=True,
            )


if __name__ == "__main__":
    main()
