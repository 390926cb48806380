"""What training found out about the robot. The node reads this too, so it needs no torch."""

from dataclasses import dataclass, field

import numpy as np

from beamplan_ros.models.angles import nearest

MAX_STRIDE = 100
MAX_STOP_TICKS = 100
_NO_ERROR = 0.02
_BINNED_STEP = 0.06  # Of a value's range, so that a goal's tolerance is about two bins.


@dataclass(frozen=True)
class RobotProfile:
    """Part of a model file's header. All values are in the signals' own units."""

    relative: list[bool]  # [M]: a position command, which is binned as its change.
    pairing: list[list[float]]  # [N + 1, M]: from a state and a 1 to the command that led to it.
    pairing_error: list[float]  # [M]: how far the logged commands lay from that.
    typical_step: list[float]  # [N]: how far each value moves in a tick, when it moves.
    dynamics_inputs: list[bool]  # [N]: the values that affect how the robot moves.
    stride: int
    has_ends: bool  # Some logged episode ended by itself.
    td_std: float  # Of one step's temporal-difference error, in the reward's unit.
    caution: float  # What `auto` means.
    stop_ticks: int = 0  # In which it comes to rest once it is told to; 0 if it never does.
    typical_errors: list[float] | None = None  # [N]: the `error_sizes` on held-out logs.
    value_weight: float = 1.0  # How much `reward` counts the reward-to-go.
    action_weight: float = 1.0  # How much it counts an unusual action, within `caution`.
    deliberate: float = 1.0  # 0 if the logs' driver acted at random, and 1 if the state decided.
    typical_log_std: float = 0.0  # The policy's, as a mean over moves and held-out logs.
    largest_change: list[float] | None = None  # [M]: of each command in a tick, outliers aside.
    origin: list[float] | float = 0.0  # [N]: from which the networks and `pairing` count states.
    binned_states: bool = False  # The model reads tokens, so a state moves by whole bins.
    dependents: list[int] = field(default_factory=list)  # State values that are functions
    sources: list[int] = field(default_factory=list)  # of these, as a tip is of the joints.
    periods: list[float] | None = None  # [N + M]: of an angle that wraps, and else 0.
    neutral: list[float] | float = 0.0  # [M]: the action at rest, as a drone's thrust in hover.
    deceleration: float = 0.0  # Of the logs' harder stops if they are slow, in steps a tick².

    @classmethod
    def of_bins(
        cls, state_min: list[float], state_max: list[float], actions: int
    ) -> "RobotProfile":
        """Return that of a model which reads tokens, and knows the robot by its bins alone."""
        ranges = np.subtract(state_max, state_min)
        return cls(
            relative=[False] * actions,
            pairing=np.zeros((len(ranges) + 1, actions)).tolist(),
            pairing_error=[0.0] * actions,
            typical_step=(_BINNED_STEP * np.where(ranges > 0, ranges, 1)).tolist(),
            dynamics_inputs=[True] * len(ranges),
            stride=1,
            has_ends=True,
            td_std=0.0,
            caution=0.0,
            binned_states=True,
        )

    def check(self, state_dim: int, action_dim: int) -> None:
        for values, shape in (
            (self.relative, (action_dim,)),
            (self.pairing, (state_dim + 1, action_dim)),
            (self.pairing_error, (action_dim,)),
            (self.typical_step, (state_dim,)),
            (self.dynamics_inputs, (state_dim,)),
            (self.typical_errors or self.typical_step, (state_dim,)),
            (self.origin or self.typical_step, (state_dim,)),
            (self.periods or self.typical_step + self.pairing_error, (state_dim + action_dim,)),
            (self.neutral or self.pairing_error, (action_dim,)),
            (self.largest_change or self.pairing_error, (action_dim,)),
        ):
            if np.shape(values) != shape or not np.isfinite(values).all():
                raise ValueError("its robot profile does not match its signals")
        if not all(isinstance(flag, bool) for flag in (*self.relative, *self.dynamics_inputs)):
            raise ValueError("its robot profile has a flag that is neither true nor false")
        indices = self.sources + self.dependents
        if len({*indices} & {*range(state_dim)}) < len(indices) or self.dependents == indices != []:
            raise ValueError("its robot profile names values that the state does not have")
        whole = isinstance(self.stride, int) and 1 <= self.stride <= MAX_STRIDE
        whole &= isinstance(self.stop_ticks, int) and 0 <= self.stop_ticks <= MAX_STOP_TICKS
        weights = self.td_std, self.caution, self.value_weight, abs(self.typical_log_std)
        whole &= 0 <= self.deliberate <= 1 and 0 < self.action_weight <= 1
        sizes = np.array([*self.pairing_error, *weights, self.deceleration, *(self.periods or [])])
        if not (
            whole
            and min(self.typical_step + (self.typical_errors or []) + (self.largest_change or []))
            > 0
            and (np.isfinite(sizes) & (sizes >= 0)).all()
        ):
            raise ValueError("its robot profile is out of range")

    @property
    def tolerance_ticks(self) -> float:
        """The typical step, times this, is the default tolerance of a goal."""
        return self.stride / 3

    @property
    def state_periods(self) -> list[float] | float:
        return self.periods[: len(self.typical_step)] if self.periods else 0.0

    @property
    def command_periods(self) -> list[float] | float:
        return self.periods[len(self.typical_step) :] if self.periods else 0.0

    @property
    def per_step(self) -> np.ndarray:
        """Weights [N] that count a change of position in typical steps, and are 0 for all else.

        The position is all that does not affect how the robot moves.
        """
        return np.logical_not(self.dynamics_inputs) / np.array(self.typical_step)

    def paired_command(self, states: np.ndarray) -> np.ndarray:
        """Return the commands [..., M] that the logs pair with states [..., N]."""
        pairing = np.array(self.pairing)
        return (states - self.origin) @ pairing[:-1] + pairing[-1]

    def error_sizes(self, errors: np.ndarray) -> np.ndarray:
        """Sum up errors [ticks, N] in the next state as root mean squares [N], in typical steps."""
        # Capped, or a jump, such as a relocalisation, would outweigh all else.
        return np.sqrt(np.square(errors / self.typical_step).clip(_NO_ERROR**2, 1).mean(axis=0))

    def error_ratio(self, errors: np.ndarray) -> float:
        """Return the greatest factor by which errors [ticks, N] exceed those in training."""
        return float(np.max(self.error_sizes(errors) / (self.typical_errors or 1)))

    def held_command(self, state: np.ndarray, last: np.ndarray | None) -> np.ndarray:
        """Return the command [M] that a robot in `state` [N] holds, if `last` may be out of date.

        A position that does not fit the state is replaced: something else has moved that joint.
        """
        paired = self.paired_command(state)
        if last is None:
            return paired
        lead = np.abs(nearest(last, paired, self.command_periods) - paired)
        return np.where(self.relative & (lead > self.pairing_error), paired, last)
