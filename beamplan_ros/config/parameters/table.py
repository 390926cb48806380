"""Tables of parameters: one dataclass drives validation, ROS descriptors and the reference."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache
from types import UnionType
from typing import Any, TypeVar

from beamplan_ros.errors import InputError
from beamplan_ros.search.settings import AUTO

Numbers = tuple[float, ...]  # One for each signal, or a single one for all of them.
Texts = tuple[str, ...]
TableT = TypeVar("TableT", bound="Table")


@dataclass(frozen=True)
class Rule:
    """What one parameter means and which values it takes."""

    description: str
    kind: Any  # bool, int, float, str, Numbers or Texts.
    within: tuple[float, float] | None
    words: tuple[str, ...]  # All that a str may be, or what may stand instead of a number.
    live: bool  # It may change while the planner is active.

    @property
    def allowed(self) -> str:
        """The values it takes, to follow "must be"."""
        span = " from {:.10g} to {:.10g}".format(*self.within) if self.within else ""
        kinds = {
            bool: ["true", "false"],
            int: [f"a whole number{span}"],
            float: [f"a number{span}"],
            str: [] if self.words else ["text"],
            Numbers: ["a number", "a list of numbers"],
            Texts: ["a list of texts"],
        }
        *others, last = [*kinds[self.kind], *(f"'{word}'" for word in self.words)]
        return f"{', '.join(others)} or {last}" if others else last

    def convert(self, value: Any) -> Any:
        """Return `value` as this rule's kind, or raise ValueError or TypeError."""
        if isinstance(value, str) and value in self.words:
            return value
        if self.kind is Texts:
            texts = (value,) if isinstance(value, str) else tuple(value)
            if not all(isinstance(text, str) for text in texts):
                raise TypeError
            return texts
        if self.kind in (bool, str):
            if (self.words and self.kind is str) or not isinstance(value, self.kind):
                raise TypeError
            return value
        if self.kind is not Numbers:
            return self._number(value)
        if isinstance(value, str):  # `ros2 param set` sends [0, 1.5] as text.
            value = value.replace("[", "").replace("]", "").split(",")
        items: list[Any] = [value] if isinstance(value, int | float) else list(value)
        if all(isinstance(it, list | tuple) and len(it) == 2 for it in items):  # A polygon.
            items = [number for corner in items for number in corner]
        if not items:
            raise ValueError
        return tuple(map(self._number, items))

    def _number(self, value: Any) -> float:
        if isinstance(value, bool | bytes):
            raise TypeError
        number = float(value.replace(".inf", "inf") if isinstance(value, str) else value)
        low, high = self.within or (-math.inf, math.inf)
        if not low <= number <= high or (self.kind is int and not number.is_integer()):
            raise ValueError
        return int(number) if self.kind is int else number


def parameter(
    default: Any,
    description: str,
    *,
    within: tuple[float, float] | None = None,
    words: tuple[str, ...] = (),
    live: bool = False,
) -> Any:
    """A field of a Table, of its annotation's kind. With `| str` it also takes `words`, or auto."""
    rule = Rule(description, None, within, words, live)
    return field(default=default, metadata={"rule": rule})


@dataclass(frozen=True)
class Table:
    """The parameters of one node, checked and converted."""

    def __post_init__(self) -> None:
        for name, rule in self.rules().items():
            value = getattr(self, name)
            try:
                object.__setattr__(self, name, rule.convert(value))
            except (TypeError, ValueError):
                hint = " Put it in quotes." if rule.allowed == "text" else ""
                raise InputError(f"{name} must be {rule.allowed}, not {value!r}.{hint}") from None

    @classmethod
    @cache
    def rules(cls) -> dict[str, Rule]:
        rules = {}
        for entry in fields(cls):
            rule = replace(entry.metadata["rule"], kind=entry.type)
            if isinstance(entry.type, UnionType):
                rule = replace(rule, kind=entry.type.__args__[0], words=rule.words or (AUTO,))
            rules[entry.name] = rule
        return rules

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        return {entry.name: entry.default for entry in fields(cls)}

    @classmethod
    def from_values(cls: type[TableT], values: Mapping[str, Any]) -> TableT:
        """Take this table's own keys. None, which is how ROS delivers [], means the default."""
        return cls(**{name: values[name] for name in cls.rules() if values.get(name) is not None})
