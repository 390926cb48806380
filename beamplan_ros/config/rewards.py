"""How the rewards that came between two ticks become one."""

from collections.abc import Callable
from typing import Any

# Each takes their sum, their number and the newest, as numbers or as columns over many ticks.
COMBINATIONS: dict[str, Callable[[Any, Any, Any], Any]] = {
    "sum": lambda total, count, last: total,
    "mean": lambda total, count, last: total / count,
    "last": lambda total, count, last: last,
}
