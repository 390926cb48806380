"""The one error that a user is meant to read."""


class InputError(ValueError):
    """Something the user gave is wrong. The message names the cause and the fix."""
