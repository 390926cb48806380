"""Discounted sums of rewards, which stop at an ending but not at a time-out."""

import numpy as np

from beamplan_ros.learning.steps import Steps


def discounted_sums(steps: Steps, terms: np.ndarray, discount: float) -> np.ndarray:
    """Return each step's term [S] plus the discounted later terms of its episode."""
    sums = terms.astype(np.float64)
    # sums[t] += carry[t] * sums[t + 1], solved for all t by doubling the reach.
    carry, reach = steps.has_next * discount, 1
    while carry.max() > 1e-7:
        sums[:-reach] += carry[:-reach] * sums[reach:]
        carry[:-reach] *= carry[reach:]
        reach *= 2
    return sums


def discounted_returns(steps: Steps, values: np.ndarray, discount: float) -> np.ndarray:
    """Return each step's return [S], its own reward included.

    values [S] estimate those returns, and stand in for them where a log is cut off.
    """
    terms = np.where(steps.has_next | steps.ends, steps.rewards, values)
    return discounted_sums(steps, terms, discount)


def rewards_to_go(steps: Steps, returns: np.ndarray, discount: float) -> np.ndarray:
    """Return what follows each step [S], given returns [S] that include the step's own reward."""
    after_cut = np.where(steps.ends, 0.0, (returns - steps.rewards) / discount)
    return np.where(steps.has_next, np.roll(returns, -1), after_cut)
