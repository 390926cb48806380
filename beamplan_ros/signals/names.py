"""Names of signals: those given to logs that have none, and help with misspelt ones."""

from collections.abc import Iterable
from difflib import get_close_matches

_MOST_LISTED = 20


def numbered(kind: str, count: int) -> list[str]:
    """The names of signals that have none of their own: state_0, state_1, ..."""
    return [f"{kind}_{index}" for index in range(count)]


def listed(names: Iterable[str]) -> str:
    names = list(names)
    rest = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(name[:80] for name in names[:_MOST_LISTED]) + rest or "none"


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of the `known` names, or else lists them."""
    known = list(known)
    nearest = get_close_matches(name, known, n=1, cutoff=0.7)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"There are: {listed(known)}."
