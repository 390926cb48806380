"""What each command is, told from how the robot responds to it and never from its name.

A position is followed by some state value, and the robot moves while it *changes*. With a velocity,
the robot moves while it is *not zero*, however smooth it is. A torque, for one, is neither.

Being followed is not enough: a speed follows a force just as a joint follows its set point. A force
that is taken for a position goes on pushing at rest, so a position needs evidence of its own.
"""

from typing import NamedTuple

import numpy as np

from beamplan_ros.training.statistics import correlations, explained_share, unit_scale, usual_size
from beamplan_ros.training.steps import Steps

_SPAN = 5  # Ticks over which motion is measured, so that it stands out from a sensor's noise.
_FEWEST_ROWS = 50
_FOLLOWS = 0.85  # A correlation.
_EXPLAINS = 0.5  # A share of a signal's motion, or of its variance.
_FORGETS = 0.7  # The share of a value that is left after _SPAN ticks.
_JUMP = 0.25  # Of its range. A position that moves in such steps is better binned as it is.
_HELD = 0.2  # Of a command's typical step. Less is the jitter of a hand or an encoder.
_NEAR_ZERO = 0.01  # Of a signal's range.
_OFTEN = 0.02  # Of the steps.


class CommandKinds(NamedTuple):
    relative: np.ndarray  # [M] bool: a position that moves in small steps.
    velocity: np.ndarray  # [M] bool
    rates: np.ndarray  # [N] bool: state values that only repeat the last actions, such as a speed.
    driven: np.ndarray  # [N] bool: state values that a velocity moves.
    ambiguous: np.ndarray  # [M] bool: absolute, though the logs would fit a position as well.


def command_kinds(steps: Steps, chosen: dict[int, bool]) -> CommandKinds:
    """`chosen` says for some commands, by index, whether they are relative."""
    steps = steps.unwrapped()
    states, actions = steps.states, steps.actions
    relative, velocity, ambiguous = np.zeros((3, actions.shape[1]), bool)
    rates, driven = np.zeros((2, states.shape[1]), bool)
    relative[list(chosen)] = list(chosen.values())
    rows = steps.sample(before=_SPAN, after=_SPAN)
    if len(rows) < _FEWEST_ROWS:
        return CommandKinds(relative, velocity, rates, driven, ambiguous)

    changes = actions[rows] - actions[rows - 1]
    follows = np.maximum(*(correlations(actions[rows], states[rows + lag]) for lag in (1, _SPAN)))
    # A joint's speed changes most at the ends of its travel, which could pass for being driven.
    is_speed = np.abs(correlations(changes, states[rows + 1])).max(axis=0) > _EXPLAINS
    followed = (follows > _FOLLOWS).any(axis=1)
    # The value that follows a command shows it free of lag, delay and load.
    effects = np.where(followed, states[:, follows.argmax(axis=1)], actions)
    drives = (_motion_by_level(states, effects, rows) > _EXPLAINS) & ~is_speed  # [M, N]
    typical_step = usual_size(changes)
    smooth = typical_step < _JUMP * np.ptp(actions, axis=0)
    signs = _signs_of_position(steps, effects, rows, typical_step)
    signs *= followed & ~drives.any(axis=1) & smooth & _moves_with(steps, effects, rows)
    relative, ambiguous = signs > 1, signs == 1
    relative[list(chosen)] = list(chosen.values())
    ambiguous[list(chosen)] = False
    velocity = drives.any(axis=1) & ~relative
    driven = drives[velocity].any(axis=0)

    if (relative | velocity).any():
        moves = [actions[rows - lag] - actions[rows - lag - 1] * relative for lag in range(_SPAN)]
        recent = np.hstack([move[:, relative | velocity] for move in moves])
        is_joint = (follows[relative] > _FOLLOWS).any(axis=0)
        # Under feedback a position decides the actions, and so goes with them as well.
        rates = (explained_share(recent, states[rows + 1]) > _EXPLAINS) & ~is_joint & ~driven
        # In one task, a height or a gripper goes with the actions too. But it stays as it was,
        # where a speed forgets.
        for index in np.flatnonzero(rates):
            terms = unit_scale(np.column_stack([states[rows + 1 - _SPAN, index], recent]))
            kept = np.linalg.lstsq(terms, unit_scale(states[rows + 1, index]), rcond=1e-6)[0][0]
            rates[index] = kept < _FORGETS
    return CommandKinds(relative, velocity, rates, driven, ambiguous)


