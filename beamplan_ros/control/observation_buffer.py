"""What the robot reported: this tick's state, and the window of transitions behind it."""

from contextlib import suppress
from typing import Any

import numpy as np

from beamplan_ros.config.sampler import Sample, Sampler
from beamplan_ros.config.topics import Input
from beamplan_ros.control.configuration import Configuration
from beamplan_ros.errors import InputError
from beamplan_ros.tokens import Transition, Window

_SAME_MOMENT_NS = 1_000_000  # A state that was sent just after a reset may be received before it.


class ObservationBuffer:
    def __init__(self, configuration: Configuration) -> None:
        self.sampler = Sampler(configuration.mapping, configuration.info.layout.state_dim)
        self.window = Window(configuration.info.context_size)
        self.sample: Sample | None = None  # This tick's, unless there is a problem with it.
        self.opening: Sample | None = None  # `sample`, unless it is from before the last reset.
        self.reset_ns: int | None = None  # Until every signal has come again.
        self._inputs = configuration.mapping.inputs
        self.await_inputs()

    @property
    def state(self) -> np.ndarray | None:
        return self.sample.state if self.sample else None

    def receive(self, source: Input, message: Any, received_ns: int) -> bool:
        """Take a message, and say whether every input has now been heard once more."""
        if self.reset_ns is not None and received_ns < self.reset_ns - _SAME_MOMENT_NS:
            return False
        self.sampler.receive(source, message, received_ns)
        if self.sampler.is_renewed:
            self.reset_ns = None
        self._unheard.discard(source)
        if self._unheard:
            return False
        self.await_inputs()
        return True

    def await_inputs(self) -> None:
        self._unheard = set(self._inputs)

    def newest_sample(self) -> Sample | None:
        """The state between two ticks. What is wrong with one is named at the tick, if it lasts."""
        with suppress(InputError):
            return self.sampler.sample() if self.reset_ns is None else None
        return None

    def transition(self, action: np.ndarray | None) -> Transition | None:
        """The last tick's state, the `action` [M] taken in it and its reward, if they are known."""
        reward = self.sampler.take_reward(self.opening, action)
        if self.opening is None or action is None:
            return None
        return Transition(self.opening.state, action, reward)

    def tick(self, sample: Sample | None, finished: Transition | None) -> bool:
        """Take this tick's state and the transition that led to it. False ends the episode."""
        continues = bool(sample and finished and self.opening and not self.opening.ended)
        if finished and continues:
            self.window.append(finished)
        else:
            self.window.clear()
        self.sample = sample
        self.opening = sample if self.reset_ns is None else None
        return continues

    def reset(self, received_ns: int) -> None:
        """Begin an episode: what came before says nothing about what comes next."""
        self.window.clear()
        self.sampler.await_renewal()
        self.opening = None
        self.reset_ns = received_ns
        self.await_inputs()

    def rewind(self, now_ns: int) -> None:
        """The clock has jumped back, so every state in hand is from the future."""
        self.reset(now_ns)
        self.sampler.clear()
        self.sample = None
