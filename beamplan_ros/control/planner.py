"""The planner as a Python object: states in, plans out."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from beamplan_ros.config.parameter_file import read_parameters
from beamplan_ros.config.parameters.nodes import PROGRESS_TIMEOUT_S, VARIABLES
from beamplan_ros.config.parameters.spelling import check_names, unknown_name
from beamplan_ros.control.configuration import Configuration
from beamplan_ros.control.frames import Frames
from beamplan_ros.control.references import checked_goal
from beamplan_ros.control.stepped import SteppedController
from beamplan_ros.control.task import Task
from beamplan_ros.control.worker.process import search_for
from beamplan_ros.control.worker.protocol import Job
from beamplan_ros.errors import InputError
from beamplan_ros.models.adaptation import Adaptation, adaptation_of
from beamplan_ros.models.checkpoint import load_model
from beamplan_ros.names import suggest
from beamplan_ros.search.constants import USUAL_TICK_S
from beamplan_ros.search.costs.scene import checked_points
from beamplan_ros.search.navigation.scan import Scan
from beamplan_ros.search.plan import Plan, Situation
from beamplan_ros.search.search import Searches
from beamplan_ros.search.settings import AUTO, SearchSettings, checked_variables
from beamplan_ros.tokens import Transition, Window, checked_vector


class Planner:
    """Plans from one state after another. Make one with `load` or `from_config`."""

    def __init__(self, search: Searches, configuration: Configuration | None = None) -> None:
        self._search = search
        self._configuration = configuration
        self._adaptation = adaptation_of(search.first.model)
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
        job = replace(Job.of(configuration), settings=configuration.settings)
        return cls(search_for(job, load_model(configuration.model.path)), configuration)

    def reset(self, seed: int | None = None, *, adaptation: bool = False) -> None:
        """Begin a new episode, with `seed` or else the first, and forget the scene.

        With `adaptation`, also forget what was learned of the robot. A seed then repeats its plans.
        """
        if self._adaptation and adaptation:
            self._adaptation.forget()
        elif self._adaptation:
            self._adaptation.interrupt()
        self._episode = (
            SteppedController(self._configuration, self._search, self._adaptation)
            if self._configuration
            else _BareSearch(self._search, self._adaptation)
        )
        self._search.reseed(seed)

    def step(
        self,
        state: ArrayLike,
        reward: float | None = None,
        *,
        applied_action: ArrayLike | None = None,
        goal: Sequence[float | None] | Sequence[Sequence[float | None]] | np.ndarray | None = None,
        path: ArrayLike | None = None,
        obstacles: ArrayLike | None = None,
        scan: Scan | None = None,
        variables: Mapping[str, float] | None = None,
    ) -> Plan:
        """Plan from `state` [N]. Bad input raises ValueError and changes nothing.

        reward: what the last action earned, if known.
        applied_action: what the robot really did [M] at the last step, if not `plan.action`.
        goal: the state [N] to head for; None or NaN leaves a value free. Or a reference [K, N]:
            one row a tick, from the next tick on. The last row stays.
        path, obstacles: points [K, 2] or [K, 3], as in the expressions. Each stays until the next,
            or `reset`. An empty path stops the robot.
        scan: a laser's. It adds to what the planner remembers of the scene.
        variables: other values for some of the settings' variables, for this step.
        """
        task = self._episode.task
        layout = task.info.layout
        state = checked_vector(state, layout.state_dim, "state")
        if reward is not None:
            reward = float(checked_vector(reward, 1, "reward")[0])
        if applied_action is not None:
            applied_action = checked_vector(applied_action, layout.action_dim, "applied action")
        known = task.settings.variables
        for name in (variables := checked_variables(variables)).keys() - known.keys():
            raise InputError(f"'{name}' is no variable. {suggest(name, known)}")
        end, reference = checked_goal(goal, layout.state_dim)
        if not isinstance(scan, Scan | None):
            raise InputError(f"scan must be a beamplan_ros.Scan, not a {type(scan).__name__}.")

        with task.undone_on_error():
            task.variables = {**known, **variables}
            if end and end != task.goal:
                task.set_goal(end)
            if path is not None:
                task.follow(checked_points(path, "path", task.dimensions("project")))
            task.goal = end  # Unlike the node's, it holds for one step.
            task.reference = reference
            if obstacles is not None:
                points = checked_points(obstacles, "obstacles", task.dimensions("clearance"))
                task.surroundings.set_obstacles(points)
            task.surroundings.seconds = self._episode.next_seconds
            if scan is not None and task.uses("clearance"):
                if task.dimensions("clearance") == 3:
                    raise InputError("A scan is flat. For clearance(x, y, z), give obstacles.")
                if len(scan.blind_sectors) and not task.settings.position_for(task.info):
                    raise InputError("To keep out of a blind sector, set path_x and path_y.")
                task.surroundings.add_scan(scan, task.surroundings.seconds)
            if ignored := task.ignored:
                if path is not None and task.settings.objective == AUTO:
                    raise InputError(
                        "To follow a path, name the robot's position: path_x and path_y."
                    )
                _warn(f"{ignored.capitalize()}.")
            if (obstacles is not None or scan) and not task.uses("clearance"):
                _warn("The obstacles are not avoided: set footprint, or constrain `clearance`.")
            return self._episode.step(state, reward, applied_action)


class _BareSearch:
    """One episode of the search alone: no clock, no limits and no faults."""

    def __init__(self, search: Searches, adaptation: Adaptation | None) -> None:
        self._adaptation = adaptation if search.settings.adapt else None
        self.task = Task(search.first.model.info, search.settings, Frames(lambda: 0))
        self._search = search
        self._window = Window(search.settings.context_size)
        self._last_state: np.ndarray | None = None
        self._commands: list[np.ndarray] = []  # Of the last plan.
        self.next_seconds = 0.0

    def step(self, state: np.ndarray, reward: float | None, applied: np.ndarray | None) -> Plan:
        task = self.task
        if applied is None and self._commands:
            applied = self._commands[0]
        finished = []
        if self._last_state is not None and applied is not None:
            finished.append(Transition(self._last_state, applied, reward))
        history = [*self._window, *finished]
        scene = task.scene(task.resolve(task.settings), state)
        # With no aim the search refuses, and a step that is refused changes nothing.
        if self._adaptation and finished and not task.missing_aim(task.settings):
            self._adaptation.learn(finished[0], state)
        correction = self._adaptation.correction if self._adaptation else None
        situation = Situation(
            state,
            history,
            goal=task.goal,
            last_command=applied,
            last_plan=self._commands[1:],
            scene=scene,
            correction=correction,
            reference=task.reference,
        )
        plan = self._search.for_situation(situation).plan(situation)
        self._window.extend(finished)
        self._last_state = state
        self._commands = [*plan.commands.copy()]
        self.next_seconds += task.info.time_step or USUAL_TICK_S
        cells = plan.cost_to_go and plan.cost_to_go.cells
        task.note_progress(situation, cells, self.next_seconds, PROGRESS_TIMEOUT_S)
        return replace(plan, stuck=task.is_stuck)


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=3)
