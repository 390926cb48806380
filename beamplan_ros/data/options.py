"""What the user says about logs: the node's parameters, and for tables the columns."""

from dataclasses import dataclass, field
from typing import Any

from beamplan_ros.config.mapping import Mapping
from beamplan_ros.config.sampler import STATE_TIMEOUT
from beamplan_ros.errors import InputError

MIN_RATE, MAX_RATE = 0.001, 100_000
TIME_UNITS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}  # In nanoseconds.
SignalNames = tuple[list[str], list[str]]  # Of the state, and of the action.


@dataclass(frozen=True)
class Columns:
    """A table's columns, or a data set's arrays. A table's state and reward may be expressions."""

    time: str | None = None
    state: tuple[str, ...] = ()
    action: tuple[str, ...] = ()
    reward: str | None = None
    episode: str | None = None  # Its value changes with the episode.
    time_unit: str | None = None

    def __post_init__(self) -> None:
        if self.time_unit not in (None, *TIME_UNITS):
            raise InputError(f"The time's unit is '{self.time_unit}'. Give s, ms, us or ns.")


@dataclass(frozen=True)
class ReadOptions:
    mapping: Mapping = field(default_factory=Mapping)
    columns: Columns = field(default_factory=Columns)  # Each overrides the mapping's formula.
    rate: float | None = None  # Ticks a second; None takes the logs' own.
    state_timeout: float = STATE_TIMEOUT
    use_sim_time: bool = False
    model_signals: SignalNames | None = None  # Of the model that the logs are for.

    def __post_init__(self) -> None:
        if self.rate is not None and not MIN_RATE <= self.rate <= MAX_RATE:
            raise InputError(
                f"The control rate must be from {MIN_RATE} to {MAX_RATE:,} Hz, not {self.rate!r}."
            )

    @staticmethod
    def from_parameters(parameters: dict[str, Any]) -> "ReadOptions":
        """Take from the node's parameters all that decides what it would have seen."""
        return ReadOptions(
            Mapping.from_parameters(parameters),
            rate=parameters.get("control_rate") or None,
            state_timeout=parameters.get("state_timeout", STATE_TIMEOUT),
            use_sim_time=parameters.get("use_sim_time") is True,
        )
