"""The planner at 50 Hz under states at 1 kHz and a parameter change every second.

    python benchmarks/soak.py [--minutes 10]

It passes if no tick goes without a command, command jitter p99 is under 2 ms, and memory is flat.
Jitter is how far the time between two commands is from the period, by the stamps that DDS gives
them as they are sent. It is also shown as this program takes them, which adds its own waits for a
core.
"""

import argparse
import json
import math
import re
import subprocess
import sys
import time
from itertools import cycle
from pathlib import Path

import numpy as np
from std_msgs.msg import Float64MultiArray

from beamplan_ros.ros.client import PlannerClient
from beamplan_ros.ros.local_launch import private_domain, run_nodes
from beamplan_ros.ros.node_utils import best_effort

CONTROL_RATE, STATE_RATE = 50.0, 1000.0
FALLBACK = 99.0  # No plan's action, so that it can be counted.
SETTINGS = [(16, 5), (32, 5), (32, 6), (24, 4)]  # Beam width and horizon, in turn.
MOST_JITTER_MS, MOST_GROWTH_MIB = 2.0, 10.0


def publish_states():
    """A swinging pendulum's states. In a process of its own, so that it delays no measurement."""
    with PlannerClient() as node:
        publisher = node.create_publisher(Float64MultiArray, "state", best_effort(1))
        while True:
            now = time.monotonic()
            angle, speed = math.sin(now), math.cos(now)
            publisher.publish(Float64MultiArray(data=[math.cos(angle), math.sin(angle), speed]))
            time.sleep(-time.monotonic() % (1 / STATE_RATE))


def resident_mib(pid):
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def soak(client, seconds):
    """Return each command's (sent, taken, value) [commands, 3], and memory [seconds, 2]."""
    commands, memory = [], []

    def take(message, info):
        commands.append((info["source_timestamp"] / 1e9, time.monotonic(), *message.data))

    client.create_subscription(Float64MultiArray, "command", take, 100)
    client.until(lambda: commands and client.planner.get("active"))
    commands.clear()
    began = time.monotonic()
    for second, (beam_width, horizon) in zip(range(1, seconds + 1), cycle(SETTINGS), strict=False):
        if refusal := client.change(beam_width=beam_width, horizon=horizon):
            raise RuntimeError(refusal)
        client.spin(began + second - time.monotonic())
        memory.append([resident_mib(client.planner[f"{it}_pid"]) for it in ("planner", "search")])
    return np.array(commands), np.array(memory)


def summarise(commands, memory, diagnostics):
    periods = np.diff(commands[:, :2].T) * CONTROL_RATE
    jitter_ms, taken_jitter_ms = np.abs(periods - 1) * 1e3 / CONTROL_RATE
    _, early, *_, late = (np.median(part, axis=0) for part in np.array_split(memory, 5))
    result = {
        "commands": len(commands),
        "ticks_without_command": max(0, round(periods[0].sum()) + 1 - len(commands)),
        "fallbacks": int((commands[:, 2] == FALLBACK).sum()),
        "covered_or_missed_ticks": diagnostics["missed_ticks"],
        "jitter_ms_p50": np.percentile(jitter_ms, 50),
        "jitter_ms_p99": np.percentile(jitter_ms, 99),
        "jitter_ms_max": jitter_ms.max(),
        "taken_jitter_ms_p99": np.percentile(taken_jitter_ms, 99),
        "plan_ms_p99": diagnostics["plan_ms_p99"],
        "planner_mib": [early[0], late[0]],  # In the second fifth of the run, and in the last.
        "search_mib": [early[1], late[1]],
    }
    result["passed"] = bool(
        result["ticks_without_command"] == result["fallbacks"] == 0
        and result["jitter_ms_p99"] < MOST_JITTER_MS
        and (late - early).max() < MOST_GROWTH_MIB
    )
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--minutes", type=float, default=10.0)
    parser.add_argument("--model", default="pendulum", help="a model of the Pendulum")
    parser.add_argument("--publish-states", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.publish_states:
        publish_states()
    values = {
        "model": arguments.model,
        "objective": "reward",
        "control_rate": CONTROL_RATE,
        "allow_rate_mismatch": True,
        "delay_steps": 1,
        "fallback": FALLBACK,
        **dict(zip(("beam_width", "horizon"), SETTINGS[-1], strict=True)),
    }
    with private_domain(), run_nodes(values, "planner", "watchdog"), PlannerClient() as client:
        states = subprocess.Popen([sys.executable, __file__, "--publish-states"])
        try:
            result = summarise(*soak(client, max(5, round(arguments.minutes * 60))), client.planner)
        finally:
            states.kill()
            states.wait()
    print(json.dumps(result, indent=2))
    return 0 if result["passed"] else 1


if __name__ == "__main__":
    sys.exit(main())
