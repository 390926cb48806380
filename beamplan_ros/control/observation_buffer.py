"""What the robot reported and what it was really told: the state and the window behind it."""

from typing import Any

import numpy as np

from beamplan_ros.control.configuration import Configuration
from beamplan_ros.errors import InputError
from beamplan_ros.signals.names import listed
from beamplan_ros.signals.sampler import Sample, Sampler
from beamplan_ros.signals.topics import Input
from beamplan_ros.tokens.window import Transition, Window

STALE = "the state is stale: no usable one has come within state_timeout"
_TRUSTED_NS = 1_000_000_000  # For so long, nothing else is taken to have moved a commanded joint.


class ObservationBuffer:
    def __init__(self, configuration: Configuration) -> None:
        self._mapping, self._held_command = configuration.mapping, configuration.held_command
        self.sampler = Sampler(self._mapping, configuration.info.layout.state_dim)
        self.window = Window(configuration.info.context_size)
        self.sample: Sample | None = None  # This tick's, unless there is a problem with it.
        self.problem: str | None = self._missing()
        self.received_ns: int | None = None  # Of the last state looked at, good or not.
        self.outside_training: list[str] = []
        self.last_command: np.ndarray | None = None
        self._commanded_ns = 0
        self._commanded_in_episode = False
        self._unheard = set(self._mapping.inputs)
        self._renewed = False  # A state has come since the last reset.
        self.opening: Sample | None = None  # `sample`, unless it is from before the last reset.
        self._action: np.ndarray | None = None  # The first command that followed it.

    def receive(self, source: Input, message: Any, now_ns: int) -> bool:
        """Take a message, and say whether every input has now been heard once more."""
        self.sampler.receive(source, message, now_ns)
        self._unheard.discard(source)
        if self._unheard:
            return False
        self._unheard, self._renewed = set(self._mapping.inputs), True
        return True

    def note_command(self, action: np.ndarray, now_ns: int) -> None:
        """Record a command that went to the robot, whoever sent it."""
        self.last_command, self._commanded_ns = action, now_ns
        self._commanded_in_episode |= self.opening is not None
        if self._action is None:
            self._action = action

    def command_in_force(self, now_ns: int) -> np.ndarray | None:
        timeout_s, last = self._mapping.command.timeout, self.last_command
        age_ns = now_ns - self._commanded_ns
        if last is not None and timeout_s is not None and age_ns > timeout_s * 1e9:
            last = np.zeros_like(last)
        if self.sample is None or (self._commanded_in_episode and age_ns <= _TRUSTED_NS):
            return last
        return self._held_command(self.sample.state, last)

    def reset(self) -> None:
        """Begin an episode: what came before says nothing about what comes next."""
        self.window.clear()
        self.opening, self._renewed, self._commanded_in_episode = None, False, False

    def rewind(self, now_ns: int) -> None:
        """The clock has jumped back, so every state in hand is from the future."""
        self.reset()
        self.sampler.clear()
        self.sample, self.received_ns, self.problem = None, None, self._missing()
        self._commanded_ns = now_ns

    def tick(self, configuration: Configuration, now_ns: int, *, after_gap: bool) -> None:
        """Finish the last transition and take this tick's state."""
        opening, action = self.opening, self._action
        if action is None:
            action = self.command_in_force(now_ns)
        reward = self.sampler.take_reward(opening, action)
        try:
            self.sample, self.problem = self._checked_sample(configuration, now_ns), None
        except InputError as error:
            self.sample, self.problem = None, str(error)
        if opening is None or action is None or self.sample is None or opening.ended or after_gap:
            self.window.clear()
        else:
            self.window.append(Transition(opening.state, action, reward))
        self.opening, self._action = self.sample if self._renewed else None, None

    def _checked_sample(self, configuration: Configuration, now_ns: int) -> Sample:
        sample = self.sampler.sample()
        if sample is None:
            raise InputError(self._missing())
        self.received_ns = sample.received_ns
        self.outside_training = configuration.training_box.outside(sample.state)
        if now_ns - sample.received_ns > configuration.timeout_ns:
            raise InputError(STALE)
        if problem := configuration.state_problem(sample.state):
            raise InputError(problem)
        return sample

    def _missing(self) -> str:
        return f"no usable state has come yet (missing {listed(self.sampler.missing())})"
