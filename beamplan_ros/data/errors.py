"""The refusals that a caller tells apart, and the name of the log in front of any."""

from collections.abc import Iterator
from contextlib import contextmanager

from beamplan_ros.errors import InputError


class MissingTopicError(InputError):
    """The bag has no messages on a topic that the mapping needs."""


class NotALogError(InputError):
    """The file gives no states and actions. In a folder of other logs, it is left out."""


class EmptyRunError(NotALogError):
    """A run that was ended before its second tick. Beside other logs, it is always left out."""


@contextmanager
def naming(log: object) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(f"{log}: {error}") from error
    except MemoryError:
        raise InputError(f"{log}: It does not fit in memory. Give less at once.") from None
