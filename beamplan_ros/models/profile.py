"""What training found out about the robot. The node reads this too, so it needs no torch."""

from dataclasses import dataclass

import numpy as np

MAX_STRIDE = 100


@dataclass(frozen=True)
class RobotProfile:
    """Part of a format 2 file's header. All values are in the signals' own units."""

    relative: list[bool]  # [M]: a position command, which is binned as its change.
    pairing: list[list[float]]  # [N + 1, M]: from a state and a 1 to the command that led to it.
    pairing_error: list[float]  # [M]: how far the logged commands lay from that.
    usual_travel: list[float]  # [N]: how far each value moves in a tick, when it moves.
    dynamics_inputs: list[bool]  # [N]: the values that affect how the robot moves.
    stride: int
    has_ends: bool  # Some logged episode ended by itself.

    def check(self, state_dim: int, action_dim: int) -> None:
        for values, shape in (
            (self.relative, (action_dim,)),
            (self.pairing, (state_dim + 1, action_dim)),
            (self.pairing_error, (action_dim,)),
            (self.usual_travel, (state_dim,)),
            (self.dynamics_inputs, (state_dim,)),
        ):
            if np.shape(values) != shape or not np.isfinite(values).all():
                raise ValueError("its robot profile does not match its signals")
        if not all(isinstance(flag, bool) for flag in (*self.relative, *self.dynamics_inputs)):
            raise ValueError("its robot profile has a flag that is neither true nor false")
        whole = isinstance(self.stride, int) and 1 <= self.stride <= MAX_STRIDE
        if not whole or min(self.usual_travel) <= 0 or min(self.pairing_error) < 0:
            raise ValueError("its robot profile is out of range")

    def paired_command(self, states: np.ndarray) -> np.ndarray:
        """Return the commands [..., M] that the logs pair with states [..., N]."""
        pairing = np.array(self.pairing)
        return states @ pairing[:-1] + pairing[-1]

    def held_command(self, state: np.ndarray, last: np.ndarray | None) -> np.ndarray:
        """Return the command [M] that a robot in `state` [N] holds, if `last` may be out of date.

        A position that does not fit the state is replaced: something else has moved that joint.
        """
        paired = self.paired_command(state)
        if last is None:
            return paired
        return np.where(self.relative & (np.abs(last - paired) > self.pairing_error), paired, last)
