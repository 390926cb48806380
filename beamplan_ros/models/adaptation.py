"""Learning while the robot runs: a linear correction of `compact`'s dynamics. This needs no torch.

Each finished transition measures the model's error. Recursive least squares fits those errors on
the inputs of the dynamics' linear part. Errors are counted in typical steps. While they surprise
it, its covariance returns towards the prior, so it learns a change fast and never winds up.
"""

from collections import deque
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from beamplan_ros.models.angles import nearest
from beamplan_ros.models.info import ModelInfo
from beamplan_ros.models.leads import Leads, features_of
from beamplan_ros.tokens import Transition

if TYPE_CHECKING:
    from beamplan_ros.models.model import Model

CHANGED_ROBOT = 1.5  # Times the prediction error in training. An unchanged robot stays below it.
# A weight's prior variance: for any feature, and on top for the offset and for one that alone
# moves a value. A load or wear mostly scales an effect that the trained model already has.
_PRIOR = 0.1, 10.0
_FORGETTING = 0.001, 0.05  # Of the way back to the prior in a tick: at the least, and at the most.
_SURPRISING = 4.0  # Times the squared error in training. From there on, it forgets faster.
_LARGEST_SURPRISE = 1.0  # Steps. One tick teaches no more than this.
_JUMP = 6.0  # Steps. A larger error that does not repeat is a jump, such as a relocalisation.
_LARGEST_WEIGHTS = 6.0  # Steps for a standard deviation of the features: the correction's bound.
_UNDONE_TICKS = 4  # A stall shows so late, and what the ticks before it taught is taken back.
_STILL = 0.15  # Of a step, or of the predicted change: as good as no motion.
_COMMANDED = 0.2  # Of an action's largest size: the robot was asked to move.
_RESTING_TICKS = 15  # Of one rest that are learned from. More would only fit the sensors' noise.
_RECENT_TICKS = 8  # Over which the two models' errors are compared.
_BETTER = 0.7  # Of the trained model's squared error. A smaller gain is within the noise.
_PAST_COMMANDS = 3  # As in window.py, which needs torch.
_REPORTED_TICKS = 300
_FEWEST_REPORTED_TICKS = 50


class ErrorRatios(NamedTuple):
    """The error in the next state, over that in training."""

    trained: float
    corrected: float


class _Fit(NamedTuple):
    weights: np.ndarray  # [F + 1, N]
    covariance: np.ndarray  # [F + 1, F + 1]
    squares: np.ndarray  # [2, N]: the recent errors of the trained model, and of the corrected.


