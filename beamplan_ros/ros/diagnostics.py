"""/diagnostics, once a second and whenever the level or the mode changes."""

import math
import os
import time

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from beamplan_ros.control.health import Level, judge
from beamplan_ros.control.worker.client import Worker
from beamplan_ros.ros.session import Session

INTERVAL_S = 1.0


class Diagnostics:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._shown: tuple[Level, bool] | None = None
        self._due_s = 0.0
        self._missed_ticks, self._missed_s = 0, -math.inf

    def update(self, session: Session, worker: Worker) -> None:
        controller, now_s = session.controller, time.monotonic()
        if controller.tally.missed_ticks > self._missed_ticks:
            self._missed_s = now_s
        self._missed_ticks = controller.tally.missed_ticks
        verdict = judge(controller, recently_missed=now_s - self._missed_s < INTERVAL_S)
        if now_s >= self._due_s:
            self._due_s = max(self._due_s + INTERVAL_S, now_s + INTERVAL_S / 2)
        elif (verdict.level, controller.active) == self._shown:
            return
        self._shown = verdict.level, controller.active
        status = DiagnosticStatus(
            level=bytes([verdict.level]),
            name=f"{self._node.get_fully_qualified_name().lstrip('/')}: planner",
            message=verdict.message,
            hardware_id=worker.device,
            values=[
                KeyValue(key=key, value=f"{value:.4g}" if isinstance(value, float) else str(value))
                for key, value in _values(session, worker).items()
                if value is not None
            ],
        )
        array = DiagnosticArray(status=[status])
        array.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(array)


def _values(session: Session, worker: Worker) -> dict[str, object]:
    controller = session.controller
    observations, tally = controller.observations, controller.tally
    age_ns = (
        None if observations.received_ns is None else session.now_ns() - observations.received_ns
    )
    return {
        "active": controller.active,
        "ticks": tally.ticks,
        "missed_ticks": tally.missed_ticks,
        **tally.plan_times(),
        "budget_ms": controller.configuration.budget_ns / 1e6,
        "state_age_ms": None if age_ns is None else age_ns / 1e6,
        "values_outside_training": len(observations.outside_training),
        "surprise_nats": worker.surprise,
        "last_reward": observations.window[-1].reward if observations.window else None,
        "window_transitions": len(observations.window),
        "preparing_search": not worker.settled,
        "search_restarts": worker.restarts,
        "planner_pid": os.getpid(),
        "search_pid": worker.pid,
    }
