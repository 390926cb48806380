"""The controller's condition, as an operator should read it."""

from enum import IntEnum
from typing import NamedTuple

from beamplan_ros.control.controller import Controller

CHANGED_ROBOT = 1.5  # A prediction error so many times that in training.


class Level(IntEnum):
    """Numbered as in diagnostic_msgs."""

    OK = 0
    WARN = 1
    ERROR = 2


class Status(NamedTuple):
    level: Level
    message: str


def status_of(
    controller: Controller, *, recently_missed: bool = False, error_ratio: float | None = None
) -> Status:
    machine = controller.machine
    if machine.fault:
        doing = "Sending the fallback" if machine.is_active else "Deactivated by a fault"
        return Status(Level.ERROR, f"{doing}: {machine.fault}.")
    if not machine.is_active and (problem := controller.problem() or controller.missing_aim()):
        return Status(Level.WARN, f"Inactive: {problem}.")
    mode = "Active" if machine.is_active else "Inactive (shadow mode)"
    warnings = warnings_of(controller, error_ratio)
    if outside := controller.observations.outside_training:
        warnings.append(f"outside the training range: {outside[0]}")
    if recently_missed:
        warnings.append("missing ticks: lower beam_width or horizon")
    if warnings:
        return Status(Level.WARN, f"{mode}, {'; '.join(warnings)}.")
    idle = controller.missing_aim()
    return Status(Level.OK, f"{mode}, and stopped: {idle}." if idle else f"{mode}.")


def warnings_of(controller: Controller, error_ratio: float | None) -> list[str]:
    """Those that the log has too. What stands before a colon is the same while one lasts."""
    parameters, recorder = controller.configuration.parameters, controller.observations.recorder
    remedy = "sending the fallback" if parameters.on_infeasible == "fallback" else "violating least"
    changed = f"predictions are {error_ratio or 0:.1f} times as far off as in training"
    found = [
        (
            controller.machine.is_active and controller.has_competitor,
            "another controller is commanding too",
        ),
        (not controller.is_feasible, f"no plan meets the constraints: {remedy}"),
        (
            controller.task.is_stuck,
            "making no progress: this is a local planner, and a dead end needs a path",
        ),
        (recorder and recorder.problem, f"not recording: {recorder and recorder.problem}"),
        (
            (error_ratio or 0) > CHANGED_ROBOT,
            f"the robot may have changed: {changed}, so record runs and train on them",
        ),
    ]
    return [text for applies, text in found if applies]