class Adaptation:
    """`correction` [F + 1, N] is for `Rollouts.correct`. With None, the trained model plans."""

    def __init__(self, info: ModelInfo, tensors: Mapping[str, np.ndarray]) -> None:
        """`tensors` are those of the model's file."""
        profile = info.profile
        self._profile = profile
        self._dynamics = _Dynamics(tensors)
        self._jacobian = (
            _Network(tensors, "weights.dynamics.jacobian.") if profile.dependents else None
        )
        self._steps = np.array(profile.typical_step)
        self._typical_errors = np.array(profile.typical_errors)
        self._origin = np.array(profile.origin)
        self._wrong = np.square(CHANGED_ROBOT * self._typical_errors)
        # A value that the model cannot predict within a step is noisy by as much.
        self._rest_band = self._steps * (_STILL + 6 * self._typical_errors)
        self._relative = np.array(profile.relative)
        self._unread = np.logical_not(profile.dynamics_inputs)
        centres = tensors["bins.centres"][info.layout.action_slots]
        self._least_action = _COMMANDED * np.abs(centres.T - profile.neutral).max(axis=0)
        Leads(profile, centres).unclamp(self._dynamics.own)
        squares = np.square(tensors["weights.dynamics.line"] / self._steps)[:, ~self._unread]
        shares = (squares / squares.sum(axis=0).clip(min=1e-9)).max(axis=1, initial=0)
        self._prior = np.diag(_PRIOR[0] + _PRIOR[1] * np.append(shares, 1))
        self._history: deque[Transition] = deque(maxlen=info.context_size)
        self.forget()

    @staticmethod
    def of(info: ModelInfo, tensors: Mapping[str, np.ndarray]) -> "Adaptation | None":
        """Return None for a model that reads tokens, or does not know its own error."""
        return Adaptation(info, tensors) if info.profile.typical_errors else None

    def forget(self) -> None:
        size = self._dynamics.size + 1
        self.correction: np.ndarray | None = None
        squares = np.square([self._typical_errors] * 2)
        self._fit = _Fit(np.zeros((size, len(self._steps))), self._prior, squares)
        self._errors: deque[np.ndarray] = deque(maxlen=_REPORTED_TICKS)
        self.interrupt()

    def interrupt(self) -> None:
        """The next transition does not follow the last."""
        self._history.clear()
        self._earlier: deque[_Fit] = deque(maxlen=_UNDONE_TICKS)
        self._is_stalled = False
        self._rest = np.full(len(self._steps), np.inf)
        self._resting_ticks = 0

    def error_ratios(self) -> ErrorRatios | None:
        """Over the newest ticks, for the state value where each is greatest."""
        if len(self._errors) < _FEWEST_REPORTED_TICKS:
            return None
        errors = np.array(self._errors).transpose(1, 0, 2) * self._steps
        return ErrorRatios(*map(self._profile.error_ratio, errors))

    def learn(self, finished: Transition, state: np.ndarray) -> np.ndarray | None:
        """Take the transition that led to `state` [N].

        Return by how much [2, N] the trained and the corrected model missed it, if that is known.
        """
        history = self._history
        history.appendleft(finished)
        if len(history) != history.maxlen:
            return None
        states = np.array([state, *(it.state for it in history)])
        commands = np.array([it.action for it in history])
        profile = self._profile
        changes = states[:-1] - states[1:]
        if profile.periods:
            commands = nearest(commands, profile.paired_command(states[1]), profile.command_periods)
            changes = nearest(changes, 0, profile.state_periods)
        features, predicted = self._dynamics(states[1] - self._origin, changes[1:], commands)
        if jacobian := self._jacobian:
            # From the sources' measured change: a plan's Jacobian is given their corrected one.
            _, derivatives = jacobian.run(states[1] - self._origin)
            derivatives = (derivatives * jacobian.own["scale"]).reshape(-1, len(profile.sources))
            predicted[profile.dependents] += derivatives @ changes[0, profile.sources]
        error = (changes[0] - predicted) / self._steps
        added = 0.0 if self.correction is None else features @ self.correction / self._steps
        before = self._errors[-1][0] if self._errors else 0.0
        self._errors.append(np.array([error, error - added]))
        is_usual = np.abs(error).max() < _JUMP
        if not (is_usual or np.abs([error, error - added, error - before]).min(0).max() < _JUMP):
            self._undo()
            self.interrupt()  # The jump would also be among the next ticks' inputs.
        elif self._stalls(changes[:_UNDONE_TICKS], commands, predicted):
            self._undo()
        elif not self._has_rested(state):
            self._earlier.append(self._fit)
            self._adopt(self._updated(self._fit, features, error))
        return self._errors[-1] * self._steps

    def _undo(self) -> None:
        if self._earlier:
            self._adopt(self._earlier[0])
            self._earlier.clear()

    def _adopt(self, fit: _Fit) -> None:
        """Correct the values that the trained model gets wrong, and the fit predicts better."""
        self._fit = fit
        trained, corrected = fit.squares
        helps = (trained > self._wrong) & (corrected < _BETTER * trained)
        self.correction = fit.weights * (helps * self._steps) if helps.any() else None

    def _stalls(self, changes: np.ndarray, commands: np.ndarray, predicted: np.ndarray) -> bool:
        """Whether the robot is held, blocked or lifted, which says nothing of how it moves."""
        motion = np.abs(changes.sum(axis=0) / self._steps) / len(changes)
        is_still = motion.max() < _STILL
        if is_still and not self._is_stalled:
            actions = commands[:-1] - commands[1:] * self._relative - self._profile.neutral
            is_still = (np.abs(actions) > self._least_action).any()
        # It lasts until something moves: a held joint's command soon stops changing.
        self._is_stalled = bool(is_still)
        # Wheels may turn while the position, which they alone decide, stays.
        expected = max(np.abs(predicted / self._steps)[self._unread].tolist(), default=0)
        slips = expected > _COMMANDED and max(motion[self._unread].tolist()) < _STILL * expected
        return self._is_stalled or slips

    def _has_rested(self, state: np.ndarray) -> bool:
        self._resting_ticks += 1
        if (np.abs(state - self._rest) > self._rest_band).any():
            self._rest = state
            self._resting_ticks = 0
        return self._resting_ticks > _RESTING_TICKS

    def _updated(self, fit: _Fit, features: np.ndarray, error: np.ndarray) -> _Fit:
        added = features @ fit.weights
        # A tick on which the two models agree does not say which is better.
        telling = np.minimum(np.square(added / self._typical_errors), 1) / _RECENT_TICKS
        squares = fit.squares + telling * (np.square([error, error - added]) - fit.squares)
        missed = (error - added) / self._typical_errors
        excess = missed @ missed / len(missed) / _SURPRISING - 1
        forgetting = min(max(excess * _FORGETTING[1], _FORGETTING[0]), _FORGETTING[1])
        covariance = fit.covariance + forgetting * (self._prior - fit.covariance)
        spread = covariance @ features
        gain = spread[:, None] / (1 + features @ spread)
        surprise = np.minimum(np.maximum(error - added, -_LARGEST_SURPRISE), _LARGEST_SURPRISE)
        weights = fit.weights + gain * surprise
        weights /= np.maximum(np.sqrt(np.square(weights).sum(axis=0)) / _LARGEST_WEIGHTS, 1)
        return _Fit(weights, covariance - gain * spread, squares)


