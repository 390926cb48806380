"""What the robot reported and what it was really told: the state and the window behind it."""

from contextlib import suppress
from typing import Any

import numpy as np

from beamplan_ros.config.sampler import Sample, Sampler
from beamplan_ros.config.topics import Input
from beamplan_ros.control.configuration import Configuration
from beamplan_ros.control.odometry_check import FROZEN, OdometryCheck
from beamplan_ros.control.run_recorder import RunRecorder, RunRow
from beamplan_ros.errors import InputError
from beamplan_ros.names import listed
from beamplan_ros.tokens import Transition, Window

STALE = "the state is stale: no new, usable one has come within state_timeout"
COMMAND_LAPSES_NS = 5_000_000_000  # An older command says nothing of what the robot now holds.
_TRUSTED_NS = 1_000_000_000  # For so long, nothing else is taken to have moved a commanded joint.
_SAME_MOMENT_NS = 1_000_000  # A state that was sent just after a reset may be received before it.


class ObservationBuffer:
    def __init__(self, configuration: Configuration) -> None:
        self.configuration, self._mapping = configuration, configuration.mapping
        self.sampler = Sampler(self._mapping, configuration.info.layout.state_dim)
        self.window = Window(configuration.info.context_size)
        self.recorder: RunRecorder | None = None
        self.sample: Sample | None = None  # This tick's, unless there is a problem with it.
        self.problem: str | None = self._missing()
        self.received_ns: int | None = None  # Of the last state looked at, good or not.
        self.outside_training: list[str] = []
        self.last_command: np.ndarray | None = None
        self.opening: Sample | None = None  # `sample`, unless it is from before the last reset.
        self.odometry = OdometryCheck()
        self._commanded_ns, self._commanded_in_episode = 0, False
        self._unheard = set(self._mapping.inputs)
        self._reset_ns: int | None = None  # Until every signal has come again.
        self._excursion: str | None = None  # Out of bounds, since the last tick.
        self._action: np.ndarray | None = None  # The first command that followed `opening`,
        self._planned: bool | None = None  # and if it was ours, whether it came from a plan.

    @property
    def state(self) -> np.ndarray | None:
        return self.sample.state if self.sample else None

    def receive(self, source: Input, message: Any, received_ns: int) -> bool:
        """Take a message, and say whether every input has now been heard once more."""
        if self._reset_ns is not None and received_ns < self._reset_ns - _SAME_MOMENT_NS:
            return False
        self.sampler.receive(source, message, received_ns)
        if self.sampler.is_renewed:
            self._reset_ns = None
        if not (self._excursion or self.configuration.bounds.is_unbounded):
            sample = self.newest_sample()
            self._excursion = self.configuration.bounds_problem(sample.state) if sample else None
        self._unheard.discard(source)
        if self._unheard:
            return False
        self._unheard = set(self._mapping.inputs)
        return True

    def newest_sample(self) -> Sample | None:
        """The state between two ticks. What is wrong with one is named at the tick, if it lasts."""
        with suppress(InputError):
            return self.sampler.sample() if self._reset_ns is None else None
        return None

    def note_command(self, action: np.ndarray, now_ns: int, planned: bool | None = None) -> None:
        """Record a command that went to the robot. `planned` is None unless we sent it."""
        self.assume_command(action, now_ns)
        if self._action is None:
            self._action, self._planned = action, planned

    def assume_command(self, action: np.ndarray | None, now_ns: int) -> None:
        self.last_command, self._commanded_ns = action, now_ns
        self._commanded_in_episode |= self.opening is not None

    def command_in_force(self, now_ns: int, *, may_lapse: bool = False) -> np.ndarray | None:
        timeout_s, last = self._mapping.command.timeout, self.last_command
        age_ns = now_ns - self._commanded_ns
        if last is not None and timeout_s is not None and age_ns > timeout_s * 1e9:
            last = np.zeros_like(last)
        elif may_lapse and age_ns > COMMAND_LAPSES_NS:
            last = None
        if self.sample is None or (self._commanded_in_episode and age_ns <= _TRUSTED_NS):
            return last
        return self.configuration.held_command(self.sample.state, last)

    def inherit_command(self, old: "ObservationBuffer") -> None:
        self.last_command, self._commanded_ns = old.last_command, old._commanded_ns

    def reset(self, received_ns: int) -> None:
        """Begin an episode: what came before says nothing about what comes next."""
        self._end_episode()
        self.sampler.await_renewal()
        self.odometry = OdometryCheck()
        self.opening, self._reset_ns, self._commanded_in_episode = None, received_ns, False
        self._unheard = set(self._mapping.inputs)

    def rewind(self, now_ns: int) -> None:
        """The clock has jumped back, so every state in hand is from the future."""
        self.reset(now_ns)
        self.sampler.clear()
        self.sample, self.received_ns, self.problem = None, None, self._missing()
        self._commanded_ns = now_ns

    def tick(self, now_ns: int, objective: str, *, after_gap: bool) -> None:
        """Finish the last transition and take this tick's state."""
        opening, action = self.opening, self._action
        if action is None:
            action = self.command_in_force(now_ns)
        reward = self.sampler.take_reward(opening, action)
        try:
            self.sample, self.problem = self._checked_sample(now_ns, objective), None
        except InputError as error:
            self.sample, self.problem = None, str(error)
        if self.recorder and opening and action is not None and self._planned is not None:
            self.recorder.add(RunRow(opening.state, action, reward, self._planned, opening.ended))
        elif self.recorder:
            self.recorder.end_episode()
        if opening is None or action is None or self.sample is None or opening.ended or after_gap:
            self._end_episode()
        else:
            self.window.append(Transition(opening.state, action, reward))
        self.opening = self.sample if self._reset_ns is None else None
        self._action = self._planned = self._excursion = None

    def _end_episode(self) -> None:
        self.window.clear()
        if self.recorder:
            self.recorder.end_episode()

    def _checked_sample(self, now_ns: int, objective: str) -> Sample:
        configuration = self.configuration
        # After a reset, the last whole state stands in until every signal has come again.
        sample = self.sampler.sample() if self._reset_ns is None else self.sample
        if sample is None:
            raise InputError(self._missing() if self._reset_ns is None else self.problem)
        self.received_ns = sample.received_ns
        self.outside_training = configuration.outside_training(sample.state, objective)
        if now_ns - sample.received_ns > configuration.timeout_ns:
            raise InputError(STALE)
        if self.odometry.is_frozen(configuration, sample, self.command_in_force(now_ns), now_ns):
            raise InputError(FROZEN)
        if problem := self._excursion or configuration.state_problem(sample.state, objective):
            raise InputError(problem)
        return sample

    def _missing(self) -> str:
        return f"no usable state has come yet (missing {listed(self.sampler.missing())})"
