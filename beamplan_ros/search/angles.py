"""A search sees no angle wrap: its situation is made continuous, and its commands wrap again."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from beamplan_ros.models.angles import continuous, nearest
from beamplan_ros.models.info import ModelInfo
from beamplan_ros.search.plan import Plan, Situation, goal_vector
from beamplan_ros.tokens import Transition


def unwrapped(info: ModelInfo, situation: Situation) -> Situation:
    """Return it with every angle counted from the measured state, so a goal is the short way."""
    profile, state = info.profile, situation.state
    if not profile.periods:
        return situation
    paired, periods = profile.paired_command(state), profile.state_periods

    def commands(sequence: ArrayLike) -> list[np.ndarray]:
        return [
            *continuous(np.reshape(sequence, (-1, len(paired))), paired, profile.command_periods)
        ]

    past = [*situation.history][::-1]
    states = np.reshape([it.state for it in past], (-1, len(state)))
    history = map(
        Transition,
        continuous(states, state, periods),
        commands([it.action for it in past]),
        [it.reward for it in past],
    )
    goal = nearest(goal_vector(situation.goal, len(state)), state, periods)
    held, reference = situation.last_command, situation.reference
    return replace(
        situation,
        history=[*history][::-1],
        committed=commands(np.array(situation.committed)),
        last_plan=commands(np.array(situation.last_plan)),
        last_command=None if held is None else commands(held)[0],
        goal=goal.tolist(),
        reference=None if reference is None else continuous(reference, state, periods),
    )


def wrapped(info: ModelInfo, plan: Plan) -> Plan:
    """Return it with its commands in the logs' range. Its states stay continuous."""
    if not info.profile.periods:
        return plan
    commands = info.wrapped_commands(plan.commands)
    return replace(plan, commands=commands, actions=commands[:: plan.stride])
