"""Names of signals: those given to logs that have none, and help with misspelt ones."""

import re
from collections.abc import Iterable
from difflib import get_close_matches


def numbered(kind: str, count: int) -> list[str]:
    """The names of signals that have none of their own: state_0, state_1, ..."""
    return [f"{kind}_{index}" for index in range(count)]


def listed(names: Iterable[str], most: int = 20) -> str:
    names = list(names)
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(name[:80] for name in names[:most]) + rest or "none"


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of the `known` names, or else lists them."""
    known = list(known)
    nearest = get_close_matches(name, known, n=1, cutoff=0.7)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"There are: {listed(known)}."


def natural(name: object) -> str:
    """A key that sorts run_2 before run_10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(name))


def readable(value: object) -> str:
    """A value as a person reads it. Control characters in a name are shown, not obeyed."""
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    text = "" if value is None else str(value)
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
