"""The planner's parameters, checked as a whole against the model and the mapping."""

from dataclasses import dataclass, fields, replace
from math import isclose
from typing import Any

import numpy as np

from beamplan_ros.control.limits import ActionLimits, Box, Fallback, training_box
from beamplan_ros.control.parameters.nodes import AUTO, PlannerParameters
from beamplan_ros.control.worker.protocol import Job
from beamplan_ros.errors import InputError
from beamplan_ros.models.info import ModelInfo, read_info
from beamplan_ros.search.plan import Limits
from beamplan_ros.search.settings import SearchSettings
from beamplan_ros.signals.mapping import Mapping
from beamplan_ros.signals.names import suggest

DEFAULT_RATE = 20.0  # For a model whose logs stated no time step.
# With no delay, the share of a period that a command waits for its search. The rest is for DDS.
SEARCH_SHARE = 0.85


@dataclass
class Configuration:
    """All that the controller is told. Making one raises InputError unless the parts agree."""

    parameters: PlannerParameters
    info: ModelInfo
    mapping: Mapping

    def __post_init__(self) -> None:
        self.mapping.check_model(self.info)
        formulas = self.mapping.formulas  # Its names also serve a model that has none of its own.
        self.info = replace(
            self.info,
            state_names=formulas.state_names(0) or self.info.state_names,
            action_names=formulas.action_names(0) or self.info.action_names,
        )
        parameters, info = self.parameters, self.info
        parameters.search_settings.check_against(info, parameters.delay_steps)
        period_s = 1 / _control_rate(parameters, info)
        shortest_s = (parameters.delay_steps + 1) * period_s
        if parameters.state_timeout < shortest_s:
            raise InputError(
                f"state_timeout must be at least {shortest_s:g} s (delay_steps + 1 ticks), "
                "or a plan expires before it is used."
            )
        self.period_ns = round(period_s * 1e9)
        self.budget_ns = round(self.period_ns * (parameters.delay_steps or SEARCH_SHARE))
        self.timeout_ns = round(parameters.state_timeout * 1e9)
        self.limits = ActionLimits(parameters, info, period_s)
        self.fallback = Fallback(parameters.fallback, info.action_names)
        self.bounds = Box.checked(
            "state", info.state_names, parameters.state_min, parameters.state_max
        )
        self.training_box = training_box(info, parameters.objective)
        self.path_columns = _path_columns(parameters, info.state_names)
        if parameters.lockstep and parameters.fallback in ("hold", "silence"):
            raise InputError("lockstep needs numbers as its fallback: the simulator waits for one.")

    @classmethod
    def from_values(cls, values: dict[str, Any], *, remapped: bool = False) -> "Configuration":
        """Read a node's flat parameters. `remapped` says that its command topic was remapped."""
        parameters, mapping = PlannerParameters.from_values(values), Mapping.from_parameters(values)
        wired = remapped or mapping.command.topic != Mapping.from_parameters({}).command.topic
        if wired and parameters.fallback == AUTO:
            raise InputError(
                "The command topic is wired to a robot, so fallback must be named: a number for "
                "all actions, a list of numbers, hold or silence. docs/safety.md says which."
            )
        if parameters.lockstep and not values.get("use_sim_time"):
            raise InputError("lockstep needs use_sim_time: true.")
        try:
            info = read_info(parameters.model)
        except (OSError, RuntimeError) as error:  # From the path itself: too long, or ~nobody.
            raise InputError(f"model is not a usable path: {error}") from None
        return cls(parameters, info, mapping)

    def with_live_values(self, values: dict[str, Any]) -> "Configuration":
        """The same model and mapping under other parameters. No file is read."""
        return replace(self, parameters=PlannerParameters.from_values(values))

    def next_command(
        self, planned: np.ndarray | None, previous: np.ndarray | None
    ) -> np.ndarray | None:
        """The planned command or, with none, a move toward the fallback; within the limits."""
        wanted = self.fallback.command(previous) if planned is None else planned
        return None if wanted is None else self.limits.apply(wanted, previous)

    def held_command(self, state: np.ndarray, last: np.ndarray | None) -> np.ndarray | None:
        """The command that a robot in `state` holds, where `last` is unknown or may be outdated."""
        profile = self.info.profile
        if profile is None or not any(profile.relative):
            return last
        if last is None and self.fallback.values is not None:
            last = np.where(profile.relative, profile.paired_command(state), self.fallback.values)
        return profile.held_command(state, last)

    def state_problem(self, state: np.ndarray) -> str | None:
        """Say why `state` [N] is a fault."""
        if outside := self.bounds.outside(state):
            return f"the state is out of bounds: {outside[0]}"
        if self.parameters.outside_training == "fallback" and (
            outside := self.training_box.outside(state)
        ):
            return f"the state has left the training range: {outside[0]}"
        return None

    def start_problem(self, command: np.ndarray | None) -> str | None:
        """Say why the rate limit cannot hold for a robot that now has `command` [M]."""
        limits, profile = self.limits, self.info.profile
        if command is None and limits.limits_rate:
            return (
                "action_rate_limit has no command to start from: publish the one that the robot "
                f"now holds on {self.mapping.command.topic}"
            )
        if command is not None and profile:
            nearest = command.clip(limits.box.low, limits.box.high)
            jumps = profile.relative & (np.abs(nearest - command) > limits.step)
            if outside := limits.box.outside(np.where(jumps, command, nearest)):
                return f"a joint would jump into the range of its commands: {outside[0]}"
        return None

    @property
    def job(self) -> Job:
        parameters, box = self.parameters, self.limits.box
        return Job(
            model=parameters.model,
            device=parameters.device,
            seed=parameters.seed,
            limits=Limits(
                None
                if parameters.action_min == parameters.action_max == AUTO
                else (box.low.tolist(), box.high.tolist()),
                parameters.delay_steps,
            ),
            settings=parameters.search_settings,
        )


def values_to_restore(proven: dict[str, Any], refused: dict[str, Any]) -> dict[str, Any]:
    """Return the old value of each change that may be why a search could not be built.

    Other changes stand, such as a tighter limit, unless they may have been made for a new model.
    """
    before = {**PlannerParameters.defaults(), **proven}
    changed = [name for name, value in refused.items() if before.get(name) != value]
    suspects = {
        "action_min",
        "action_max",
        *(it.name for it in fields(Job) + fields(SearchSettings)),
    }
    return {name: before.get(name) for name in changed if name in suspects or "model" in changed}


def _path_columns(parameters: PlannerParameters, state_names: list[str]) -> list[int]:
    """Where x and y stand in the state; nothing if no path is wanted."""
    chosen = {"path_x": parameters.path_x, "path_y": parameters.path_y}
    if not any(chosen.values()):
        return []
    for key, name in chosen.items():
        if name not in state_names:
            raise InputError(f"{key} '{name}' is not in the state. {suggest(name, state_names)}")
    return [state_names.index(name) for name in chosen.values()]


def _control_rate(parameters: PlannerParameters, info: ModelInfo) -> float:
    if info.time_step is None:
        return parameters.control_rate or DEFAULT_RATE
    trained = 1 / info.time_step
    rate = parameters.control_rate or trained
    if not (parameters.allow_rate_mismatch or isclose(rate, trained, rel_tol=0.01)):
        raise InputError(
            f"control_rate is {rate:g} Hz, but the model was trained at {trained:g} Hz, so its "
            "predictions would be wrong. Use that rate, train again, or set allow_rate_mismatch."
        )
    return rate
