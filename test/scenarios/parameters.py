"""Tuning a running planner."""

import math
import resource
import shutil

import numpy as np
from dds_robot import FALLBACK
from std_msgs.msg import Float64MultiArray
from toys import random_model

from beamplan_ros.data.readers import read_logs
from beamplan_ros.models.checkpoint import save_model
from scenarios.stage import scenario


@scenario(control_rate=20)
def a_parameter_change_is_checked_whole_or_refused_with_its_reason(robot):
    robot.await_plans()
    described = robot.describe("beam_width")
    assert "wider is slower" in described.description
    assert described.integer_range[0].from_value == 1
    for change, reason in (
        ({"horizon": 7, "objective": "rewards"}, "'reward', 'goal' or 'cost'"),
        ({"beam_width": 0}, "out of range"),
        ({"beam_widht": 8}, "Did you mean 'beam_width'"),
        ({"context_size": 6}, "from 2 to 5"),
        ({"state_max": [1.0, 2.0]}, "has 2 values"),
        ({"state_min": math.nan}, "must be a number"),
        ({"objective": "goal"}, "needs a goal"),
        ({"use_sim_time": True}, "Restart"),
        ({"model": "hopper"}, "11"),
        ({"cost": "stat_0"}, "Did you mean 'state_0'"),
        ({"constraints": ["state_0"]}, "must be comparisons"),
        ({"fallback": "hold"}, "while active"),
        ({"command.topic": "elsewhere"}, "while active"),
    ):
        assert reason in robot.change(**change)
    assert robot.value_of("horizon") == 10
    assert robot.change(state_timeout=2, state_max="[9, 9.5, 1e3]") == ""

    start = len(robot.commands)
    (robot.folder / "memory").touch()
    assert robot.change(beam_width=5000) == ""
    robot.await_log("Reverting the change")
    assert robot.logged("out of memory") and robot.value_of("beam_width") == 4
    assert robot.value_of("state_timeout") == 2
    robot.await_plans()
    assert FALLBACK not in robot.commands[start:]

    robot.transition("deactivate")
    assert "no model file" in robot.change(model="absent.safetensors")
    assert "trained at 20 Hz" in robot.change(control_rate=10)
    assert robot.change(control_rate=10, allow_rate_mismatch=True, fallback=-FALLBACK) == ""
    robot.activate()
    robot.await_plans()
    robot.transition("deactivate")
    robot.until(lambda: robot.commands[-1] == -FALLBACK)


@scenario(horizon=1)
def settings_that_were_taken_back_never_plan(robot):
    plans = robot.listen(Float64MultiArray, "beamplan/plan/actions")
    robot.await_plans()
    (robot.folder / "slow").touch()
    assert robot.change(horizon=7) == ""
    robot.until(lambda: not (robot.folder / "slow").exists())
    assert robot.change(horizon=1) == ""
    robot.spin(2.0)
    assert {plan.layout.dim[0].size for plan in plans} == {1}


@scenario(
    objective="cost",
    cost="100 * abs(action_0 - target)",
    beam_width=32,
    **{"variables.target": 0.5},
)
def a_variable_and_a_constraint_are_live(robot):
    def settles_at(low, high):
        robot.until(lambda: all(low < it < high for it in robot.next_commands(5)))

    settles_at(0.45, 0.55)
    (robot.folder / "memory").touch()  # So a search that were built anew would fail.
    assert robot.change(**{"variables.target": -0.5}) == ""
    settles_at(-0.55, -0.45)
    (robot.folder / "memory").unlink()
    assert "Did you mean 'target'" in robot.change(**{"variables.targt": 0.0})
    assert "now set variables.least" in robot.change(constraints=["action_0 > least"])
    assert robot.change(**{"variables.least": -0.2}) == ""
    assert robot.change(constraints=["action_0 > least"]) == ""
    settles_at(-0.2, 0.1)
    assert robot.change(constraints=["state_0 > 50"]) == ""
    assert robot.await_diagnostics("no plan meets the constraints")["active"]
    assert robot.next_commands(3) == [FALLBACK] * 3
    assert robot.change(on_infeasible="least_violation") == ""
    robot.await_plans()


@scenario(autostart=False, objective="likelihood")
def it_records_its_runs_and_swaps_its_model_under_way(robot):
    path, runs = robot.folder / "model.safetensors", robot.folder / "runs"
    assert robot.change(record=str(runs)) == ""
    robot.activate()
    robot.await_plans(10)
    start, before = len(robot.commands), set(robot.next_commands(5))
    save_model(random_model(width=16, time_step=0.1), path)
    assert "trained at 10 Hz" in robot.change(model=str(path))
    path.write_bytes(path.read_bytes()[:-9])
    assert "corrupt" in robot.change(model=str(path))
    assert set(robot.next_commands(5)) == before
    save_model(random_model(width=16, seed=1), path)
    assert robot.change(model=str(path)) == ""
    robot.until(lambda: before.isdisjoint(robot.next_commands(5)))
    assert FALLBACK not in robot.commands[start:] and robot.lifecycle() == "active"

    robot.transition("deactivate")
    robot.await_silence()
    recorded = np.vstack([it.actions[it.planned] for it in read_logs([runs]).episodes])[:, 0]
    planned = [it for it in robot.commands if it != FALLBACK]
    assert len(recorded) > len(planned) / 2 and set(recorded) == set(np.float32(planned))

    robot.activate()
    shutil.rmtree(runs)
    assert robot.await_diagnostics("not recording")["active"]
    assert robot.change(record=str(runs)) == ""
    robot.until(lambda: any(it.stat().st_size for it in runs.iterdir()))
    resource.prlimit(robot.planner["planner_pid"], resource.RLIMIT_FSIZE, (20_000, -1))
    assert "cannot be copied" in robot.change(model=str(path))
    robot.await_plans()
