"""How much is read at once: far above real use, and checked before anything is allocated."""

from beamplan_ros.errors import InputError

MAX_STEPS = 50_000_000
MAX_SIGNALS = 1_000
MAX_VALUES = 1_000_000_000


def check_size(what: str, steps: int, signals: int) -> None:
    if steps > MAX_STEPS or signals > MAX_SIGNALS or steps * signals > MAX_VALUES:
        raise InputError(
            f"{what} would be {steps:,} rows of {signals:,} values. The limits are {MAX_STEPS:,} "
            f"rows, {MAX_SIGNALS:,} values a row and {MAX_VALUES:,} in all. Give less at once."
        )
