"""What a model sees of the signals: the state, the action, the reward and the episode's end."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from beamplan_ros.expressions import Expression
from beamplan_ros.names import numbered

# How the rewards that came between two ticks become one. Each takes their sum, their number and
# the newest, as numbers or as columns over many ticks.
COMBINATIONS: dict[str, Callable[[Any, Any, Any], Any]] = {
    "sum": lambda total, count, last: total,
    "mean": lambda total, count, last: total / count,
    "last": lambda total, count, last: last,
}


@dataclass(frozen=True)
class Formulas:
    """An empty `state` or `action` stands for a whole array, whose values have no names."""

    state: tuple[Expression, ...] = ()
    action: tuple[str, ...] = ()
    reward: Expression | None = None  # Over one tick's signals and the action taken at it.
    episode_end: Expression | None = None  # The tick at which it is true is the episode's last.

    def state_names(self, size: int) -> list[str]:
        return [expression.text for expression in self.state] or numbered("state", size)

    def action_names(self, size: int) -> list[str]:
        return list(self.action) or numbered("action", size)

    def state_expressions(self, size: int) -> list[Expression]:
        return list(self.state) or [Expression(name) for name in self.state_names(size)]

    @property
    def signals(self) -> list[str]:
        """Every measured signal that some formula reads."""
        names = [name for expression in self.state for name in expression.names]
        names += self.episode_end.names if self.episode_end else []
        if self.reward:
            names += [name for name in self.reward.names if name not in self.action]
        return list(dict.fromkeys(names))

    @property
    def may_be_infinite(self) -> frozenset[str]:
        """The signals that reach the model only through arithmetic, as in `min(front, 3.5)`."""
        used = filter(None, [*self.state, self.reward, self.episode_end])
        bare = {expression.text for expression in used if expression.is_name}
        return frozenset(self.signals) - bare if self.state else frozenset()
