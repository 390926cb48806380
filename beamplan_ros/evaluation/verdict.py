"""From a model's errors to a plain verdict on each objective."""

from dataclasses import dataclass

import numpy as np

from beamplan_ros.data.episodes import Logs
from beamplan_ros.names import listed
from beamplan_ros.training.statistics import correlations
from beamplan_ros.training.steps import Steps

GRADES = ("good", "mixed", "too little data", "poor", "no rewards")  # The best first.
LEAST_STRETCHES = 20  # Held-out runs, one plan long, that do not overlap.
_LEAST_SCENES, _LONG_RUN = 3, 100  # Held-out episodes, or else stretches, for a good imitation.
GOOD_RATIO = 0.7
# Of the commands' error over that of plain cloning.
_AS_CLONING, _FAR_BELOW_CLONING = 1.2, 1.5
_NO_ERROR = 0.05  # Of a constant guess's. A difference below this does not decide a task.
_LEAST_EFFECT = 1.2  # By this factor, another moment's commands must raise some signal's error.
_LEAST_CHANGES = 20  # Of each command, in all the logs.
_IN_STEP = 0.995  # A correlation.
_OFTEN = 0.05
_RETRAIN = "Plain cloning imitates these logs better. Train a new model, or train for longer."
_RECORD = (
    "Record more: about half an hour of driving, or 50 demonstrations, in runs of at least a few "
    "seconds. Then train again, or give logs that the model was not trained on."
)


@dataclass(frozen=True)
class Imitation:
    """How far [M] from the logged commands, as mean absolute errors.

    A squared error would favour the mean of two ways round an obstacle over either of them.
    """

    planned: np.ndarray  # `likelihood`
    cloned: np.ndarray | None  # An MLP, fitted to the episodes that the model learned from.
    constant: np.ndarray  # The mean action.

    def ratio(self, errors: np.ndarray) -> float:
        """Return errors [M] as a share of the constant guess's."""
        varied = self.constant > 0
        return float((errors[varied] / self.constant[varied]).mean()) if varied.any() else 0.0

    @property
    def over_cloning(self) -> float | None:
        if self.cloned is None:
            return None
        return (self.ratio(self.planned) + _NO_ERROR) / (self.ratio(self.cloned) + _NO_ERROR)


@dataclass(frozen=True)
class Errors:
    """Root mean squares, in the signals' own units."""

    state_names: list[str]
    model: np.ndarray  # [T, N], from 1 to T ticks ahead.
    baseline: np.ndarray  # [T, N], for the prediction that nothing changes.
    swapped: np.ndarray  # [1 or 1 + M, T, N], given another moment's commands: all, then each.
    bins: np.ndarray  # [N], left by rounding to a bin.
    outside: np.ndarray  # [N]: the share of states outside the training range.
    action_names: list[str]
    imitation: Imitation
    reward: float | None  # The predicted rewards' error over their standard deviation.
    binned_values: bool  # A state token is a bin of the value, and not of its change.

    @property
    def ratios(self) -> np.ndarray:
        """The model's error over the baseline's at the end [N]; NaN if a signal never moves."""
        moves = self.baseline[-1] > 0
        return self.model[-1] / np.where(moves, self.baseline[-1], np.nan)

    @property
    def effects(self) -> np.ndarray:
        """For each swap, the greatest factor by which it raises an error."""
        # The floor keeps a signal that is predicted all but exactly from deciding alone.
        floor = 1e-3 * self.baseline + 1e-12
        return ((self.swapped + floor) / (self.model + floor)).max(axis=(1, 2))

    @property
    def ignores_commands(self) -> bool:
        return bool(self.effects[0] < _LEAST_EFFECT)

    @property
    def without_effect(self) -> np.ndarray:
        """Mark [M] the commands that can be swapped at no loss."""
        count = len(self.action_names)
        return np.resize(self.effects[-count:], count) < _LEAST_EFFECT

    @property
    def coarse(self) -> np.ndarray:
        """Mark [N] the values whose motion in a tick is lost in their bin, 3.5 errors wide."""
        return self.binned_values & (self.baseline[0] > 0) & (self.baseline[0] < 3 * self.bins)


@dataclass(frozen=True)
class Verdict:
    grade: str  # One of GRADES.
    summary: str
    advice: list[str]
    ratio: float | None = None  # The geometric mean of the signals' ratios.


def likely_objective(verdicts: dict[str, Verdict], errors: Errors | None) -> str:
    """Return the best supported of those that the logs are for.

    Logs whose commands follow from the state are demonstrations. A good verdict on `goal` would say
    nothing of repeating them.
    """
    names = [*verdicts]
    if errors:
        found = errors.imitation
        least = min(found.ratio(it) for it in (found.planned, found.cloned) if it is not None)
        names = [it for it in names if it != "goal" or least > GOOD_RATIO]
    return min(names, key=lambda name: GRADES.index(verdicts[name].grade))


def lack_of_variety(logs: Logs, relative: np.ndarray) -> list[str]:
    """Say what to record, if the logs cannot show what each command does. relative: [M] bool."""
    steps, names = Steps.of(logs.episodes), np.array(logs.action_names)
    changes = steps.actions - steps.previous_actions()
    moves = np.where(relative, changes, steps.actions)[steps.sample()]
    rare = np.count_nonzero(changes, axis=0) < _LEAST_CHANGES
    in_step = (np.abs(correlations(moves, moves)) > _IN_STEP).sum(axis=0) > 1
    findings = (
        (rare, "Hardly ever changed: {}. Record the robot while each goes up, down and to rest."),
        (in_step, "Always changed together: {}. Record the robot while each changes alone."),
    )
    return [text.format(listed(names[which], 8)) for which, text in findings if which.any()]


