"""Why a log is refused: the errors that a caller tells apart, and the limits on its size."""

from collections.abc import Iterator
from contextlib import contextmanager

from beamplan_ros.errors import InputError

# Far above real use, and checked before anything is allocated.
MAX_STEPS = 50_000_000
MAX_SIGNALS = 1_000
MAX_VALUES = 1_000_000_000


class MissingTopicError(InputError):
    """The bag has no messages on a topic that the mapping needs."""


class NotALogError(InputError):
    """The file gives no states and actions. In a folder of other logs, it is left out."""


class EmptyRunError(NotALogError):
    """A run that was ended before its second tick. Beside other logs, it is always left out."""


def check_size(what: str, steps: int, signals: int) -> None:
    if steps > MAX_STEPS or signals > MAX_SIGNALS or steps * signals > MAX_VALUES:
        raise InputError(
            f"{what} would be {steps:,} rows of {signals:,} values. The limits are {MAX_STEPS:,} "
            f"rows, {MAX_SIGNALS:,} values a row and {MAX_VALUES:,} in all. Give less at once."
        )


@contextmanager
def naming(log: object) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(f"{log}: {error}") from error
    except MemoryError:
        raise InputError(f"{log}: It does not fit in memory. Give less at once.") from None
