"""The part of `compact`'s dynamics that is fitted, and not trained."""

import torch
from torch import Tensor

from beamplan_ros.models.compact import Dynamics

# Smooth commands are nearly collinear, and a line must not rely on how they differ.
_RIDGE = 1e-5
_OUTLIER_SHARE = 0.02
_WORTH_A_PRODUCT = 0.5  # It must leave less than this share of the line's error.


def fit_lines(dynamics: Dynamics, inputs: Tensor, changes: Tensor, weights: Tensor) -> None:
    """Fit each value's change [rows, N], given the dynamics' inputs and the rows' weights."""
    roots = (weights.double() / weights.mean()).sqrt()[:, None]
    plain, outliers = dynamics.features(inputs).double(), _OUTLIER_SHARE * float(weights.mean())
    features, size = torch.hstack([plain * roots, roots]), plain.shape[1]
    left, right = dynamics.factors.zero_().chunk(2, dim=1)
    dependents = []
    if jacobian := dynamics.jacobian:
        following = jacobian(inputs[:, : changes.shape[1]], changes)
        changes = changes.index_add(1, jacobian.dependents, following, alpha=-1)
        dependents = jacobian.dependents.tolist()
    for index, change in enumerate((changes * roots).T):
        if index in dependents:  # A linear model of what is left would only add a drift.
            dynamics.residual_scale[index] = max(float(change.abs().mean()), 1e-12)
            continue
        line, errors = _robust_fit(features, change, outliers)
        # The feature whose products with the others go most with what the line leaves.
        factor = int((plain.T @ (plain * roots * errors.sign()[:, None])).norm(dim=1).argmax())
        products = torch.hstack([features, features[:, :-1] * plain[:, factor, None]])
        both, smaller = _robust_fit(products, change, outliers)
        if smaller.abs().mean() < _WORTH_A_PRODUCT * errors.abs().mean():
            (line, right[:, index]), errors = both.split([size + 1, size]), smaller
            left[factor, index] = 1
        dynamics.line[:, index], dynamics.intercept[index] = line[:-1], line[-1]
        error = float(errors.abs() @ roots[:, 0]) / len(errors)
        dynamics.residual_scale[index] = max(error, 1e-3 * float(change.std(correction=0)), 1e-12)


def _robust_fit(terms: Tensor, target: Tensor, outliers: float) -> tuple[Tensor, Tensor]:
    """Fit `target` [rows] by `terms` [rows, k], and again without that share of outliers.

    Return the weights [k] and the errors [rows].
    """
    ridge = _RIDGE * len(terms) * torch.eye(terms.shape[1])
    kept = torch.ones(len(target), dtype=torch.bool)
    for _ in range(2):
        used = terms[kept]
        weights = torch.linalg.solve(used.T @ used + ridge, used.T @ target[kept])
        errors = terms @ weights - target
        kept = errors.abs() <= errors.abs().quantile(1 - outliers)
    return weights, errors