def _moves_with(steps: Steps, followers: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Whether [M] each command's follower [S, M] also changes as it does.

    In logs of one task, any two signals may rise and fall together. So that must fit better than
    the command does as some value's velocity.
    """

    def moves(values: np.ndarray, lag: int) -> np.ndarray:
        found = values[rows + lag] - values[rows + lag - _SPAN]
        most = np.quantile(np.abs(found), 0.999, axis=0)  # A sensor may jump.
        return found.clip(-most, most)

    own = moves(steps.actions, 0)
    fits = [correlations(own, moves(followers, it)).diagonal() for it in (1, _SPAN)]
    as_velocity = correlations(steps.actions[rows], moves(steps.states, _SPAN)).max(axis=1)
    return np.maximum(*fits) > np.maximum(as_velocity, _EXPLAINS)


def _signs_of_position(
    steps: Steps, followers: np.ndarray, rows: np.ndarray, typical_step: np.ndarray
) -> np.ndarray:
    """Count [M] the signs that each command's follower [S, M] is a position, and not a speed.

    A speed may show any one of the three: it has an acceleration, a robot cruises, and a log may
    begin while it does.
    """
    actions = steps.actions
    moves = followers[rows + 1] - followers[rows - 1]
    most = np.quantile(np.abs(moves), 0.98, axis=0)  # A sensor may jump.
    has_rate = (np.abs(correlations(moves.clip(-most, most), steps.states[rows])) > _FOLLOWS).any(1)

    def held_away_from_zero(at: np.ndarray) -> np.ndarray:
        held = np.ones((len(at), actions.shape[1]), bool)
        for lag in range(1, _SPAN + 1):
            held &= np.abs(actions[at + lag] - actions[at]) <= _HELD * lag * typical_step
        # Both, since a throttle's neutral need not be zero, nor a temperature with the heater off.
        for values in (actions, followers):
            held &= np.abs(values[at]) > _NEAR_ZERO * np.ptp(values, axis=0)
        return held

    starts = np.unique(steps.first[rows])
    rests_anywhere = held_away_from_zero(rows).mean(axis=0) > _OFTEN
    starts_anywhere = held_away_from_zero(starts).mean(axis=0) > 0.5
    # Where a robot is stopped by a zero, an episode that begins elsewhere was only split off.
    starts_anywhere &= (actions[rows] == 0).mean(axis=0) < _OFTEN
    return np.sum([has_rate, rests_anywhere, starts_anywhere], axis=0)


def _motion_by_level(states: np.ndarray, actions: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the share [M, N] of each value's motion that goes with each command's size.

    Against it stand the commands' changes and a constant, in a fit with no negative term. Sizes are
    used, since the direction of a motion may depend on the state, as a base's does on its heading.
    """
    motion = np.abs(states[rows + _SPAN] - states[rows], dtype=float)
    motion = np.minimum(motion, np.quantile(motion, 0.98, axis=0))  # A sensor may jump.
    level = np.abs(np.mean([actions[rows + lag] for lag in range(_SPAN)], axis=0))
    # A size that never comes near zero would only stand in for the constant.
    level *= level.min(axis=0) < 0.25 * level.max(axis=0)
    change = np.abs(actions[rows + _SPAN] - actions[rows])
    terms = np.column_stack([level, change, np.ones(len(rows))])
    gram, moments = terms.T @ terms, terms.T @ motion
    weights = np.zeros_like(moments)
    for _ in range(100):
        for term in np.flatnonzero(gram.diagonal()):
            weights[term] += (moments[term] - gram[term] @ weights) / gram[term, term]
            weights[term] = weights[term].clip(min=0)
    total = np.square(motion).sum(axis=0)
    return (weights * moments)[: actions.shape[1]] / np.where(total > 0, total, 1)
