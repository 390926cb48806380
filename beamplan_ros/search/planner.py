"""The planner as a Python object: states in, plans out."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from beamplan_ros.models.checkpoint import load_model
from beamplan_ros.search.plan import Plan, Situation
from beamplan_ros.search.search import Search
from beamplan_ros.search.settings import SearchSettings
from beamplan_ros.tokens.window import Transition, Window, checked_vector


class Planner:
    """A search together with the window of what has happened. Make one with `load`."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self.reset()

    @classmethod
    def load(
        cls,
        model: str | Path,
        settings: SearchSettings | None = None,
        device: str = "auto",
        seed: int = 0,
    ) -> "Planner":
        """Load a shipped model by its name, or a model file, and warm the search up."""
        search = Search(load_model(model), settings or SearchSettings(), device, seed)
        for message in search.warnings:
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return cls(search)

    def reset(self, seed: int | None = None) -> None:
        """Begin a new episode, with `seed` or else the first. A seed repeats its plans exactly."""
        self._window = Window(self._search.settings.context_size)
        self._last: tuple[np.ndarray, np.ndarray] | None = None
        self._search.reseed(seed)

    def step(
        self,
        state: ArrayLike,
        reward: float | None = None,
        *,
        applied_action: ArrayLike | None = None,
        goal: Sequence[float | None] | None = None,
    ) -> Plan:
        """Plan from `state` [N]. Bad input raises ValueError and changes nothing.

        reward: what the last action earned, if known.
        applied_action: what the robot really did [M] at the last step, if not `plan.action`.
        goal: the state [N] that the objective `goal` heads for; None or NaN leaves a value free.
        """
        layout = self._search.model.layout
        state = checked_vector(state, layout.state_dim, "state")
        if reward is not None:
            reward = float(checked_vector(reward, 1, "reward")[0])
        if applied_action is not None:
            applied_action = checked_vector(applied_action, layout.action_dim, "applied action")
        if goal is not None:
            named = [0.0 if value is None or value != value else value for value in goal]
            checked_vector(named, layout.state_dim, "goal")

        finished = []
        if self._last is not None:
            last_state, planned = self._last
            action = planned if applied_action is None else applied_action
            finished.append(Transition(last_state, action, reward))
        plan = self._search.plan(Situation(state, [*self._window, *finished], goal=goal))
        self._window.extend(finished)
        self._last = (state, plan.action.copy())
        return plan
