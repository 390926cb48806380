"""What may be commanded, and what is sent when there is no plan to follow."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from beamplan_ros.config.parameters.nodes import AUTO, PlannerParameters
from beamplan_ros.config.parameters.table import Numbers
from beamplan_ros.errors import InputError
from beamplan_ros.models.angles import nearest
from beamplan_ros.models.info import ModelInfo
from beamplan_ros.names import listed


def per_signal(name: str, values: Numbers | list[float], signals: list[str]) -> np.ndarray:
    """Give the parameter `name` a value for each signal: [len(signals)]."""
    if len(values) not in (1, len(signals)):
        raise InputError(
            f"{name} has {len(values)} values. Give one for all, or one for each of: "
            f"{listed(signals)}."
        )
    return np.full(len(signals), values, dtype=np.float64)


@dataclass(frozen=True)
class Box:
    """A least and a greatest value for each signal."""

    names: list[str]
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def checked(
        cls, what: str, names: list[str], low: Numbers | list[float], high: Numbers | list[float]
    ) -> "Box":
        """The box of the parameters `what`_min and `what`_max."""
        box = cls(
            names, per_signal(f"{what}_min", low, names), per_signal(f"{what}_max", high, names)
        )
        for name, least, most in zip(names, box.low, box.high, strict=True):
            if least > most or least == np.inf or most == -np.inf:
                raise InputError(
                    f"{what}_min ({least:g}) and {what}_max ({most:g}) leave no value for '{name}'."
                )
        return box

    @property
    def is_unbounded(self) -> bool:
        return not (np.isfinite(self.low).any() or np.isfinite(self.high).any())

    def outside(self, values: np.ndarray) -> list[str]:
        """Describe each value that lies outside."""
        return [
            f"'{self.names[i]}' is {values[i]:.4g}, outside {self.low[i]:.4g} to {self.high[i]:.4g}"
            for i in ((values < self.low) | (values > self.high)).nonzero()[0]
        ]


class SpeedLimit(NamedTuple):
    value: float  # Above 0: metres a second, or a percentage of the top speed.
    is_percentage: bool


class ActionLimits:
    """The range of each action, how far it may change in one tick, and the fallback."""

    def __init__(
        self, parameters: PlannerParameters, names: list[str], logged: ModelInfo, period_s: float
    ) -> None:
        """`logged` says what `auto` means."""
        self.box = Box.checked(
            "action",
            names,
            logged.action_min if isinstance(parameters.action_min, str) else parameters.action_min,
            logged.action_max if isinstance(parameters.action_max, str) else parameters.action_max,
        )
        self._logged = logged
        self._is_endless = logged.endless_commands(self.box.low, self.box.high)
        rate: np.ndarray
        if isinstance(parameters.action_rate_limit, str):
            changes = logged.profile.largest_change
            rate = np.array(changes or [np.inf] * len(names)) / (logged.time_step or period_s)
        else:
            rate = per_signal("action_rate_limit", parameters.action_rate_limit, names)
        if (rate <= 0).any():
            raise InputError("action_rate_limit must be above 0; .inf lifts the limit.")
        self.step = rate * period_s
        # A limit that the user chose holds for the first command too.
        self.needs_start = parameters.action_rate_limit != AUTO and bool(np.isfinite(rate).any())
        choice = (0.0,) if parameters.fallback == AUTO else parameters.fallback
        self._holds = choice == "hold"
        self.fixed_fallback: np.ndarray | None = None
        if not isinstance(choice, str):
            self.fixed_fallback = per_signal("fallback", choice, names)
            if not np.isfinite(self.fixed_fallback).all():
                raise InputError("The values of fallback must be finite.")

    def fallback(self, previous: np.ndarray | None) -> np.ndarray | None:
        """What to send after the command `previous` [M], whatever the limits. None is silence."""
        return previous if self._holds else self.fixed_fallback

    def next_command(
        self, planned: np.ndarray | None, previous: np.ndarray | None
    ) -> np.ndarray | None:
        """The allowed command [M] that is nearest to the planned one or else to the fallback."""
        action = self.fallback(previous) if planned is None else planned
        if action is None:
            return None
        if previous is not None:
            action = self._within_rate(action, previous)
        return np.minimum(np.maximum(action, self.box.low), self.box.high)  # The range wins.

    def _within_rate(self, action: np.ndarray, previous: np.ndarray) -> np.ndarray:
        """An angle that wraps goes the short way."""
        logged = self._logged
        if wraps := logged.profile.periods:
            action = nearest(action, previous, self._is_endless * logged.profile.command_periods)
        action = np.minimum(np.maximum(action, previous - self.step), previous + self.step)
        return (
            np.where(self._is_endless, logged.wrapped_commands(action), action) if wraps else action
        )

    def stopping_command(self, previous: np.ndarray | None) -> np.ndarray | None:
        """As `next_command` with no plan, but it ends at a fallback that lies outside the range."""
        command = self.next_command(None, previous)
        if self.fixed_fallback is None or previous is None or command is None:
            return command
        at_edge = previous.clip(self.box.low, self.box.high) == command
        return np.where(at_edge, self.fixed_fallback, command)
