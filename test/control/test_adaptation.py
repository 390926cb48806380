"""Learning while the robot runs: that it helps, does no harm, and is guarded."""

from copy import deepcopy
from itertools import pairwise

import numpy as np
import pytest
import torch
from base_rig import BaseRig
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import random_model

from beamplan_ros import Planner, SearchSettings
from beamplan_ros.control.configuration import Configuration
from beamplan_ros.control.controller import Controller
from beamplan_ros.control.model_file import ModelFile
from beamplan_ros.control.worker.protocol import Job
from beamplan_ros.models.adaptation import CHANGED_ROBOT, adaptation_of
from beamplan_ros.models.checkpoint import load_model, save_model
from beamplan_ros.search.plan import Situation
from beamplan_ros.search.request import window_of
from beamplan_ros.sim.arm import WAYPOINTS, Arm
from beamplan_ros.sim.base import Base, joystick
from beamplan_ros.tokens import Transition

TURTLEBOT = load_model("turtlebot")


def changed_base():
    return Base(lag=0.5, weak_wheel=0.3)


def watch(adaptation, rows):
    """Return the errors [ticks, 2, N] of the trained and the corrected model."""
    adaptation.interrupt()
    errors = [
        adaptation.learn(Transition(state, command, None), after)
        for (state, command), (after, _) in pairwise(rows)
    ]
    return np.array([it for it in errors if it is not None])


def adapted_to(base):
    adaptation = adaptation_of(TURTLEBOT)
    watch(adaptation, joystick(base, 600, seed=0))
    return adaptation


def first_errors(adaptation, base):
    """Return the planning model's error [N] in the first second of some drives, in steps."""
    errors = [watch(deepcopy(adaptation), joystick(deepcopy(base), 15, it)) for it in range(12)]
    return np.sqrt(np.square(np.vstack(errors)[:, 1]).mean(axis=0)) / TURTLEBOT.profile.typical_step


@pytest.mark.parametrize("memory", [0, 2, 4])
@pytest.mark.parametrize("layers", [2, 3])
@torch.no_grad()
def test_it_measures_the_errors_of_the_dynamics_that_plan(memory, layers):
    model = random_model(action_dim=2, relative=[0], width=8, memory=memory, dynamics_layers=layers)
    model.update_profile(typical_errors=[0.1] * 3, typical_step=[10.0] * 3)
    random = np.random.default_rng(0)
    rows = [(random.uniform(-1, 1, 3), random.uniform(-1, 1, 2)) for _ in range(6)]
    [(trained, _)] = watch(adaptation_of(model), rows)
    *history, last = (Transition(*row, None) for row in rows[:5])
    window = window_of(model, Situation(last.state, history), 5)
    change = model.dynamics(*(torch.tensor(it[None]).float() for it in (window, last.action)))
    np.testing.assert_allclose(trained, rows[5][0] - last.state - change[0].numpy(), atol=1e-5)


def test_an_unchanged_robot_is_not_corrected():
    adaptation = adapted_to(Base())
    assert adaptation.correction is None
    assert adaptation.error_ratios().trained < CHANGED_ROBOT


def test_a_changed_one_is_predicted_again_and_so_is_one_that_changes_back():
    adaptation = adapted_to(changed_base())
    trained, corrected = adaptation.error_ratios()
    assert trained > 3 * corrected
    watch(adaptation, joystick(Base(), 400, seed=1))
    assert adaptation.error_ratios().corrected < CHANGED_ROBOT


def disturbed(kind, ticks, seed):
    """Yield the states and the commands of a changed base to which something happens."""
    base, random = changed_base(), np.random.default_rng(seed)
    *_, (state, _) = joystick(base, 30, seed)
    pose, command = base.pose.copy(), base.top_speeds * [1, random.uniform(-1, 1)]
    for tick in range(ticks):
        command = command * (kind != "stands")
        yield state, command
        if kind in ("held", "blocked"):
            base._wheels[:] = 0
        state, *_ = base.step(command * (kind != "held"))
        if kind in ("lifted", "blocked"):
            base.pose[:] = pose
            state[:4] = *pose[:2], np.cos(pose[2]), np.sin(pose[2])
        if kind == "jumps" and tick % 20 == 10:
            base.pose += random.choice([-1, 1], 3) * random.uniform(0.15, 2, 3)


@settings(max_examples=8)
@given(
    st.lists(
        st.sampled_from(["held", "lifted", "blocked", "stands", "jumps"]), min_size=1, max_size=3
    ),
    st.integers(0, 100),
)
def test_what_says_nothing_of_how_it_moves_teaches_nothing_false(kinds, seed):
    adaptation = adapted_to(changed_base())
    before = first_errors(adaptation, changed_base())
    for kind in kinds:
        watch(adaptation, disturbed(kind, {"stands": 1500, "jumps": 60}.get(kind, 300), seed))
    assert (first_errors(adaptation, changed_base()) < 1.5 * before + 0.03).all()


