"""The planner's parameters, checked as a whole against the model and the mapping."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property
from math import isclose
from typing import Any

import numpy as np

from beamplan_ros.config.mapping import Mapping
from beamplan_ros.config.parameters.nodes import VARIABLES, PlannerParameters, variables_in
from beamplan_ros.config.topics import ARRAY, TWISTS, Input
from beamplan_ros.control.limits import ActionLimits, Box, SpeedLimit
from beamplan_ros.control.model_file import SAME_RATE, ModelFile
from beamplan_ros.errors import InputError
from beamplan_ros.models.info import ModelInfo
from beamplan_ros.names import suggest
from beamplan_ros.search.navigation.footprint import Footprint
from beamplan_ros.search.settings import AUTO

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
    # Whose logs say what `auto` means for the limits, if another model was swapped in under way.
    logged: ModelInfo | None = None
    is_wired: bool = False  # The command topic is mapped or remapped, so a robot may hear it.
    published_footprint: Footprint | None = None  # The last that came on footprint_topic.

    def __post_init__(self) -> None:
        self.mapping.check_model(self.info)
        formulas = self.mapping.formulas  # Its names also serve a model that has none of its own.
        self.info = replace(
            self.info,
            state_names=formulas.state_names(0) or self.info.state_names,
            action_names=formulas.action_names(0) or self.info.action_names,
        )
        parameters = self.parameters
        info = self.info
        self.settings = parameters.search_settings(self.variables)
        takes_published = "footprint" in parameters.sensor_topics and not self.settings.footprint
        self.lacks_footprint = takes_published and not self.published_footprint
        if takes_published:
            self.settings = replace(self.settings, footprint=self.published_footprint)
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
        self.autostart = not self.is_wired if parameters.autostart == AUTO else parameters.autostart
        self.limits = ActionLimits(parameters, info.action_names, self.logged or info, period_s)
        has_positions = any(info.profile.relative)
        if parameters.fallback == AUTO and (self.is_wired or has_positions):
            cause = "topic is wired to a robot" if self.is_wired else "holds positions"
            raise InputError(
                f"The command {cause}, so fallback must be named: a number for all actions, a list "
                "of numbers, hold or silence. docs/safety.md says which."
            )
        self.bounds = Box.checked(
            "state", info.state_names, parameters.state_min, parameters.state_max
        )
        self.path_columns = self.settings.position_for(info) if parameters.path_x else []
        self.heading_columns = self.settings.heading_for(info)
        mount = parameters.scan_mount
        if mount != AUTO and (len(mount) != 3 or not np.isfinite(mount).all()):
            raise InputError("scan_mount must be three finite numbers: x, y and yaw.")
        if parameters.lockstep and parameters.fallback in ("hold", "silence"):
            raise InputError("lockstep needs numbers as its fallback: the simulator waits for one.")
        needs_pose = takes_published or parameters.nav2
        if needs_pose and not (self.path_columns and self.heading_columns):
            raise InputError(
                f"{'nav2' if parameters.nav2 else 'footprint_topic'} needs the robot's pose. Set "
                "path_x, path_y and path_heading."
            )
        if parameters.nav2:
            self._check_for_nav2()

    def _check_for_nav2(self) -> None:
        if self.mapping.command.type not in TWISTS or not self._linear_columns:
            raise InputError(
                "nav2 needs a Twist or a TwistStamped as command.type, with linear.x among its "
                "signals."
            )
        if self.limits.fixed_fallback is None or self.limits.fixed_fallback.any():
            raise InputError("nav2 needs fallback: 0.0, which stops the robot at a goal's end.")
        if not self.settings.for_task(self.info, has_path=True).follows_path(self.info):
            raise InputError(
                f"nav2 needs an objective that follows a path, and '{self.parameters.objective}' "
                "does not. Use auto, or a cost that reads path_remaining."
            )

    def speed_of(self, command: np.ndarray | None) -> float:
        """Return the speed that a Twist's command [M] asks for."""
        return 0.0 if command is None else float(np.linalg.norm(command[self._linear_columns]))

    def share_under(self, limit: SpeedLimit | None) -> float:
        """Return the share of the top speed that is left."""
        if limit is None:
            return 1.0
        top = 100.0 if limit.is_percentage else self.speed_of(np.abs(self._range).max(axis=0))
        return limit.value / max(top, limit.value)

    def action_bounds(self, limit: SpeedLimit) -> np.ndarray:
        """Return the least and the greatest command [2, M].

        Turning stays as fast, or a slow base could not turn far enough in one plan for it to pay.
        """
        bounds = self._range.copy()
        bounds[:, self._linear_columns] *= self.share_under(limit)
        return bounds

    @cached_property
    def _range(self) -> np.ndarray:
        given = [self.limits.box.low, self.limits.box.high]
        return np.where(np.isfinite(given), given, [self.info.action_min, self.info.action_max])

    @property
    def _linear_columns(self) -> list[int]:
        fields = enumerate(self.mapping.command.signals.values())
        return [index for index, it in fields if it.text in ("linear.x", "linear.y")]

    @classmethod
    def from_values(
        cls,
        values: dict[str, Any],
        *,
        remapped: bool = False,
        model: ModelFile | None = None,
        published_footprint: Footprint | None = None,
    ) -> "Configuration":
        """Read a node's flat parameters, and their model file unless `model` stands for it.

        `remapped` says that its command topic was remapped.
        """
        parameters = PlannerParameters.from_values(values)
        mapping = Mapping.from_parameters(values)
        wired = remapped or mapping.command.topic != Mapping().command.topic
        is_mapped = wired or mapping.formulas.state or mapping.formulas.action
        if is_mapped and values.get("model") is None:
            raise InputError(
                "The parameters map a robot and name no model. Set `model` to the file that "
                "`beamplan train` made from this robot's logs."
            )
        if parameters.lockstep and not values.get("use_sim_time"):
            raise InputError("lockstep needs use_sim_time: true.")
        model = model or ModelFile.read(parameters.model)
        return cls(
            parameters,
            model.info,
            mapping,
            variables_in(values),
            model,
            is_wired=wired,
            published_footprint=published_footprint,
        )

    def with_live_values(
        self, values: dict[str, Any], model: ModelFile | None = None
    ) -> "Configuration":
        """The same mapping under other parameters, and perhaps another model of the same robot."""
        changes: dict[str, Any] = {
            "parameters": PlannerParameters.from_values(values),
            "variables": variables_in(values),
        }
        if model is None or model == self.model:
            return replace(self, **changes)
        info = model.info_in_place_of(self.info, self.period_ns / 1e9)
        return replace(self, info=info, model=model, logged=self.logged or self.info, **changes)

    def refuse_unread(self, names: Iterable[str]) -> None:
        """Refuse those of the parameters `names` that are variables which no expression reads."""
        unread = self.settings.unread_variables(self.info)
        for name in (name for name in unread if VARIABLES + name in names):
            read = [it for it in self.variables if it not in unread]
            raise InputError(f"No expression reads the variable '{name}'. {suggest(name, read)}")

    @property
    def incomplete(self) -> str | None:
        """Say what is half set. `ros2 param set` takes one parameter at a time."""
        if len({self.parameters.path_x, self.parameters.path_y} - {""}) == 1:
            return "path_x and path_y must name two values of the state, or both be empty"
        return None

    def check_complete(self) -> None:
        """Refuse in a file what may be a passing state between two changes."""
        if self.incomplete:
            raise InputError(f"{self.incomplete}.")
        unread = self.settings.unread_variables(self.info)
        read = [name for name in self.variables if name not in unread]
        self.refuse_unread([VARIABLES + it for it in unread if get_close_matches(it, read, 1, 0.8)])

    @cached_property
    def pose_source(self) -> Input | None:
        """The topic of a base's position, unless that is a bare array."""
        state = self.mapping.formulas.state
        names = state[self.path_columns[0]].names if state and self.path_columns else ()
        sources = (it for it in self.mapping.inputs if it.type != ARRAY)
        return next((it for it in sources if not it.signals.keys().isdisjoint(names)), None)

    @property
    def warnings(self) -> list[str]:
        parameters = self.parameters
        unread = self.settings.unread_variables(self.info)
        found = [f"No expression reads the variable '{name}'." for name in unread]
        if self.budget_ticks < parameters.delay_steps:
            found.append(
                f"A search may take {self.budget_ticks} ticks, not delay_steps "
                f"({parameters.delay_steps}), or the plan before it runs out. Let the horizon and "
                f"state_timeout each span {2 * parameters.delay_steps} ticks."
            )
        return found


def _control_rate(parameters: PlannerParameters, info: ModelInfo) -> float:
    if info.time_step is None:
        if not parameters.control_rate:
            raise InputError(
                "The model states no time step. Set control_rate to the rate of its logs."
            )
        return parameters.control_rate
    trained = 1 / info.time_step
    rate = parameters.control_rate or trained
    if not (parameters.allow_rate_mismatch or isclose(rate, trained, rel_tol=SAME_RATE)):
        raise InputError(
            f"control_rate is {rate:g} Hz, but the model was trained at {trained:g} Hz, so its "
            "predictions would be wrong. Use that rate, train again, or set allow_rate_mismatch."
        )
    return rate
