"""What may be commanded, which states are acceptable, and what is sent when all else fails."""

from dataclasses import dataclass

import numpy as np

from beamplan_ros.config.parameters.nodes import AUTO, PlannerParameters
from beamplan_ros.config.parameters.table import Numbers
from beamplan_ros.errors import InputError
from beamplan_ros.models.info import ModelInfo
from beamplan_ros.names import listed
from beamplan_ros.search.settings import SearchSettings

# Logs only come near a signal's true extremes, so "outside" starts this share of the range beyond.
TRAINING_MARGIN = 0.1
FAR_MARGIN = 0.5


def per_signal(name: str, values: Numbers | list[float], signals: list[str]) -> np.ndarray:
    """Spread the parameter `name` over the signals: [len(signals)]."""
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


def training_box(info: ModelInfo, settings: SearchSettings, *, far: bool = False) -> Box:
    """The states that the model knows, as far as this objective relies on it.

    `far` gives the box beyond which it knows nothing.
    """
    low, high = np.array(info.state_min), np.array(info.state_max)
    margin = (FAR_MARGIN if far else TRAINING_MARGIN) * (high - low)
    margin += 1e-6 * np.abs(high - info.profile.origin)  # Logs are float32.
    if settings.proposes_widely:  # These read only the dynamics.
        margin[np.logical_not(info.profile.dynamics_inputs)] = np.inf
    if far:
        margin[low == high] = np.inf  # The model cannot have learned to read a constant.
    if far or settings.proposes_widely:
        margin[settings.position_for(info) if settings.path_x else []] = (
            np.inf
        )  # A base is anywhere.
    return Box(info.state_names, low - margin, high + margin)


class ActionLimits:
    """The range of each action and how far it may move in one tick."""

    def __init__(
        self, parameters: PlannerParameters, names: list[str], logged: ModelInfo, period_s: float
    ) -> None:
        """`logged` says what `auto` means."""
        low, high = parameters.action_min, parameters.action_max
        self.box = Box.checked(
            "action",
            names,
            logged.action_min if isinstance(low, str) else low,
            logged.action_max if isinstance(high, str) else high,
        )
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

    def apply(self, action: np.ndarray, previous: np.ndarray | None) -> np.ndarray:
        """The allowed command nearest to `action` [M]. The range wins over the rate."""
        if previous is not None:
            action = np.minimum(np.maximum(action, previous - self.step), previous + self.step)
        return np.minimum(np.maximum(action, self.box.low), self.box.high)


class Fallback:
    """The user's choice of command for when there is no plan to follow."""

    def __init__(self, choice: Numbers | str, action_names: list[str]) -> None:
        self.holds = choice == "hold"
        self.values: np.ndarray | None = None
        if choice == AUTO:
            choice = (0.0,)
        if not isinstance(choice, str):
            self.values = per_signal("fallback", choice, action_names)
            if not np.isfinite(self.values).all():
                raise InputError("The values of fallback must be finite.")

    def command(self, last: np.ndarray | None) -> np.ndarray | None:
        """What to send after the command `last`; None is silence."""
        return last if self.holds else self.values
