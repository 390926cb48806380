"""`Planner.from_config` plans as the node does."""

from itertools import pairwise

import numpy as np
import pytest
from toys import random_model

from beamplan_ros import Planner
from beamplan_ros.errors import InputError
from beamplan_ros.models.checkpoint import save_model
from beamplan_ros.ros.demo_tasks import find_config

CONFIG = """
/**:
  ros__parameters:
    model: {model}
    objective: reward
    beam_width: 8
    horizon: 6
    delay_steps: 2
    fallback: 0.25
    action_min: -0.5
    action_max: 0.5
    action_rate_limit: 2.0
    state_max: 5.0
"""


@pytest.fixture
def config(tmp_path):
    save_model(random_model(width=8), tmp_path / "model")
    (tmp_path / "robot.yaml").write_text(CONFIG.format(model=tmp_path / "model"))
    return tmp_path / "robot.yaml"


def test_it_has_the_files_settings_limits_and_delay(config):
    planner = Planner.from_config(config)
    plans = [planner.step(state) for state in np.random.default_rng(0).uniform(-1, 1, (12, 3))]
    sent = np.array([plan.action[0] for plan in plans])
    assert plans[0].actions.shape == (6, 1) and sent[:2].tolist() == [0.25, 0.25]
    assert np.abs(sent).max() <= 0.5 and 0 < np.abs(np.diff(sent)).max() <= 0.1 + 1e-9
    for before, after in pairwise(plans):
        assert after.actions[:2].tolist() == before.actions[1:3].tolist()


def test_it_refuses_what_the_node_would(config):
    with pytest.raises(InputError, match="out of bounds"):
        Planner.from_config(config).step([0, 0, 6])
    with pytest.raises(InputError, match="Did you mean 'horizon'"):
        Planner.from_config(config, horizn=3)


@pytest.mark.parametrize(
    "bad", [{"state": [0, 0, 6]}, {"state": [9, 0, 0]}, {"goal": [1]}, {"path": [[0, np.nan]]}]
)
def test_a_seed_repeats_its_plans_and_a_refused_step_changes_nothing(config, bad):
    planner = Planner.from_config(config)
    states = np.random.default_rng(0).uniform(-1, 1, (6, 3))
    planner.reset(3)
    expected = [planner.step(state, 0.5).score for state in states]
    planner.reset(3)
    for state, score in zip(states, expected, strict=True):
        with pytest.raises(InputError):
            planner.step(**{"state": state, "reward": 9.0, "applied_action": [0.0], **bad})
        assert planner.step(state, 0.5).score == score


@pytest.mark.parametrize("fallback", ["hold", "silence"])
def test_the_rate_limit_starts_from_the_applied_action(config, fallback):
    planner = Planner.from_config(config, fallback=fallback, delay_steps=0)
    with pytest.raises(InputError, match="no command to start from"):
        planner.step([0, 0, 0])
    for applied in (0.4, -0.4):
        assert abs(planner.step([0, 0, 0], applied_action=[applied]).action - applied) < 0.1001


def test_with_no_feasible_plan_it_gives_the_fallback_or_raises_for_silence(config):
    never = {"constraints": ["state_0 > 99"], "on_infeasible": "fallback"}
    plan = Planner.from_config(config, **never).step([0, 0, 0], applied_action=[-0.5])
    assert not plan.feasible and (plan.commands == 0.25).all()
    with pytest.raises(InputError, match="would be silent"):
        Planner.from_config(config, fallback="silence", **never).step([0] * 3, applied_action=[0])


def test_the_shipped_arm_starts_from_the_command_that_fits_its_state():
    joints = [0.05, -1.15, 1.35]
    plan = Planner.from_config(find_config("arm.yaml")).step([*joints, 0, 0, 0])
    assert plan.action == pytest.approx(joints, abs=0.03)


def test_a_base_far_from_its_logs_is_not_outside_its_training():
    planner = Planner.from_config(find_config("turtlebot3.yaml"))
    state, goal = [500, -300, 1, 0, 0, 0, 0, 0], [600, -300, *[None] * 6]
    assert [planner.step(state, goal=goal) for _ in range(5)][-1].action[0] > 0.1
