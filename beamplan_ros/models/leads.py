"""How far a position command may lead its joint. This needs no torch."""

from collections.abc import Mapping

import numpy as np

from beamplan_ros.models.profile import RobotProfile

_MARGIN = 1.5  # Of the logs' largest change in one tick.
_MOST_SAG = 2.0  # Times the largest lead.
_FEATURES = [f"features.{it}" for it in ("weight", "bias", "low", "high")]


def features_of(network: Mapping[str, np.ndarray], inputs: np.ndarray) -> np.ndarray:
    """`Features.forward` for one row, given a network's tensors."""
    weight, bias, low, high = (network[it] for it in _FEATURES)
    return np.minimum(np.maximum(inputs @ weight + bias, low), high)


class Leads:
    """The bound keeps a command from running on while its joint is held.

    A load makes a joint sag below its command. The bounds widen by the sag that has been learned.
    """

    def __init__(self, profile: RobotProfile, action_centres: np.ndarray) -> None:
        """action_centres: [M, V], the actions' bins."""
        self._steps = np.array(profile.typical_step)
        self._centres = np.array(profile.pairing[-1])
        lead = profile.pairing_error + _MARGIN * np.abs(action_centres).max(axis=1)
        self._largest = np.where(profile.relative, lead, np.inf)
        self.unloaded_bounds = self.bounds(0.0)
        # The leads are the dynamics' last M features, and the commands their last M inputs.
        self._commands = np.flatnonzero(profile.relative) - len(profile.relative)

    def bounds(self, sag: np.ndarray | float) -> np.ndarray:
        """Return those [2, M] of a command, less the share that its state pairs with it."""
        return self._centres + np.array(
            [np.minimum(sag, 0) - self._largest, np.maximum(sag, 0) + self._largest]
        )

    def unclamp(self, dynamics: Mapping[str, np.ndarray]) -> None:
        """Widen the features of the dynamics, given their tensors, so that every such lead passes.

        If the model saw no effect of a larger lead than the logs had, the search would not try it.
        """
        at = self._commands
        weight, bias, low, high = (dynamics[it] for it in _FEATURES)
        leads = self._centres[at] + (1 + _MOST_SAG) * np.outer([-1, 1], self._largest[at])
        features = leads * weight[at, at] + bias[at]
        low[at] = np.minimum(low[at], features.min(axis=0))
        high[at] = np.maximum(high[at], features.max(axis=0))

    def sag(
        self, dynamics: Mapping[str, np.ndarray], inputs: np.ndarray, correction: np.ndarray
    ) -> np.ndarray:
        """Return the further lead [M] that makes up for a correction [F + 1, N] at inputs [F]."""
        at, sag = self._commands, np.zeros(len(self._centres))
        added = np.append(features_of(dynamics, inputs), 1) @ correction / self._steps
        scales = dynamics["features.weight"][at, at, None]
        effects = scales * (dynamics["line"] + correction[:-1])[at] / self._steps
        sag[at] = np.linalg.lstsq(effects.T, -added, rcond=None)[0]
        return sag.clip(-_MOST_SAG * self._largest, _MOST_SAG * self._largest)