def adaptation_of(model: "Model") -> Adaptation | None:
    """The same as `Adaptation.of`, for a model that is loaded."""
    if not model.correction_size:
        return None
    weights = {f"weights.{name}": it.numpy(force=True) for name, it in model.state_dict().items()}
    return Adaptation.of(model.info, {**weights, "bins.centres": model.tokenizer.centres})


class _Network:
    """`Features` and then an MLP, for one row, in NumPy."""

    def __init__(self, tensors: Mapping[str, np.ndarray], prefix: str) -> None:
        own = {k.removeprefix(prefix): v.astype(float) for k, v in tensors.items() if prefix in k}
        self.own = own
        self._layers = [
            (own[name].T, own[name.replace("weight", "bias")])
            for name in sorted(own)
            if name.startswith("net.") and name.endswith("weight")
        ]

    def run(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the features and the outputs."""
        output = hidden = features = features_of(self.own, inputs)
        for weight, bias in self._layers:
            output = hidden @ weight + bias
            hidden = np.maximum(output, 0)
        return features, output


class _Dynamics(_Network):
    """`compact_networks.Dynamics` without its Jacobian."""

    def __init__(self, tensors: Mapping[str, np.ndarray]) -> None:
        super().__init__(tensors, "weights.dynamics.")
        self.size = len(self.own["line"])

    def __call__(
        self, state: np.ndarray, changes: np.ndarray, commands: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the features and a 1 [F + 1], and the predicted change [N].

        changes: [c - 1, N], up to the state. commands: [c, M], from it on. The newest come first.
        """
        own = self.own
        past = commands[1:][:_PAST_COMMANDS]
        memory = (self.size - past.size - commands[0].size) // len(state) - 1
        inputs = np.concatenate([state, changes[:memory].ravel(), past.ravel(), commands[0]])
        features, output = self.run(inputs)
        left, right = (features @ own["factors"]).reshape(2, -1)
        change = features @ own["line"] + own["intercept"] + left * right
        return np.concatenate((features, (1.0,))), change + output * own["residual_scale"]
