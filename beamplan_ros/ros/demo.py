"""The planner, its watchdog and a simulated robot, run until the robot's episodes are over."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from statistics import fmean
from typing import Any

from beamplan_ros.errors import InputError
from beamplan_ros.ros.client import PlannerClient
from beamplan_ros.ros.demo_tasks import DemoTask
from beamplan_ros.ros.local_launch import run_nodes

INACTIVE_LIMIT_S = 120.0


def run_demo(
    client: PlannerClient,
    task: DemoTask,
    values: dict[str, Any],
    refresh: Callable[[], None],
    refresh_s: float,
) -> dict[str, Any]:
    """Return the final counts. `refresh` is called every `refresh_s` meanwhile."""
    with ExitStack() as stack:
        nodes = stack.enter_context(run_nodes(values, "planner", "watchdog"))
        give_up_s = time.monotonic() + INACTIVE_LIMIT_S
        while len(client.simulator.get("returns", ())) < values["episodes"]:
            client.spin(refresh_s)
            # DDS can take seconds to find the planner, and the first plans would pass unseen.
            if client.planner and "simulator" not in nodes:
                nodes = {**nodes, **stack.enter_context(run_nodes(values, "simulator"))}
            refresh()
            for node in nodes.values():
                node.check()
            if client.planner.get("active"):
                give_up_s = time.monotonic() + INACTIVE_LIMIT_S
            elif time.monotonic() > give_up_s:
                reason = client.planner.get("message", "It has not been heard from.")
                raise InputError(f"The planner does not take control. {reason}")
            elif values["objective"] == "goal" and task.goal:
                client.send_goal(task.goal)
        return _result(client)


def _result(client: PlannerClient) -> dict[str, Any]:
    client.transition("deactivate")  # Which has it report its final counts.
    # After a short run, the last report heard can be one from before it began.
    client.until(lambda: client.planner.get("ticks") and not client.planner["active"])
    keys = ("ticks", "missed_ticks", "plan_ms_p50", "plan_ms_p99", "budget_ms", "backend")
    return {
        "returns": client.simulator["returns"],
        "mean_return": fmean(client.simulator["returns"]),
        **{key: client.planner[key] for key in keys},
        **{key: client.simulator[key] for key in ("steps", "steps_without_command")},
    }
