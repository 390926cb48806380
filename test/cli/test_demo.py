import json
import subprocess
import sys

import numpy as np
import pytest
from rich.console import Console

from beamplan_ros.cli.demo import size_that_fits
from beamplan_ros.cli.main import main
from beamplan_ros.ros.client import PlannerClient
from beamplan_ros.ros.demo_tasks import parameter_values
from beamplan_ros.search.benchmark import Timing

SMALL_SEARCH = ["--beam-width", "8", "--horizon", "5"]


def one_episode(*flags):
    """Return the demo's result, and what it showed."""
    command = [sys.executable, "-m", "beamplan_ros.cli.main", "demo", "--episodes", "1", "--json"]
    ended = subprocess.run(
        [*command, *flags], capture_output=True, text=True, timeout=300, check=True
    )
    return json.loads(ended.stdout), ended.stderr


def test_the_demo_runs_in_real_time_and_prints_one_json_object():
    result, shown = one_episode(*SMALL_SEARCH)
    assert len(result["returns"]) == 1 and result["steps"] == 200
    # How many plans come in time depends on the machine's load, so only a few must.
    assert 0 <= result["missed_ticks"] < 0.9 * result["ticks"] and result["ticks"] >= 190
    assert result["plan_ms_p99"] > 0 and "Missed ticks" in shown


def test_in_lockstep_the_ticks_get_their_plans_and_the_pendulum_swings_up():
    result, _ = one_episode("--lockstep", *SMALL_SEARCH)
    # The watchdog keeps real time, so it may still take a few ticks from a stalled process.
    assert result["missed_ticks"] <= 10 and result["ticks"] >= 200
    assert result["mean_return"] > -400  # About -120; with no torque, -980.


def test_the_base_of_make_demo_drives_round_the_dead_end_and_rests_at_its_goal():
    result, shown = one_episode("--task", "navigation", "--lockstep")
    assert result["returns"] == [1] and result["finished"] == 1  # Touching anything earns 0.
    assert "1 of 1" in shown


def test_the_robot_starts_only_once_the_planner_is_heard(monkeypatch, capsys):
    hear, reports = PlannerClient._on_diagnostics, []

    def hear_late(client, array):
        reports.append(client.simulator)
        if len(reports) > 4:
            hear(client, array)

    monkeypatch.setattr(PlannerClient, "_on_diagnostics", hear_late)
    small = ["--episodes", "1", "--lockstep", "--beam-width", "2", "--horizon", "2", "--json"]
    assert main(["demo", *small]) == 0
    assert not any(reports[:5]) and json.loads(capsys.readouterr().out)["ticks"] >= 200


@pytest.mark.parametrize(("fastest", "chosen"), [(1e3, (256, 10)), (500, (128, 10)), (0, (8, 1))])
def test_a_costly_demo_takes_the_largest_search_that_fits(monkeypatch, capsys, fastest, chosen):
    """`fastest` is the machine's speed, in rows and steps of the search in 9 ms."""

    def time_plans(search, *_, **__):
        work = search.settings.beam_width * search.settings.horizon
        return Timing(np.array([9 * work / (fastest + 1)]), np.zeros(1))

    monkeypatch.setattr("beamplan_ros.search.benchmark.time_plans", time_plans)
    size = size_that_fits(parameter_values("pendulum-gpt", {}, lockstep=False), Console(width=200))
    assert (size["beam_width"], size["horizon"]) == chosen
    says_so = f"takes beam {chosen[0]} and horizon {chosen[1]}" in capsys.readouterr().out
    assert says_so == (chosen != (256, 10))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--episodes", "0"], "at least 1"),
        (["--objective", "rewards"], "'reward'"),
        (["--model", "absent.safetensors"], "no model file"),
        (["--task", "hopper", "--objective", "goal"], "no goal"),
        (["--task", "hopper", "--model", "pendulum"], "trained at 20 Hz"),
    ],
)
def test_a_mistaken_demo_is_refused_before_any_node_starts(capsys, flags, cause):
    assert main(["demo", *flags]) == 2
    assert cause in capsys.readouterr().err