def judge(
    objective: str,
    errors: Errors | None,
    stretches: int,
    ticks: int,
    uniform: list[str],
    goal: Verdict | None = None,
    episodes: int = _LEAST_SCENES,
) -> Verdict:
    """`uniform` is what `lack_of_variety` found, and `goal` the verdict on that objective.

    `stretches` and `episodes` count what is held out.
    """
    if errors is None:
        summary = f"These logs hold no run of over {ticks} ticks that the model has not seen."
        return Verdict("too little data", summary, [_RECORD, *uniform])
    if objective == "reward" and errors.reward is None:
        return Verdict("no rewards", "The model or the logs have no rewards.", ["Map a reward."])
    ratios = errors.ratios[~np.isnan(errors.ratios)]
    if len(ratios) == 0:
        return Verdict("too little data", "No signal changes in the held-out logs.", [_RECORD])
    # Floored, so that one exactly predicted signal cannot hide the rest.
    ratio = float(np.exp(np.log(np.maximum(ratios, 0.05)).mean()))
    advice = _advice(errors)
    if stretches < LEAST_STRETCHES:
        summary = (
            f"The held-out logs hold {stretches} separate stretches of {ticks} ticks, and a "
            f"verdict needs {LEAST_STRETCHES}. The figures below may be chance."
        )
        return Verdict("too little data", summary, [_RECORD, *uniform, *advice], ratio)
    if uniform and objective != "likelihood":  # Imitation only repeats what the logs did.
        summary = "The logs are too uniform to show what each command does."
        return Verdict("too little data", summary, [*uniform, *advice], ratio)
    if errors.ignores_commands:
        summary = (
            "The commands make no difference: the model predicts as well from another moment's "
            "commands as from the real ones, so it cannot steer."
        )
        cause = (
            "Do not give it the robot. See that the mapped commands are those which moved it, and "
            "that their times and order match the states'."
        )
        return Verdict("too little data" if uniform else "poor", summary, uniform or [cause], ratio)

    summary = (
        f"{ticks} ticks ahead, the model's error is {ratio:.2f} times that of assuming that "
        f"nothing changes. It does better than that on {np.sum(ratios < 1)} of {len(ratios)} "
        f"moving signals, and up to {errors.effects[0]:.1f} times worse with the wrong commands."
    )
    worst = ratio
    if objective != "goal":
        own, sentence, remedy = _own_ratio(objective, errors)
        worst, summary = max(ratio, own), f"{summary} {sentence}"
        if objective == "likelihood" and goal and goal.grade in ("good", "mixed"):
            remedy += f" Otherwise use `goal`, whose verdict is {goal.grade}."
        advice = [remedy] * (own > GOOD_RATIO) + advice
    over_cloning, doubts = 0.0, bool(errors.coarse.any())
    if objective == "likelihood":
        over_cloning = errors.imitation.over_cloning or 0.0
        advice = [_RETRAIN] * (over_cloning > _AS_CLONING) + advice
        if episodes < _LEAST_SCENES and stretches < _LONG_RUN:
            doubts = True
            advice.append(f"So few held-out demonstrations say little of a new scene. {_RECORD}")
    else:  # Imitation does not steer by its predictions, so one poor signal does no harm there.
        doubts |= bool(errors.without_effect.any() or (ratios >= 1).any())
    if worst >= 1 or over_cloning > _FAR_BELOW_CLONING:
        return Verdict("poor", summary, ["Do not give it the robot.", *advice], ratio)
    if worst > GOOD_RATIO or over_cloning > _AS_CLONING or doubts:
        return Verdict("mixed", summary, advice or ["Record more, or train for longer."], ratio)
    return Verdict("good", summary, ["Next, run it in shadow mode.", *advice], ratio)


def _own_ratio(objective: str, errors: Errors) -> tuple[float, str, str]:
    """Return the error of what only this objective relies on, a sentence on it, and a remedy."""
    if objective == "reward" and errors.reward is not None:
        sentence = (
            f"The predicted rewards' error is {errors.reward:.2f} times their standard deviation."
        )
        return errors.reward, sentence, "Add what the reward depends on to the state."
    found = errors.imitation
    ratio = found.ratio(found.planned)
    sentence = f"Its commands are {ratio:.2f} times as far from the logs' as a constant guess is"
    if found.cloned is None:
        sentence += ". To compare it with plain cloning, also give the logs that it was trained on."
    else:
        sentence += f", and those of plain cloning {found.ratio(found.cloned):.2f} times."
    remedy = (
        "The logged commands follow little from the state. For `likelihood`, record one task, done "
        "alike each time."
    )
    return ratio, sentence, remedy


def _advice(errors: Errors) -> list[str]:
    outside = errors.outside > _OFTEN
    states, actions = np.array(errors.state_names), np.array(errors.action_names)
    findings = (
        (states[outside], "Often outside the training range: {}. Record logs that cover it."),
        (
            states[errors.coarse],
            "Moving less than one bin in a tick, so the model may see it stand still: {}. Train a "
            "new compact model, which bins changes instead.",
        ),
        (
            states[(errors.ratios >= 1) & ~outside & ~errors.coarse],
            "Predicted no better than by the baseline: {}. Record more, train for longer, or add "
            "what drives it to the state.",
        ),
        (
            actions[errors.without_effect],
            "No effect on what the model predicts: {}. See that it is mapped rightly, and that the "
            "state holds what it moves.",
        ),
    )
    return [text.format(listed(names, 8)) for names, text in findings if len(names)]
