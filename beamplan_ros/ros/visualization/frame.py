"""A message of the planner's `~/view`, as arrays."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from beamplan_ros.errors import InputError

PAST_HORIZONS = 2


class Floor(NamedTuple):
    """What a mobile robot's plan knew of its surroundings. Points are [K, 2]."""

    columns: list[int]  # Of x and y in the state.
    obstacles: np.ndarray
    path: np.ndarray
    goal: np.ndarray
    cost_to_go: np.ndarray  # [K, 5]: x, y, its value, and a step along which it falls.

    @staticmethod
    def of(floor: dict[str, Any]) -> "Floor":
        obstacles, path, goal = (np.reshape(floor[it], (-1, 2)) for it in Floor._fields[1:4])
        nodes = np.reshape(floor.get("cost_to_go", []), (-1, 5))
        return Floor(floor["columns"], obstacles, path, goal, nodes)


@dataclass(frozen=True)
class Frame:
    """One message of `~/view`. Columns are the N state values and then the M actions."""

    tick: int
    period_s: float
    starts_episode: bool
    names: list[str]
    now: np.ndarray  # [N + M]: the measured state and the command in force; NaN before any.
    plan: np.ndarray  # [horizon, N + M]
    beams: np.ndarray  # [a few, horizon, N]
    plan_ms: float
    budget_ms: float
    stride: int  # Ticks from one row of the plan to the next.
    floor: Floor | None

    @staticmethod
    def from_json(text: str) -> "Frame":
        try:
            view = json.loads(text)
            command = view["command"] or [np.nan] * len(view["action_names"])
            return Frame(
                view["tick"],
                view["period_s"],
                view["episode_start"],
                view["state_names"] + view["action_names"],
                np.array(view["states"][0] + command),
                np.hstack([view["states"], view["actions"]]),
                np.array(view["beam_states"]),
                view["plan_ms"],
                view["budget_ms"],
                view.get("stride", 1),
                Floor.of(view["floor"]) if "floor" in view else None,
            )
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                "That node's `view` topic is not a planner's. Check --node."
            ) from error

    @property
    def planned_ticks(self) -> int:
        return len(self.plan) * self.stride

    @property
    def past_ticks(self) -> int:
        """How far back the picture reaches."""
        return PAST_HORIZONS * max(self.planned_ticks, 10)
