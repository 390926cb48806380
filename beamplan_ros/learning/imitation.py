"""How much each logged action deserves to be imitated."""

import numpy as np

from beamplan_ros.learning.steps import Steps

_MOST_WEIGHT = 20.0
_STILL = 0.15  # Of a signal's spread over the logs.
_SHORTEST_PAUSE = 2


def imitation_weights(steps: Steps, advantages: np.ndarray) -> np.ndarray:
    """Return weights [S]: high where things then went well, zero in an opening pause."""
    scaled = (advantages - advantages.mean()) / (advantages.std() or 1.0)
    weights = np.exp(np.minimum(scaled, np.log(_MOST_WEIGHT))) * ~opening_pauses(steps)
    return weights.astype(np.float32)


def opening_pauses(steps: Steps) -> np.ndarray:
    """Mark [S] the steps before an episode's first real command.

    Waiting is the easiest thing to predict, so a model that imitated it would find waiting for ever
    the likeliest plan.
    """
    pauses = np.zeros(len(steps), bool)
    action_noise, state_noise = (
        _STILL * steps.actions.std(axis=0),
        _STILL * steps.states.std(axis=0),
    )
    for first in np.unique(steps.first):
        actions = steps.actions[first : steps.last[first] + 1]
        # Zero where the action never changes: an episode that only holds still is no pause.
        length = int(np.argmax((np.abs(actions - actions[0]) > action_noise).any(axis=1)))
        pause = slice(first, first + length)
        idle = (np.abs(actions[0]) <= action_noise).all()
        at_rest = (np.abs(steps.states[pause] - steps.states[first]) <= state_noise).all()
        pauses[pause] = length >= _SHORTEST_PAUSE and (idle or at_rest)
    return pauses
