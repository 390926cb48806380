"""The planner's condition: on /diagnostics once a second and at any change, and in the log."""

import math
import os
import time
from collections.abc import Callable

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from beamplan_ros.control.diagnostics import (
    Level,
    error_ratios,
    status_between_goals,
    status_of,
    warnings_of,
)
from beamplan_ros.ros.session import Session

INTERVAL_S = 1.0  # As is usual on /diagnostics.
_REPEAT_S = 10.0  # A warning that comes and goes is not logged more often.


class Diagnostics:
    def __init__(self, node: Node, is_active: Callable[[], bool]) -> None:
        """`is_active` is as the lifecycle means it."""
        self._node = node
        self._is_active = is_active
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._shown: tuple[Level, bool, bool] | None = None
        self._due_s = 0.0
        self._missed_ticks = 0
        self._missed_s = -math.inf
        self._fault: str | None = None
        self._last_true_s: dict[str, float] = {}  # Of each warning.

    def log_faults(self, session: Session) -> None:
        machine = session.controller.machine
        before = self._fault
        self._fault = machine.fault and _kind_of(machine.fault)
        if before == self._fault:
            return
        if machine.fault:
            self._node.get_logger().error(f"Falling back: {machine.fault}.")
        elif machine.is_active and session.controller.configuration.autostart:
            self._node.get_logger().info("Following plans again.")
        self.update(session)

    def update(self, session: Session, activation_blocker: str | None = None) -> None:
        controller = session.controller
        worker = session.worker
        now_s = time.monotonic()
        self._log_warnings(session, activation_blocker, now_s)
        if controller.statistics.missed_ticks > self._missed_ticks:
            self._missed_s = now_s
        self._missed_ticks = controller.statistics.missed_ticks
        recently_missed = now_s - self._missed_s < INTERVAL_S
        level, message = status_of(controller, recently_missed=recently_missed)
        is_active = self._is_active()
        if is_active and not controller.machine.is_active:
            level, message = status_between_goals(controller, session.goals)
        shown = level, is_active, controller.machine.is_active
        if now_s >= self._due_s:
            self._due_s = max(self._due_s + INTERVAL_S, now_s + INTERVAL_S / 2)
        elif shown == self._shown:
            return
        self._shown = shown
        status = DiagnosticStatus(
            level=bytes([level]),
            name=f"{self._node.get_fully_qualified_name().lstrip('/')}: planner",
            message=message,
            hardware_id=worker.device,
            values=[
                KeyValue(key=key, value=f"{value:.4g}" if isinstance(value, float) else str(value))
                for key, value in _values(session, is_active).items()
                if value is not None
            ],
        )
        array = DiagnosticArray(status=[status])
        array.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(array)

    def _log_warnings(self, session: Session, blocker: str | None, now_s: float) -> None:
        controller = session.controller
        worker = session.worker
        logger = self._node.get_logger()
        while worker.warnings:
            logger.warning(worker.warnings.pop(0))
        warnings = [f"{it[0].upper()}{it[1:]}." for it in warnings_of(controller)]
        for text in (*warnings, *controller.configuration.warnings):
            if self._is_news(text, now_s):
                logger.warning(text)
        if blocker and self._is_news(blocker, now_s):
            logger.info(f"Waiting to activate: {blocker}.")

    def _is_news(self, text: str, now_s: float) -> bool:
        before_s = self._last_true_s.get(_kind_of(text), -math.inf)
        self._last_true_s[_kind_of(text)] = now_s
        return now_s - before_s > _REPEAT_S


def _kind_of(reason: str) -> str:
    """Leave out the figures, which stand after a colon."""
    return reason.partition(":")[0]


def _values(session: Session, is_active: bool) -> dict[str, object]:
    controller = session.controller
    worker = session.worker
    statistics = controller.statistics
    received_ns = controller.monitor.received_ns
    window = controller.observations.window
    trained, corrected = error_ratios(controller) or (None, None)
    return {
        "state": controller.machine.state.value,
        "active": is_active,
        "ticks": statistics.ticks,
        "missed_ticks": statistics.missed_ticks,
        **statistics.plan_times(),
        "budget_ms": controller.configuration.budget_ns / 1e6,
        "backend": worker.backend or None,
        "feasible": controller.follower.feasible,
        "stuck": controller.task.is_stuck,
        "state_age_ms": None if received_ns is None else (session.now_ns() - received_ns) / 1e6,
        "values_outside_training": len(controller.monitor.outside_training),
        "surprise_nats": worker.surprise,
        "prediction_error_ratio": trained,
        "corrected_error_ratio": corrected,
        "last_reward": window[-1].reward if window else None,
        "window_transitions": len(window),
        "preparing_search": not worker.settled,
        "search_restarts": worker.restarts,
        "planner_pid": os.getpid(),
        "search_pid": worker.pid,
    }