@pytest.mark.parametrize("kind", ["held", "lifted", "blocked", "stands", "jumps"])
def test_it_learns_nothing_once_it_has_noticed(kind):
    adaptation, rows = adapted_to(changed_base()), list(disturbed(kind, 200, seed=0))
    if kind == "jumps":
        rows = rows[7:13]  # The jump is the only transition with a whole window before it.
        adaptation.interrupt()
    else:
        watch(adaptation, rows[:60])
        rows = rows[59:]
    before = adaptation._fit
    for (state, command), (after, _) in pairwise(rows):
        adaptation.learn(Transition(state, command, None), after)
    assert adaptation._fit is before


@given(st.integers(0, 1000), st.sampled_from([0.01, 1, 1e6]))
@settings(max_examples=10)
def test_the_correction_is_bounded_whatever_is_measured(seed, size):
    adaptation, random = adaptation_of(TURTLEBOT), np.random.default_rng(seed)
    steps = np.array(TURTLEBOT.profile.typical_step)
    states = (random.normal(1, 1, (200, 8)) * steps * size).cumsum(axis=0)
    watch(adaptation, zip(states, random.uniform(-1, 1, (200, 2)) * size, strict=True))
    if adaptation.correction is not None:
        assert (np.linalg.norm(adaptation.correction / steps, axis=0) <= 6 + 1e-9).all()


def resting_error(planner, held_ticks=0, sag=(0, 0.02, 0.02)):
    """Of an arm whose joints sag under a load. Also return its fastest step after it was held."""
    arm, goal, steps = Arm(), WAYPOINTS[2], []
    state, _ = arm.reset(seed=0)
    for tick in range(100 + held_ticks):
        before = arm.joints.copy()
        action = planner.step(state, goal=[*goal, None, None, None]).action
        is_held = 8 <= tick < 8 + held_ticks
        state, *_ = arm.step(before if is_held else action + sag)
        steps.append(np.abs(arm.joints - before).max())
    return np.abs(arm.joints - goal).max(), max(steps)


def test_an_arm_learns_its_load_keeps_it_over_a_reset_and_forgets_it_when_told():
    frozen, planner = (Planner.load("arm", SearchSettings(64, adapt=it)) for it in (False, True))
    first = resting_error(planner)
    assert first[0] < 0.002 and resting_error(frozen)[0] > 0.01
    planner.reset()
    assert resting_error(planner) != first
    planner.reset(adaptation=True)
    assert resting_error(planner) == first


@pytest.mark.parametrize("sag", [(-0.012, 0.022, -0.016), (0.007, -0.012, -0.023), (0, 0.045, 0)])
def test_an_arm_holds_up_a_load_that_takes_a_larger_lead_than_its_logs_had(sag):
    assert resting_error(Planner.load("arm", SearchSettings(64)), sag=sag)[0] < 0.003


def test_an_error_of_many_steps_is_learned_if_it_repeats():
    at_rest, drift = np.eye(8)[2], 7 * TURTLEBOT.profile.typical_step[0] * np.eye(8)[0]
    rows = [(at_rest + tick * drift, np.zeros(2)) for tick in range(60)]
    trained, corrected = watch(adaptation_of(TURTLEBOT), rows)[-1, :, 0]
    assert abs(corrected) < 0.2 * abs(trained)


def test_an_arm_that_was_held_lunges_no_more_than_with_the_trained_model():
    frozen, planner = (Planner.load("arm", SearchSettings(32, adapt=it)) for it in (False, True))
    error, fastest = resting_error(planner, held_ticks=200)
    assert error < 0.003 and fastest < 1.1 * resting_error(frozen, held_ticks=200)[1]


@pytest.fixture
def shadowing():
    """A node in shadow mode, which has overheard a person drive a changed base."""
    rig = BaseRig(beam_width=8).run(0.2)
    rig.goal(1, 0)
    rig.base = changed_base()
    for _, command in joystick(Base(), 100, seed=0):
        rig.controller.overhear(command)
        rig.sent.append(command)
        rig.run(0.1)
    return rig


def test_the_node_learns_from_commands_that_it_overhears_and_adapt_is_live(shadowing):
    assert shadowing.situation.correction is not None
    on = shadowing.configuration
    off = on.with_live_values({**vars(on.parameters), **variables_of(on), "adapt": False})
    assert Job.of(off) == Job.of(on)
    shadowing.controller.retune(off)
    assert shadowing.run(0.1).situation.correction is None
    assert "the robot may have changed" in shadowing.status
    shadowing.controller.retune(on)
    assert shadowing.run(0.1).situation.correction is not None


def variables_of(configuration: Configuration):
    return {f"variables.{name}": it for name, it in configuration.variables.items()}


def test_a_new_controller_keeps_the_correction_and_a_new_model_has_none(shadowing, tmp_path):
    old, configuration = shadowing.controller, shadowing.configuration
    new = Controller(configuration, old._searcher, print, shadowing.machine, lambda: 0)
    new.inherit_state(old)
    assert new.adaptation.correction is not None
    model = load_model("turtlebot")
    model.update_profile(caution=0.1)
    save_model(model, tmp_path / "other")
    values = {**vars(configuration.parameters), **variables_of(configuration)}
    new.retune(configuration.with_live_values(values, ModelFile.read(str(tmp_path / "other"))))
    assert new.adaptation.correction is None
