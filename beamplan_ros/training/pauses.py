"""What `compact`'s policy imitates: progress, and not the pauses between.

A driver's pause has no cause that the state shows, so a model that imitated it would never leave.
"""

from typing import NamedTuple

import numpy as np

from beamplan_ros.training.command_kinds import CommandKinds
from beamplan_ros.training.statistics import usual_size
from beamplan_ros.training.steps import Steps

_PROGRESS = 0.2  # Of a usual step.
_NO_MOVE = 0.08  # Of a usual step. The bin of zero then reaches half as far.
_AT_REST = 0.05  # Of a velocity's greatest size.
_NOISE_SPREADS = 6.0
_LOOK_AHEAD = 50  # Ticks over which a slow drift may add up to progress.
_REST_TICKS = 20  # A shorter rest at the end of a task counts as much as one this long.
_STILL = 0.15  # Of a signal's standard deviation over the logs.
_SHORTEST_PAUSE = 2


class Labels(NamedTuple):
    actions: np.ndarray  # [S, M]
    weights: np.ndarray  # [S]


def progress_labels(steps: Steps, kinds: CommandKinds) -> Labels:
    """Label each step with the action to the first command, from then on, that makes progress.

    A wait during which some signal changes, as while a gripper closes, is progress too, unless
    that is only the robot coming to a stop. The pause that ends an episode is kept: there it rests.
    """
    steps = steps.unwrapped()
    actions, previous, every = steps.actions, steps.previous_actions(), np.arange(len(steps))
    usual_step = usual_size((actions - previous)[steps.sample()])
    later = _first_progress(steps, kinds, _PROGRESS * usual_step)
    # Deep in a long pause, a step takes the label of the first one that sees its end.
    source = np.minimum.accumulate(np.where(later >= 0, every, len(steps))[::-1])[::-1]
    resting = source > steps.last
    source = np.where(resting, every, source)
    moves = actions[np.where(resting, every, later[source])] - previous[source] * kinds.relative
    moves[kinds.relative & (resting[:, None] | (np.abs(moves) < _NO_MOVE * usual_step))] = 0

    weights = np.ones(len(steps), np.float32)
    if (kinds.relative | kinds.velocity).any():
        rest_ticks = np.bincount(steps.last, resting)[steps.last]
        weights[resting] = np.maximum(_REST_TICKS / rest_ticks[resting], 1)
    else:
        # Such a robot may coast before its first command, which would pass for a wait's purpose.
        weights[opening_pauses(steps) & (later == every)] = 0
    return Labels(moves, weights)


def _first_progress(steps: Steps, kinds: CommandKinds, least_step: np.ndarray) -> np.ndarray:
    """Return for each step [S] the first, from it on, by which there is progress; or else -1."""
    actions, previous, changes = steps.actions, steps.previous_actions(), steps.changes()
    rows = steps.sample(after=1)
    noise = np.median(np.abs(np.diff(changes, axis=0, prepend=0)[rows]), axis=0)
    least_change = np.maximum(_PROGRESS * usual_size(changes[rows]), _NOISE_SPREADS * noise)
    least_change[kinds.rates | kinds.driven] = np.inf
    driving = (kinds.velocity & (np.abs(actions) > _AT_REST * np.abs(actions).max(axis=0))).any(1)

    later, pending = np.full(len(steps), -1), np.arange(len(steps))
    for ahead in range(_LOOK_AHEAD):
        pending = pending[pending + ahead <= steps.last[pending]]
        then = pending + ahead
        changed = np.abs(steps.states[then] + changes[then] - steps.states[pending]) > least_change
        # Letting a velocity fall to zero is how a pause begins.
        stepped = (np.abs(actions[then] - previous[pending]) > least_step) & ~kinds.velocity
        found = driving[then] | stepped.any(axis=1) | changed.any(axis=1)
        later[pending[found]], pending = then[found], pending[~found]
    return later


def opening_pauses(steps: Steps) -> np.ndarray:
    """Mark [S] the steps before an episode's first real command.

    Waiting is the easiest thing to predict, so a model that imitated it would find waiting for ever
    the likeliest plan.
    """
    pauses = np.zeros(len(steps), bool)
    action_noise = _STILL * steps.actions.std(axis=0)
    state_noise = _STILL * steps.states.std(axis=0)
    for first in np.unique(steps.first):
        actions = steps.actions[first : steps.last[first] + 1]
        # Zero where the action never changes: an episode that only holds still is no pause.
        length = int(np.argmax((np.abs(actions - actions[0]) > action_noise).any(axis=1)))
        pause = slice(first, first + length)
        idle = (np.abs(actions[0]) <= action_noise).all()
        at_rest = (np.abs(steps.states[pause] - steps.states[first]) <= state_noise).all()
        pauses[pause] = length >= _SHORTEST_PAUSE and (idle or at_rest)
    return pauses
