"""What training makes of a log's commands and of its pauses."""

import numpy as np
import pytest
from drivers import driven, keyboard, smoothed

from beamplan_ros.cli.main import main
from beamplan_ros.data.episodes import Episode
from beamplan_ros.models.info import read_info
from beamplan_ros.sim.arm import Arm, demonstration
from beamplan_ros.training.command_kinds import command_kinds
from beamplan_ros.training.pauses import progress_labels
from beamplan_ros.training.steps import Steps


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


def lagging(commands, gain=1.0):
    """Return a value that follows the commands [ticks] with a lag, and its rate."""
    values = [gain * commands[0]]
    for command in commands:
        values.append(values[-1] + 0.4 * (gain * command - values[-1]))
    return np.c_[values[:-1], np.gradient(values[:-1])]


def drifting(seed=0):
    return np.random.default_rng(seed).normal(0, 0.05, 3000).cumsum()


def kinds_of(states, commands, episodes=1):
    pairs = zip(np.split(states, episodes), np.split(commands[:, None], episodes), strict=True)
    return command_kinds(steps_of(*(zip(*it, strict=True) for it in pairs)), {})


@pytest.mark.parametrize("episodes", [1, 30])
@pytest.mark.parametrize(("gain", "neutral"), [(1, 0), (25, 0), (0.01, 1500)])
def test_a_force_is_absolute_though_a_speed_follows_it(gain, neutral, episodes):
    force = drifting()
    kinds = kinds_of(lagging(force, gain)[:, :1], force + neutral, episodes)
    assert (kinds.relative.tolist(), kinds.ambiguous.tolist()) == ([False], [False])


def test_a_velocity_is_absolute_though_another_value_goes_with_it_through_one_task():
    fast_then_slow = np.tile(0.7 + 0.3 * np.tanh(np.linspace(25, -25, 100)), 30)
    velocity = (fast_then_slow + np.random.default_rng(0).normal(0, 0.02, 3000)).clip(max=0.95)
    height = np.tile(2 + np.tanh(np.linspace(4, -4, 100)), 30)
    assert not kinds_of(np.c_[velocity.cumsum() - velocity, height], velocity, 30).relative.any()


def test_a_speed_beside_its_acceleration_is_ambiguous():
    kinds = kinds_of(lagging(drifting()), drifting())
    assert (kinds.relative.tolist(), kinds.ambiguous.tolist()) == ([False], [True])


@pytest.mark.parametrize("episodes", [1, 10])
def test_a_speed_that_cruises_and_stops_is_ambiguous_wherever_its_log_is_split(episodes):
    levels = np.random.default_rng(0).uniform(0.2, 1, 30) * (np.arange(30) % 3 != 1)
    speed = np.convolve(levels.repeat(100), np.ones(20) / 20, "full")[50:2950]
    kinds = kinds_of(lagging(speed)[:, :1], speed, episodes)
    assert (kinds.relative.tolist(), kinds.ambiguous.tolist()) == ([False], [True])


def test_joints_that_start_and_rest_anywhere_are_relative_without_their_speeds():
    episodes = ([(s[:3], a) for s, a in demonstration(Arm(), seed)] for seed in range(10))
    assert command_kinds(steps_of(*episodes), {}).relative.all()


def test_an_ambiguous_command_is_absolute_and_a_note_says_how_to_change_that(tmp_path, capsys):
    np.savez(tmp_path / "log", observations=lagging(drifting()), actions=drifting()[:, None])
    command = ["train", str(tmp_path / "log.npz"), "--out", str(tmp_path / "model"), "--steps=1"]
    assert main(command) == 0
    assert "add --relative action_0" in capsys.readouterr().out
    assert read_info(tmp_path / "model").command_kinds == {"action_0": "absolute"}
    assert main([*command, "--relative", "action_0", "--overwrite"]) == 0
    assert "add --relative" not in capsys.readouterr().out
    assert read_info(tmp_path / "model").command_kinds == {"action_0": "relative"}


def test_the_note_on_an_ambiguous_command_agrees_with_the_model(tmp_path, capsys):
    """The whole log begins with a held command, and its held-out end does not."""
    commands = np.r_[np.zeros(10), drifting()] + 1
    np.savez(tmp_path / "log", observations=lagging(commands), actions=commands[:, None])
    assert not main(["train", str(tmp_path / "log.npz"), f"--out={tmp_path}/model", "--steps=1"])
    is_absolute = read_info(tmp_path / "model").command_kinds == {"action_0": "absolute"}
    assert ("add --relative action_0" in capsys.readouterr().out) == is_absolute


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
    found = dict(zip(phases, labels.actions.reshape(6, 20)[:, 1:], strict=True))
    for name, move in {"out": 0.01, "pause": 0.01, "grip": 0, "back": -0.01, "rest": 0}.items():
        assert found[name] == pytest.approx(move, abs=1e-6), name
