"""The planner as a Python object: states in, plans out."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from beamplan_ros.config.parameter_file import read_parameters
from beamplan_ros.config.parameters.nodes import VARIABLES
from beamplan_ros.config.parameters.spelling import check_names, unknown_name
from beamplan_ros.control.configuration import Configuration
from beamplan_ros.control.worker.process import search_for
from beamplan_ros.errors import InputError
from beamplan_ros.models.checkpoint import load_model
from beamplan_ros.names import suggest
from beamplan_ros.search.costs.scene import checked_points
from beamplan_ros.search.costs.surroundings import Surroundings
from beamplan_ros.search.plan import Plan, Situation, goal_vector
from beamplan_ros.search.search import Searches
from beamplan_ros.search.settings import AUTO, SearchSettings, checked_variables
from beamplan_ros.tokens import Transition, Window, checked_vector


class Planner:
    """A search together with the window of what has happened.

    Make one with `load` or `from_config`.
    """

    def __init__(self, search: Searches, configuration: Configuration | None = None) -> None:
        self._search, self._configuration = search, configuration
        for message in search.warnings:
            warnings.warn(message, RuntimeWarning, stacklevel=3)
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
        return cls(Searches(load_model(model), settings or SearchSettings(), device, seed))

    @classmethod
    def from_config(cls, path: str | Path, **overrides: Any) -> "Planner":
        """Plan as the node does with this parameter file: its model, settings, limits and delay.

        Keywords replace the file's values. `plan.action` is the command for the present tick.
        """
        variables = checked_variables(overrides.pop("variables", None))
        given = {name: str(it) if isinstance(it, Path) else it for name, it in overrides.items()}
        given |= {VARIABLES + name: it for name, it in variables.items()}
        for name in check_names(given):
            raise InputError(unknown_name(name))
        values = {**read_parameters(path), **given}
        check_names(values)
        configuration = Configuration.from_values(values)
        configuration.refuse_unread(given)
        configuration.check_complete()
        assert configuration.model
        job = replace(configuration.job, settings=configuration.settings)
        return cls(search_for(job, load_model(configuration.model.path)), configuration)

    def reset(self, seed: int | None = None) -> None:
        """Begin a new episode, with `seed` or else the first. A seed repeats its plans exactly."""
        self._window = Window(self._search.settings.context_size)
        self._last: tuple[np.ndarray, np.ndarray] | None = None  # A state and its command.
        self._rest_of_plan: list[np.ndarray] = []
        self._surroundings = Surroundings()
        self._goal: bytes | None = None  # At the last step.
        self._search.reseed(seed)

    def step(
        self,
        state: ArrayLike,
        reward: float | None = None,
        *,
        applied_action: ArrayLike | None = None,
        goal: Sequence[float | None] | None = None,
        path: ArrayLike | None = None,
        obstacles: ArrayLike | None = None,
        variables: Mapping[str, float] | None = None,
    ) -> Plan:
        """Plan from `state` [N]. Bad input raises ValueError and changes nothing.

        reward: what the last action earned, if known.
        applied_action: what the robot really did [M] at the last step, if not `plan.action`.
        goal: the state [N] to head for; None or NaN leaves a value free.
        path, obstacles: points [K, 2] for the expressions. Each stays until the next, or `reset`.
            An empty path stops the robot.
        variables: other values for some of the settings' variables, for this step.
        """
        info = self._search.first.model.info
        layout = info.layout
        state = checked_vector(state, layout.state_dim, "state")
        if reward is not None:
            reward = float(checked_vector(reward, 1, "reward")[0])
        last_command = self._last[1] if self._last else None
        if applied_action is not None:
            last_command = checked_vector(applied_action, layout.action_dim, "applied action")
        if goal is not None:
            named = [0.0 if value is None or value != value else value for value in goal]
            checked_vector(named, layout.state_dim, "goal")
        settings, surroundings = self._search.settings, self._surroundings.copy()
        for name in (variables := checked_variables(variables)).keys() - settings.variables.keys():
            raise InputError(f"'{name}' is no variable. {suggest(name, settings.variables)}")
        target = goal_vector(goal, layout.state_dim)
        has_goal = not np.isnan(target).all()
        if settings.objective == AUTO and has_goal and target.tobytes() != self._goal:
            surroundings.path = None  # The newer of the two is followed.
        if path is not None:
            surroundings.follow(checked_points(path, "path"))
        if obstacles is not None:
            surroundings.obstacles = checked_points(obstacles, "obstacles")
        settings = settings.for_task(info, has_goal=has_goal, has_path=bool(surroundings.path))
        if path is not None and not settings.uses("project", info):
            if self._search.settings.objective == AUTO:
                raise InputError("To follow a path, name the robot's position: path_x and path_y.")
            _warn("The path is not followed: no expression reads it.")
        if has_goal and settings.objective != "goal" and not surroundings.path:
            _warn(f"The goal is not followed: the objective is '{settings.objective}'.")
        if obstacles is not None and not settings.uses("clearance", info):
            _warn("The obstacles are not avoided: no expression reads `clearance`.")
        scene = surroundings.scene(info, settings, state, {**settings.variables, **variables})

        finished = []
        if self._last is not None and last_command is not None:
            finished.append(Transition(self._last[0], last_command, reward))
        history = [*self._window, *finished]
        situation = Situation(
            state, history, (), goal, last_command, None, self._rest_of_plan, scene
        )
        if self._configuration is None:
            plan = self._search.for_situation(situation).plan(situation)
        else:
            plan = self._plan_as_the_node(situation, self._configuration)
        self._window.extend(finished)
        self._surroundings = surroundings
        self._goal = target.tobytes()
        self._last, self._rest_of_plan = (state, plan.action.copy()), [*plan.commands[1:].copy()]
        return plan

    def _plan_as_the_node(self, situation: Situation, configuration: Configuration) -> Plan:
        """Raise where the node would fall back or refuse to start."""
        held, limits = situation.last_command, configuration.limits
        if held is None:
            held = configuration.held_command(situation.state, None)
            held = configuration.fallback.values if held is None else held
        search = self._search.for_situation(situation)
        problem = configuration.state_problem(situation.state, search.settings.objective)
        if problem := problem or configuration.start_problem(held):
            raise InputError(f"The node would not follow a plan here: {problem}.")

        committed, command = [], held
        for tick in range(configuration.parameters.delay_steps):
            planned = situation.last_plan[tick] if situation.last_plan else None
            sent = configuration.next_command(planned, command)
            command = command if sent is None else sent
            committed.append(np.zeros(len(limits.step)) if command is None else command)
        plan = search.plan(
            replace(situation, committed=committed, last_command=held, max_change=limits.step)
        )
        # Format 1's search knows no rate limit, and format 2's rounds it to float32.
        commands = plan.commands.copy()
        for tick in range(len(committed), len(commands)):
            commands[tick] = command = limits.apply(commands[tick], command)
        if not plan.feasible and configuration.parameters.on_infeasible == "fallback":
            fallback = configuration.fallback.command(held)
            if fallback is None:
                raise InputError("No plan meets the constraints, so the node would be silent here.")
            commands[:] = fallback
        return replace(plan, commands=commands, actions=commands[:: plan.stride])


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=3)
