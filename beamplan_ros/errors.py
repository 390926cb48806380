"""The one error that a user is meant to read."""


class InputError(ValueError):
    """Something the user gave is wrong. The message names the cause and the fix."""


def as_clause(message: object) -> str:
    """A message as part of a longer sentence."""
    text = str(message).rstrip(".")
    return text[:1].lower() + text[1:]
