"""A node that cannot do what it was told ends with code 2 and one message."""

import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from toys import random_model

from beamplan_ros.models.checkpoint import save_model
from beamplan_ros.ros.demo_tasks import find_config
from beamplan_ros.ros.local_launch import private_domain, run_nodes

HEAD = "/**:\n  ros__parameters:\n    "
TWIST = "command: {topic: v, type: geometry_msgs/msg/Twist, signals: {u: %s}}\n    action: [u]"
TWIST += "\n    model: pendulum"


def refusal(node, folder, text):
    (folder / "robot.yaml").write_text(text + "\n")
    command = [sys.executable, "-m", "beamplan_ros.ros.main", node]
    with private_domain():
        ended = subprocess.run(
            [*command, "--ros-args", "--params-file", "robot.yaml"],
            cwd=folder,
            capture_output=True,
            text=True,
            timeout=120,
        )
    assert ended.returncode == 2 and "Traceback" not in ended.stderr, ended.stderr
    [message] = [line for line in ended.stderr.splitlines() if line.startswith("[FATAL]")]
    return message


@pytest.mark.parametrize(
    ("node", "text", "cause"),
    [
        ("planner", HEAD + "model: absent.safetensors", "no model file"),
        ("planner", HEAD + "model: robot.yaml", "corrupt"),
        ("planner", HEAD + "action_mx: 1.0", "Did you mean 'action_max'"),
        ("planner", HEAD + "comand: {topic: /arm}", "Did you mean 'command.topic'"),
        ("planner", "beam_plan:\n  ros__parameters:\n    horizon: 3", "this node is /beamplan"),
        ("planner", HEAD + "action_min: [0, 1.5]", "decimal point"),
        ("planner", HEAD + "fallback: 0.0\n    " + TWIST % "linear.w", "no field 'w'"),
        ("planner", HEAD + "inputs: {a: {topic: 'my state'}}", "cannot be a topic"),
        ("simulator", HEAD + "env: CartPole-v1", "continuous"),
        ("watchdog", HEAD + "heartbeat_timeout: 0", "from 0.2"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, node, text, cause):
    assert cause in refusal(node, tmp_path, text)


def test_asking_for_nav2_without_its_messages_names_the_package(tmp_path):
    (tmp_path / "nav2_msgs.py").write_text("raise ImportError")  # First on the node's path.
    text = find_config("nav2.yaml").read_text()
    assert "ros-$ROS_DISTRO-nav2-msgs" in refusal("planner", tmp_path, text)


def test_a_weight_that_is_not_finite_is_named(tmp_path):
    model = random_model(width=16)
    with torch.no_grad():
        next(model.parameters()).fill_(torch.nan)
    save_model(model, tmp_path / "damaged.safetensors")
    assert "not finite" in refusal("planner", tmp_path, HEAD + "model: damaged.safetensors")


@pytest.mark.parametrize("node", ["planner", "watchdog"])
@pytest.mark.parametrize("seconds", [0.0, 0.3, 1.0])
def test_ctrl_c_during_the_start_prints_no_traceback(tmp_path, node, seconds):
    with private_domain(), run_nodes({}, node) as nodes:
        status = Path(f"/proc/{nodes[node].pid}/status")
        # Before its first line of code, nothing can keep Python from printing one.
        while not re.search(r"SigBlk:\s+0*4007|SigCgt:.*4007", status.read_text()):
            time.sleep(0.001)
        time.sleep(seconds)
        nodes[node].send_signal(signal.SIGINT)
        assert nodes[node].wait(30) == 0 and "Traceback" not in nodes[node].output
