"""What `caution` makes `reward` pay for leaving what the logs have shown."""

from typing import NamedTuple

from beamplan_ros.models.compact import Compact

# Each relative to what a move's negative log-probability costs.
_SPREAD_COST, _ERROR_COST = 2.0, 1.0


class Caution(NamedTuple):
    """Costs for each planned step, in the reward's unit."""

    move: float  # Of its negative log-probability, less that of the policy's mean.
    spread: float  # Of the policy's log-spread, beyond the usual: the driver was unsure here.
    error: float  # Of the dynamics' expected error, beyond the usual.

    @staticmethod
    def of(model: Compact, setting: float | None) -> "Caution":
        profile = model.profile
        caution = profile.caution if setting is None else setting
        # These two stop growing, so that much caution is plain imitation.
        capped = min(caution, profile.caution) * profile.td_spread if model.error_net else 0.0
        return Caution(caution * profile.td_spread, _SPREAD_COST * capped, _ERROR_COST * capped)
