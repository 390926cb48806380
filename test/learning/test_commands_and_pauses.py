"""What training makes of a log's commands and of its pauses."""

import numpy as np
import pytest
from drivers import driven, keyboard, smoothed

from beamplan_ros.data.episodes import Episode
from beamplan_ros.learning.command_kinds import command_kinds
from beamplan_ros.learning.pauses import progress_labels
from beamplan_ros.learning.simulators.arm import Arm, demonstration
from beamplan_ros.learning.steps import Steps


def steps_of(*episodes):
    arrays = [map(np.float32, zip(*rows, strict=True)) for rows in episodes]
    return Steps.of([Episode(*it, None, terminal=False) for it in arrays])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("driver", [keyboard, smoothed])
def test_a_velocity_is_absolute_however_small_its_steps(driver, seed):
    kinds = command_kinds(steps_of(driven(driver, 3000, seed)), {})
    assert not kinds.relative.any()
    assert kinds.velocity[0]


@pytest.mark.parametrize(("chosen", "relative"), [({}, [1, 1, 1]), ({1: False}, [1, 0, 1])])
def test_a_joint_position_is_relative_unless_the_user_says_otherwise(chosen, relative):
    steps = steps_of(*(demonstration(Arm(), seed) for seed in range(5)))
    assert command_kinds(steps, chosen).relative.tolist() == relative


def test_a_pause_is_skipped_but_a_wait_for_a_gripper_and_the_last_rest_are_kept():
    phases = {  # The joint's step in each tick, and the gripper's travel.
        "out": (0.01, 0),
        "pause": (0, 0),
        "on": (0.01, 0),
        "grip": (0, 0.05),
        "back": (-0.01, 0),
        "rest": (0, 0),
    }
    moves = np.repeat([*phases.values()], 20, axis=0)
    joint, gripper = moves.cumsum(axis=0).T
    states = np.c_[joint, gripper] - moves
    steps = steps_of(zip(states, joint[:, None], strict=True))
    labels = progress_labels(steps, command_kinds(steps, {0: True}))
    found = dict(zip(phases, labels.moves.reshape(6, 20)[:, 1:], strict=True))
    for name, move in {"out": 0.01, "pause": 0.01, "grip": 0, "back": -0.01, "rest": 0}.items():
        assert found[name] == pytest.approx(move, abs=1e-6), name
