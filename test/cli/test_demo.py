import json
import subprocess
import sys

import pytest

from beamplan_ros.cli.main import main
from beamplan_ros.ros.client import PlannerClient


def test_the_demo_runs_in_real_time_and_prints_one_json_object():
    flags = ["--episodes", "1", "--beam-width", "8", "--horizon", "5", "--json"]
    command = [sys.executable, "-m", "beamplan_ros.cli.main", "demo", *flags]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True)
    result = json.loads(ended.stdout)
    assert len(result["returns"]) == 1 and result["steps"] == 200
    assert 0 <= result["missed_ticks"] <= result["ticks"] and result["ticks"] >= 190
    assert result["plan_ms_p99"] > 0 and "Missed ticks" in ended.stderr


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
