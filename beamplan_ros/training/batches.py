"""Training batches, cut from the logs' steps."""

import numpy as np
import torch

from beamplan_ros.models import token_model
from beamplan_ros.models.angles import nearest
from beamplan_ros.models.compact import Compact
from beamplan_ros.models.compact_networks import Batch
from beamplan_ros.models.profile import RobotProfile
from beamplan_ros.models.window import WindowLayout
from beamplan_ros.training.command_kinds import CommandKinds
from beamplan_ros.training.pauses import Labels
from beamplan_ros.training.split import Rows
from beamplan_ros.training.steps import Steps
from beamplan_ros.training.value_targets import ValueTargets, ends_in_failure

# Of a feature's standard deviation. Given its exact speed, a policy would only copy that.
_RATE_NOISE = 0.3
# Set points lie on one smooth path, and the logs never show the way back to it.
_PLACE_NOISE = 0.05
# Of that noise, which the label undoes in a tick. Or the arm would keep its offset.
_WAY_BACK = 0.05


def policy_noise(kinds: CommandKinds, size: int) -> np.ndarray:
    """Return the standard deviations [size] of the noise on the policy's features in training."""
    noise = np.zeros(size, np.float32)
    noise[: len(kinds.rates)] = np.where(
        kinds.rates, _RATE_NOISE, _PLACE_NOISE * kinds.relative.any()
    )
    return noise


def logged_windows(
    steps: Steps, rows: np.ndarray, layout: WindowLayout, profile: RobotProfile
) -> np.ndarray:
    """Return the windows [n, W] that end on the states of `rows` [n], as planning builds them."""
    around, inside = steps.around(rows, range(0, -layout.past - 1, -1))
    known = inside[:, 1:].sum(axis=1)
    states = nearest(steps.states[around], steps.states[rows, None], steps.state_periods)
    commands = nearest(
        steps.actions[around[:, 1:]], steps.actions[rows, None], steps.command_periods
    )
    first_states = steps.states[rows[known == 0], None] + steps.origin
    commands[known == 0] = profile.paired_command(first_states)
    return layout.build(states, commands, known)


def logged_inputs(
    steps: Steps, rows: np.ndarray, layout: WindowLayout, profile: RobotProfile
) -> np.ndarray:
    """Return the window and then the command [n, W + M] of `rows` [n]."""
    return np.hstack([logged_windows(steps, rows, layout, profile), steps.actions[rows]])


