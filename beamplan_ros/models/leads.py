"""How far a position command may lead its joint. This needs no torch."""

import numpy as np

from beamplan_ros.models.profile import RobotProfile

_MARGIN = 1.5  # Of the logs' largest change in one tick.


def lead_bounds(profile: RobotProfile, action_centres: np.ndarray) -> np.ndarray:
    """Return the bounds [2, M] of a command less its state's share, given the bins [M, V]."""
    lead = profile.pairing_error + _MARGIN * np.abs(action_centres).max(axis=1)
    return profile.pairing[-1] + np.outer([-1, 1], np.where(profile.relative, lead, np.inf))


def unclamp_leads(
    profile: RobotProfile, action_centres: np.ndarray, features: dict[str, np.ndarray]
) -> None:
    """Widen the dynamics' `Features` in place, so that every lead within its bounds passes.

    A load takes a larger lead than the logs had. If the model saw no effect of one, the search
    would not try it, and the joint would sink. The leads are the last M features.
    """
    commands = np.flatnonzero(profile.relative) - len(profile.relative)
    scales = features["weight"][commands, commands]
    bounds = lead_bounds(profile, action_centres)[:, commands] * scales + features["bias"][commands]
    features["low"][commands] = np.minimum(features["low"][commands], bounds.min(axis=0))
    features["high"][commands] = np.maximum(features["high"][commands], bounds.max(axis=0))
