"""Small statistics of logged columns [rows, k]."""

import numpy as np


def usual_size(changes: np.ndarray) -> np.ndarray:
    """Return the size [k] below which half of all the travel is made. Pauses do not lower it."""
    sizes = np.sort(np.abs(changes, dtype=float), axis=0)
    # Capped, or a few jumps, such as relocalisations, would be most of the travel.
    cap = 10 * sizes[int(0.98 * len(sizes))]
    travel = np.where((sizes <= cap) | (cap == 0), sizes, 0).cumsum(axis=0)
    return sizes[(travel < travel[-1] / 2).sum(axis=0), np.arange(sizes.shape[1])]


def unit_scale(columns: np.ndarray) -> np.ndarray:
    """Return the columns with mean 0 and standard deviation 1; a constant one is all zeros."""
    centred = columns - columns.mean(axis=0, dtype=float)
    std = centred.std(axis=0)
    return centred / np.where(std > 0, std, np.inf)


def correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the correlation [j, k] of each of j columns with each of k."""
    return unit_scale(first).T @ unit_scale(second) / len(first)


def explained_share(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the share [k] of each target's variance that a line through the inputs explains."""
    inputs = unit_scale(inputs)
    return (inputs @ np.linalg.lstsq(inputs, unit_scale(targets), rcond=1e-6)[0]).var(axis=0)
