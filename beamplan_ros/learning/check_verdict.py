"""From a model's errors to a plain verdict."""

from dataclasses import dataclass

import numpy as np

from beamplan_ros.signals.names import listed

LEAST_STRETCHES = 20  # Held-out runs, one horizon long, that do not overlap.
GOOD_RATIO = 0.7
_OFTEN = 0.05


@dataclass(frozen=True)
class Errors:
    """Root mean squares, in the signals' own units."""

    state_names: list[str]
    model: np.ndarray  # [H, N], from 1 to H steps ahead.
    baseline: np.ndarray  # [H, N], for the prediction that nothing changes.
    bins: np.ndarray  # [N], left by rounding the true value to its bin: no prediction does better.
    outside: np.ndarray  # [N]: the share of states outside the training range.
    action_names: list[str]
    planned: np.ndarray  # [M], between the planned and the logged action.
    constant: np.ndarray  # [M], the same for always taking the mean action.

    @property
    def ratios(self) -> np.ndarray:
        """The model's error over the baseline's at the horizon [N]; NaN if a signal never moves."""
        moves = self.baseline[-1] > 0
        return self.model[-1] / np.where(moves, self.baseline[-1], np.nan)


@dataclass(frozen=True)
class Verdict:
    grade: str  # "good", "mixed", "poor" or "too little data".
    summary: str
    advice: list[str]
    ratio: float | None = None  # The geometric mean of the signals' ratios.


def judge(errors: Errors | None, stretches: int, horizon: int) -> Verdict:
    record = "Record more, and train again or give logs that the model was not trained on."
    if errors is None:
        summary = f"These logs hold no run of over {horizon} steps that the model has not seen."
        return Verdict("too little data", summary, [record])
    ratios = errors.ratios
    moves = ~np.isnan(ratios)
    if not moves.any():
        return Verdict("too little data", "No signal changes in the held-out logs.", [record])
    # Floored, so that one exactly predicted signal cannot hide the rest.
    ratio = float(np.exp(np.log(np.maximum(ratios[moves], 0.05)).mean()))
    better = int(np.sum(ratios < 1))
    summary = (
        f"{horizon} steps ahead, the model's error is {ratio:.2f} times that of assuming that "
        f"nothing changes. It does better than that on {better} of {moves.sum()} moving signals."
    )
    advice = _advice(errors)
    if stretches < LEAST_STRETCHES:
        summary = (
            f"The held-out logs hold {stretches} separate stretches of {horizon} steps, and a "
            f"verdict needs {LEAST_STRETCHES}. The figures below may be chance."
        )
        return Verdict("too little data", summary, [record, *advice], ratio)
    if ratio >= 1:
        return Verdict("poor", summary, ["Do not give it the robot.", *advice], ratio)
    if ratio > GOOD_RATIO or better < moves.sum():
        return Verdict("mixed", summary, advice or ["Record more, or train for longer."], ratio)
    return Verdict("good", summary, ["Next, run it in shadow mode.", *advice], ratio)


def _advice(errors: Errors) -> list[str]:
    worse = errors.ratios >= 1
    outside = errors.outside > _OFTEN
    coarse = worse & ~outside & (errors.bins > errors.baseline[0])
    findings = (
        (outside, "Often outside the training range: {}. Record logs that cover it."),
        (
            coarse,
            "Moving much less than one bin in a step: {}. Lower control_rate, narrow "
            "the signal's range (an angle as sine and cosine), or leave it out.",
        ),
        (
            worse & ~outside & ~coarse,
            "Predicted no better than by the baseline: {}. Record more, train for longer, or add "
            "what drives it to the state.",
        ),
    )
    names = np.array(errors.state_names)
    return [text.format(listed(names[which], 8)) for which, text in findings if which.any()]