class Transitions:
    """The batches of `compact`."""

    def __init__(
        self,
        model: Compact,
        steps: Steps,
        kinds: CommandKinds,
        labels: Labels,
        targets: ValueTargets,
        merits: np.ndarray,
    ) -> None:
        """merits: [S], how much each step is worth imitating."""
        self._model = model
        self._steps = steps
        self._labels = labels
        self.kinds = kinds
        self._changes = steps.changes()
        values = [self._changes, labels.actions, steps.rewards, targets.rewards_to_go]
        self._outcomes = np.column_stack(values[2:]).astype(np.float32)
        self._tokens = model.tokenizer.encode(np.column_stack(values))
        # An episode's first commands before it are guessed, which would teach the wrong lag.
        whole = steps.has_next & (np.arange(len(steps)) - steps.first >= model.window.past)
        taught = whole if 2 * whole.sum() > len(steps) else steps.has_next
        self._teaches_dynamics = taught.astype(np.float32)
        self.merits = merits
        self.can_fail = ends_in_failure(steps, targets.returns)
        self._imitation = labels.weights * self.merits * steps.imitated
        self._importance = np.ones(len(steps), np.float32)
        self._noise = policy_noise(kinds, model.window.observed)
        moves = np.array(model.profile.pairing)[:-1] * kinds.relative * ~kinds.rates[:, None]
        # [N, M]: from that noise to the change of the label.
        self._way_back = (-_WAY_BACK * moves * steps.states.std(axis=0)[:, None]).astype(np.float32)

    def discount_dynamics_outside(self, rows: np.ndarray, weight: float) -> None:
        self._teaches_dynamics[np.setdiff1d(np.arange(len(self._steps)), rows)] *= weight

    def oversample(self, rows: Rows) -> Rows:
        """Return `rows` with each logged step repeated by how much it is imitated.

        That is where the planner will go, so the dynamics should be best there. The other networks
        have importance weights that undo it, or they would expect only what turned out well.
        """
        if not len(merits := self.merits[rows.logged]):
            return rows
        repeats = np.ceil(merits / (merits.mean() or 1)).clip(min=1).astype(int)
        self._importance[rows.logged] = repeats.mean() / repeats
        return rows._replace(logged=rows.logged.repeat(repeats))

    def draw_imitated(self, rows: Rows, random: np.random.Generator, count: int) -> np.ndarray:
        """Return `count` of the `rows`, each as often as it is imitated."""
        every = np.union1d(*rows)
        weights = self._imitation[every].astype(float)
        return random.choice(every, count, p=weights / weights.sum() if weights.any() else None)

    def batch(self, drawn: np.ndarray, random: np.random.Generator) -> Batch:
        """Return the transitions of the steps `drawn` [rows], on the model's device."""
        model, steps, layout = self._model, self._steps, self._model.layout
        importance = self._importance[drawn, None]
        weights = importance.repeat(layout.size, axis=1)
        weights[:, layout.state_slots] = self._teaches_dynamics[drawn, None]
        imitation = self._imitation[drawn, None] * importance
        weights[:, layout.action_slots] = imitation / (imitation.mean() or 1)
        # The search weighs the reward-to-go by the chance of going on, so it is learned given that.
        weights[:, layout.value_slot] *= ~steps.ends[drawn]
        noise = random.standard_normal((len(drawn), len(self._noise)), np.float32) * self._noise
        arrays = (
            logged_windows(steps, drawn, model.window, model.profile),
            steps.actions[drawn],
            self._changes[drawn],
            noise,
            self._labels.actions[drawn] + noise[:, layout.state_slots] @ self._way_back,
            self._outcomes[drawn],
            self._tokens[drawn].astype(np.int64),
            weights,
            steps.ends[drawn, None].astype(np.float32),
        )
        return Batch(*(torch.from_numpy(array).to(model.device) for array in arrays))


class Windows:
    """The batches of a model that reads tokens."""

    def __init__(
        self,
        model: token_model.TokenModel,
        steps: Steps,
        rewards_to_go: np.ndarray,
        imitation: np.ndarray,
    ) -> None:
        """rewards_to_go, imitation: [S]."""
        self._model = model
        self._steps = steps
        self._imitation = imitation
        values = np.column_stack([steps.states, steps.actions, steps.rewards, rewards_to_go])
        self._tokens = model.tokenizer.encode(values)

    def batch(self, drawn: np.ndarray, random: np.random.Generator) -> token_model.Batch:
        """Return the windows around the steps `drawn` [rows], on the model's device."""
        layout, blank = self._model.layout, self._model.tokenizer.blank
        offsets = range(self._model.info.context_size + 1)
        rows, inside = self._steps.around(drawn, offsets)  # [rows, k]
        targets = self._tokens[rows].astype(np.int64)
        inputs = np.where(inside[..., None], targets, blank)
        inputs[..., layout.value_slot] = blank
        # Some windows have every reward, some have none, and the rest lack a few.
        unsent = random.random(rows.shape) < random.uniform(-0.5, 1.5, (len(drawn), 1))
        inputs[unsent, layout.reward_slot] = blank

        ends = self._steps.ends[rows] & inside
        weights = np.repeat(inside[..., None], layout.size, axis=2).astype(np.float32)
        imitation = self._imitation[rows, None]
        weights[..., layout.action_slots] *= imitation / (imitation.mean() or 1)
        # The search weighs the reward-to-go by the chance of going on, so it is learned given that.
        weights[..., layout.value_slot] *= ~ends
        arrays = (inputs, targets, weights, ends.astype(np.float32))
        return token_model.Batch(
            *(torch.from_numpy(array).to(self._model.device) for array in arrays)
        )
