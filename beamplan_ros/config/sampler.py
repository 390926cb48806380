"""The newest value of every signal, turned into a state at each tick."""

import math
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from beamplan_ros.config.fields import stamp_ns
from beamplan_ros.config.formulas import COMBINATIONS
from beamplan_ros.config.mapping import Mapping
from beamplan_ros.config.topics import Input
from beamplan_ros.errors import InputError
from beamplan_ros.expressions import Expression

STATE_TIMEOUT = 0.5  # Seconds for which a signal may be held, unless `state_timeout` is set.
_RECENT_MESSAGES = 16  # Of a topic, among which a repeat is noticed.


@dataclass(frozen=True)
class Sample:
    """What was known at one tick."""

    state: np.ndarray  # [N], finite.
    received_ns: int  # When the oldest of its signals came.
    ended: bool  # `episode_end` is true.
    signals: dict[str, float]


class Sampler:
    """Holds each signal until its next message.

    Times are those of receipt, since a sender's clock may be any. A stamp only shows a repeat.
    """

    def __init__(self, mapping: Mapping, state_dim: int) -> None:
        self._mapping = mapping
        self._state = mapping.formulas.state_expressions(state_dim)
        self._names = {source: source.names(state_dim) for source in mapping.inputs}
        self._rewards = Input(mapping.reward_topic or "reward")
        self.clear()

    def clear(self) -> None:
        self._values: dict[str, float] = {}
        self._received_ns: dict[str, int] = {}
        self._recent: dict[Input, deque[tuple[int, bytes]]] = {
            source: deque(maxlen=_RECENT_MESSAGES) for source in self._names
        }
        self._total = 0.0
        self._count = 0
        self._last = 0.0
        self.await_renewal()

    def await_renewal(self) -> None:
        self._outdated = {name for names in self._names.values() for name in names}

    @property
    def is_renewed(self) -> bool:
        """Whether every signal has come since `await_renewal`."""
        return not self._outdated

    def receive(self, source: Input, message: Any, now_ns: int) -> None:
        """Take a message of one of the mapping's inputs. An unusable one changes nothing."""
        names = self._names[source]
        values = source.read(message, len(names))
        content = stamp_ns(message), values.tobytes()
        is_repeat = content[0] and content in self._recent[source]
        if not is_repeat:
            self._recent[source].append(content)
        for name, value in zip(names, values.tolist(), strict=True):
            if not math.isnan(value):
                self._outdated.discard(name)
                if not is_repeat:
                    self._values[name] = value
                    self._received_ns[name] = now_ns

    def receive_reward(self, message: Any) -> None:
        self._last = float(self._rewards.read(message, 1)[0])
        self._total += self._last
        self._count += 1

    def missing(self) -> list[str]:
        """The signals that have not come yet, each with its topic."""
        return [
            f"{name} on {source.topic}"
            for source, names in self._names.items()
            for name in names
            if name not in self._values
        ]

    def sample(self) -> Sample | None:
        """Return the state as it stands, or None while a signal is missing."""
        if self.missing():
            return None
        end = self._mapping.formulas.episode_end
        return Sample(
            state=np.array([_finite(expression, self._values) for expression in self._state]),
            received_ns=min(self._received_ns.values()),
            ended=end is not None and _finite(end, self._values) != 0,
            signals=dict(self._values),
        )

    def take_reward(self, sample: Sample | None, action: np.ndarray | None) -> float | None:
        """Return what the last tick's `action`, taken at its `sample`, earned, if that is known."""
        total, count = self._total, self._count
        self._total = 0.0
        self._count = 0
        formulas = self._mapping.formulas
        if formulas.reward and sample is not None and action is not None:
            taken = dict(zip(formulas.action_names(len(action)), action, strict=True))
            reward = float(formulas.reward({**sample.signals, **taken}))
        elif count:
            reward = COMBINATIONS[self._mapping.reward_combine](total, count, self._last)
        else:
            return None
        return reward if math.isfinite(reward) else None


def _finite(expression: Expression, signals: dict[str, float]) -> float:
    value = float(expression(signals))
    if not math.isfinite(value):
        raise InputError(f"'{expression.text}' is not finite for these signals.")
    return value
