"""The command that the robot holds, whoever sent it."""

import numpy as np

from beamplan_ros.control.configuration import Configuration
from beamplan_ros.control.observation_buffer import ObservationBuffer

_LAPSES_NS = 5_000_000_000  # An older command says nothing of what the robot now holds.
_TRUSTED_NS = 1_000_000_000  # For so long, nothing else is taken to have moved a commanded joint.
QUIET_NS = 1_000_000_000  # Another controller has let go once it is silent for this long.


class CommandTracker:
    def __init__(self, configuration: Configuration, observations: ObservationBuffer) -> None:
        self.configuration = configuration
        self.last: np.ndarray | None = None
        # The first command since the tick began and, if it was ours, whether it came from a plan.
        self.applied: tuple[np.ndarray, bool | None] | None = None
        self._observations = observations
        self._commanded_ns = 0
        self._commanded_in_episode = False
        self._overheard_ns: int | None = None

    def note(self, action: np.ndarray, now_ns: int, planned: bool | None = None) -> None:
        """Record a command [M] that went to the robot. `planned` is None unless we sent it."""
        self.assume(action, now_ns)
        self.applied = self.applied or (action, planned)

    def assume(self, action: np.ndarray | None, now_ns: int) -> None:
        self.last = action
        self._commanded_ns = now_ns
        self._commanded_in_episode |= self._observations.opening is not None

    def overhear(self, action: np.ndarray | None, now_ns: int) -> None:
        self._overheard_ns = now_ns
        if action is None:
            self.assume(None, now_ns)
        else:
            self.note(action, now_ns)

    def take_applied(self, held: np.ndarray | None) -> tuple[np.ndarray | None, bool | None]:
        """End a tick. With no command in it, the robot went on with the one that it `held`."""
        applied = self.applied or (held, None)
        self.applied = None
        return applied

    def in_force(self, now_ns: int, *, may_lapse: bool = False) -> np.ndarray | None:
        last = self.last
        timeout_s = self.configuration.mapping.command.timeout
        age_ns = now_ns - self._commanded_ns
        if last is not None and timeout_s is not None and age_ns > timeout_s * 1e9:
            last = np.zeros_like(last)
        elif may_lapse and age_ns > _LAPSES_NS:
            last = None
        state = self._observations.state
        profile = self.configuration.info.profile
        is_trusted = self._commanded_in_episode and age_ns <= _TRUSTED_NS
        if state is None or is_trusted or not any(profile.relative):
            return last
        # A position command that is unknown or outdated is read from the state.
        if last is None and (at_rest := self.configuration.limits.fixed_fallback) is not None:
            last = np.where(profile.relative, profile.paired_command(state), at_rest)
        return profile.held_command(state, last)

    def hears_another(self, now_ns: int) -> bool:
        return self._overheard_ns is not None and now_ns - self._overheard_ns < QUIET_NS

    def takeover_problem(self, command: np.ndarray | None, now_ns: int) -> str | None:
        """Say why we may not begin to command a robot that now has `command` [M]."""
        topic = self.configuration.mapping.command.topic
        limits = self.configuration.limits
        if self.hears_another(now_ns):
            return f"another controller is commanding on {topic}"
        if command is None and limits.needs_start:
            return (
                "action_rate_limit has no command to start from: publish the one that the robot "
                f"now holds on {topic}"
            )
        if command is not None:
            nearest = command.clip(limits.box.low, limits.box.high)
            is_far = np.abs(nearest - command) > limits.step
            jumps = self.configuration.info.profile.relative & is_far
            if outside := limits.box.outside(np.where(jumps, command, nearest)):
                return f"a joint would jump into the range of its commands: {outside[0]}"
        return None

    def inherit(self, old: "CommandTracker") -> None:
        ours = self.configuration
        same_topic = ours.mapping.command.topic == old.configuration.mapping.command.topic
        if same_topic and ours.info.action_names == old.configuration.info.action_names:
            self.last = old.last
            self._commanded_ns = old._commanded_ns
            self._overheard_ns = old._overheard_ns

    def reset(self) -> None:
        self._commanded_in_episode = False

    def rewind(self, now_ns: int, before_ns: int) -> None:
        self.reset()
        self._commanded_ns = now_ns
        if self._overheard_ns is not None:
            self._overheard_ns += now_ns - before_ns
