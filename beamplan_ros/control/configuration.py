"""The planner's parameters, checked as a whole against the model and the mapping."""

from dataclasses import dataclass, field, replace
from math import ceil, isclose
from typing import Any

import numpy as np

from beamplan_ros.control.limits import ActionLimits, Box, Fallback, training_box
from beamplan_ros.control.model_file import ModelFile
from beamplan_ros.control.parameters.nodes import AUTO, PlannerParameters, variables_in
from beamplan_ros.control.worker.protocol import Job
from beamplan_ros.errors import InputError
from beamplan_ros.models.info import ModelInfo
from beamplan_ros.models.profile import MAX_STOP_TICKS
from beamplan_ros.search.plan import Limits
from beamplan_ros.signals.mapping import Mapping, check_signals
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
    variables: dict[str, float] = field(default_factory=dict)
    model: ModelFile | None = None  # That `info` was read from.
    # What `auto` means for action_min and action_max, if a model was swapped in under way.
    logged_range: tuple[list[float], list[float]] | None = None

    def __post_init__(self) -> None:
        self.mapping.check_model(self.info)
        formulas = self.mapping.formulas  # Its names also serve a model that has none of its own.
        self.info = replace(
            self.info,
            state_names=formulas.state_names(0) or self.info.state_names,
            action_names=formulas.action_names(0) or self.info.action_names,
        )
        parameters, info = self.parameters, self.info
        self.settings = parameters.search_settings(self.variables)
        self.settings.check_against(info, parameters.delay_steps)
        period_s = 1 / _control_rate(parameters, info)
        shortest_s = (parameters.delay_steps + 1) * period_s
        if parameters.state_timeout < shortest_s:
            raise InputError(
                f"state_timeout must be at least {shortest_s:g} s (delay_steps + 1 ticks), "
                "or a plan expires before it is used."
            )
        self.period_ns = round(period_s * 1e9)
        self.timeout_ns = round(parameters.state_timeout * 1e9)
        # One search runs at a time, so a plan must last through its own search and the next.
        lasts = min(
            parameters.horizon * self.settings.stride_for(info), self.timeout_ns // self.period_ns
        )
        self.budget_ticks = min(parameters.delay_steps, max(lasts // 2, 1))
        self.budget_ns = round(self.period_ns * (self.budget_ticks or SEARCH_SHARE))
        logged_range = self.logged_range or (info.action_min, info.action_max)
        self.limits = ActionLimits(parameters, info.action_names, logged_range, period_s)
        self.fallback = Fallback(parameters.fallback, info.action_names)
        self.bounds = Box.checked(
            "state", info.state_names, parameters.state_min, parameters.state_max
        )
        self.training_box = training_box(info, self.settings)
        self.path_columns = _path_columns(parameters, info.state_names)
        self.heading_columns = _heading_columns(parameters.path_heading, info.state_names)
        if len(parameters.scan_mount) != 3 or not np.isfinite(parameters.scan_mount).all():
            raise InputError("scan_mount must be three finite numbers: x, y and yaw.")
        if parameters.lockstep and parameters.fallback in ("hold", "silence"):
            raise InputError("lockstep needs numbers as its fallback: the simulator waits for one.")

    @classmethod
    def from_values(
        cls, values: dict[str, Any], *, remapped: bool = False, model: ModelFile | None = None
    ) -> "Configuration":
        """Read a node's flat parameters, and their model file unless `model` stands for it.

        `remapped` says that its command topic was remapped.
        """
        parameters, mapping = PlannerParameters.from_values(values), Mapping.from_parameters(values)
        wired = remapped or mapping.command.topic != Mapping.from_parameters({}).command.topic
        if wired and parameters.fallback == AUTO:
            raise InputError(
                "The command topic is wired to a robot, so fallback must be named: a number for "
                "all actions, a list of numbers, hold or silence. docs/safety.md says which."
            )
        if parameters.lockstep and not values.get("use_sim_time"):
            raise InputError("lockstep needs use_sim_time: true.")
        model = model or ModelFile.read(parameters.model)
        return cls(parameters, model.info, mapping, variables_in(values), model)

    def with_live_values(
        self, values: dict[str, Any], model: ModelFile | None = None
    ) -> "Configuration":
        """The same mapping under other parameters, and perhaps another model of the same robot."""
        parameters, variables = PlannerParameters.from_values(values), variables_in(values)
        if model is None or model == self.model:
            return replace(self, parameters=parameters, variables=variables)
        check_signals(model.info, self.info.state_names, self.info.action_names)
        old, new = (it.time_step or self.period_ns / 1e9 for it in (self.info, model.info))
        if not isclose(old, new, rel_tol=0.01):
            raise InputError(
                f"'{model.name}' was trained at {1 / new:g} Hz, and the model in control at "
                f"{1 / old:g} Hz. Deactivate the node to change the rate."
            )
        same = {
            name: vars(self.info)[name] for name in ("state_names", "action_names", "time_step")
        }
        logged_range = self.logged_range or (self.info.action_min, self.info.action_max)
        return Configuration(
            parameters, replace(model.info, **same), self.mapping, variables, model, logged_range
        )

    @property
    def warnings(self) -> list[str]:
        parameters, found = self.parameters, []
        if self.info.time_step is None and not parameters.control_rate:
            found.append(
                f"The model states no time step, so it runs at {1e9 / self.period_ns:g} Hz. "
                "Set control_rate to the rate of its logs."
            )
        if self.budget_ticks < parameters.delay_steps:
            found.append(
                f"A search may take {self.budget_ticks} ticks, not delay_steps "
                f"({parameters.delay_steps}), or the plan before it runs out. Let the horizon and "
                f"state_timeout each span {2 * parameters.delay_steps} ticks."
            )
        return found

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

    def bounds_problem(self, state: np.ndarray) -> str | None:
        outside = self.bounds.outside(state)
        return f"the state is out of bounds: {outside[0]}" if outside else None

    def state_problem(self, state: np.ndarray) -> str | None:
        """Say why `state` [N] is a fault."""
        if problem := self.bounds_problem(state):
            return problem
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
        parameters, limits, info = self.parameters, self.limits, self.info
        is_the_models = (
            parameters.action_min == parameters.action_max == AUTO and not self.logged_range
        )
        action_range = (
            None if is_the_models else (limits.box.low.tolist(), limits.box.high.tolist())
        )
        braking_ticks = 0
        if self.settings.constraints and info.profile:
            largest = np.maximum(-np.array(info.action_min), info.action_max)
            ticks = np.where(info.profile.relative, 0, largest / limits.step).max()
            braking_ticks = min(ceil(ticks), MAX_STOP_TICKS)
        return Job(
            names=[info.state_names, info.action_names],
            device=parameters.device,
            seed=parameters.seed,
            limits=Limits(action_range, parameters.delay_steps, braking_ticks),
            # Their values come with each situation, so that changing one builds nothing.
            settings=replace(self.settings, variables=dict.fromkeys(self.variables, 0.0)),
        )


def _path_columns(parameters: PlannerParameters, state_names: list[str]) -> list[int]:
    """Where x and y stand in the state; nothing if no path is wanted."""
    chosen = {"path_x": parameters.path_x, "path_y": parameters.path_y}
    if not any(chosen.values()):
        return []
    for key, name in chosen.items():
        if name not in state_names:
            raise InputError(f"{key} '{name}' is not in the state. {suggest(name, state_names)}")
    return [state_names.index(name) for name in chosen.values()]


def _heading_columns(name: str, state_names: list[str]) -> list[int]:
    """Where the heading stands in the state: as a cosine and a sine, as an angle, or not at all."""
    for names in ([f"cos({name})", f"sin({name})"], [name], *([] if name else [[]])):
        if all(it in state_names for it in names):
            return [state_names.index(it) for it in names]
    raise InputError(
        f"path_heading '{name}' is not in the state, alone or as both its cos and its sin. "
        + suggest(name, state_names)
    )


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
