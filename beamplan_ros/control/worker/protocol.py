"""What the node and the search's process tell each other: JSON and arrays, never a pickle."""

import json
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from beamplan_ros.control.configuration import Configuration
from beamplan_ros.models.profile import MAX_STOP_TICKS
from beamplan_ros.search.costs.scene import Scene
from beamplan_ros.search.plan import Limits, Plan, Situation
from beamplan_ros.search.settings import AUTO, SearchSettings
from beamplan_ros.tokens import Transition

_ARRAY = "array at"  # With a space, so that it is no variable's name.


@dataclass(frozen=True)
class Job:
    """All that it takes to build a search, but the model file."""

    names: list[list[str]]  # Of the state and of the action, for the expressions.
    device: str
    seed: int
    limits: Limits  # With lists for arrays.
    settings: SearchSettings

    @staticmethod
    def of(configuration: Configuration) -> "Job":
        parameters = configuration.parameters
        info = configuration.info
        box = configuration.limits.box
        step = configuration.limits.step
        action_range = None
        if configuration.logged or not parameters.action_min == parameters.action_max == AUTO:
            action_range = box.low.tolist(), box.high.tolist()
        braking_ticks = 0
        if configuration.settings.is_constrained:
            ticks = np.where(info.profile.relative, 0, info.largest_command / step).max()
            braking_ticks = min(math.ceil(ticks), MAX_STOP_TICKS)
        limits_rate = bool(np.isfinite(step).any())
        # Their values and the correction come with each situation, so a change builds nothing.
        variables = dict.fromkeys(configuration.variables, 0.0)
        return Job(
            [info.state_names, info.action_names],
            parameters.device,
            parameters.seed,
            Limits(action_range, parameters.delay_steps, braking_ticks, limits_rate),
            replace(configuration.settings, variables=variables, adapt=True),
        )


class Answer(NamedTuple):
    """The end of one search."""

    commands: np.ndarray  # [horizon * stride, M]
    plan_ms: float
    details: dict[str, Any] | None  # `states`, `beam_states` and `cost_to_go`, if asked for.
    stride: int = 1
    reached: bool = False
    feasible: bool = True
    first_step: np.ndarray | None = None  # [N]: the state's predicted change in a tick, at first.
    cost_to_go: float | None = None  # In its grid's cells.

    @staticmethod
    def of(plan: Plan, plan_ms: float, *, details: bool) -> "Answer":
        grid = plan.cost_to_go
        extra: dict[str, Any] | None = None
        if details:
            extra = {"states": plan.states, "beam_states": plan.beam_states}
            if grid:
                extra["cost_to_go"] = grid._replace(values=grid.values.min(axis=0, keepdims=True))
        step = (plan.states[:2][-1] - plan.states[0]) / plan.stride
        cells = grid.cells if grid else None
        return Answer(
            plan.commands, plan_ms, extra, plan.stride, plan.reached, plan.feasible, step, cells
        )

    @property
    def actions(self) -> np.ndarray:
        """The first command of each planned step [horizon, M]."""
        return self.commands[:: self.stride]


def encode(kind: str, **content: Any) -> bytes:
    """Arrays follow the JSON as doubles: as text, a scan would take a millisecond each way."""
    doubles = bytearray()

    def append(array: np.ndarray) -> dict[str, Any]:
        offset = len(doubles)
        doubles.extend(array.astype(float).tobytes())
        return {_ARRAY: offset, "shape": array.shape}

    return json.dumps({"kind": kind, **content}, default=append).encode() + b"\0" + doubles


def decode(message: bytes) -> dict[str, Any]:
    text, _, doubles = bytearray(message).partition(b"\0")

    def restore(it: dict[str, Any]) -> Any:
        return np.ndarray(it["shape"], float, doubles, it[_ARRAY]) if _ARRAY in it else it

    return json.loads(text, object_hook=restore)


def decode_job(message: dict[str, Any]) -> Job:
    job = message["job"]
    return Job(
        **job | {"limits": Limits(*job["limits"]), "settings": SearchSettings(**job["settings"])}
    )


def decode_situation(message: dict[str, Any]) -> Situation:
    parts = message["situation"]
    history = [Transition(*transition) for transition in parts["history"]]
    return Situation(**parts | {"history": history, "scene": Scene(*parts["scene"])})
