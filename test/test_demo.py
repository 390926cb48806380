import json
import subprocess
import sys

import pytest

from beamplan_ros.cli.main import main


def test_the_demo_runs_in_real_time_and_prints_one_json_object():
    flags = ["--episodes", "1", "--beam-width", "8", "--horizon", "5", "--json"]
    command = [sys.executable, "-m", "beamplan_ros.cli.main", "demo", *flags]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True)
    result = json.loads(ended.stdout)
    assert len(result["returns"]) == 1 and result["steps"] == 200
    assert 0 <= result["missed_ticks"] <= result["ticks"] and result["ticks"] >= 190
    assert result["plan_ms_p99"] > 0 and "Missed ticks" in ended.stderr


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
