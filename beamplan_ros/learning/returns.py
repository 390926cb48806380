"""Discounted sums of rewards, which stop at an ending but not at a time-out."""

import numpy as np

from beamplan_ros.learning.steps import Steps


def traced_returns(steps: Steps, values: np.ndarray, discount: float, trace: float) -> np.ndarray:
    """Return each step's TD(lambda) return [S], its own reward included.

    values [S] estimate those returns. With `trace` 1 they count only where a log is cut off.
    """
    has_next = steps.has_next
    returns = steps.rewards + has_next * discount * (1 - trace) * np.roll(values, -1)
    returns = np.where(has_next | steps.ends, returns, values).astype(np.float64)
    # returns[t] += carry[t] * returns[t + 1], solved for all t by doubling the reach.
    carry, reach = has_next * discount * trace, 1
    while carry.max() > 1e-7:
        returns[:-reach] += carry[:-reach] * returns[reach:]
        carry[:-reach] *= carry[reach:]
        reach *= 2
    return returns


def rewards_to_go(steps: Steps, returns: np.ndarray, discount: float) -> np.ndarray:
    """Return what follows each step [S], given returns [S] that include the step's own reward."""
    after_cut = np.where(steps.ends, 0.0, (returns - steps.rewards) / discount)
    return np.where(steps.has_next, np.roll(returns, -1), after_cut)
