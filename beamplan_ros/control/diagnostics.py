"""The controller's condition, as an operator should read it."""

import math
from enum import IntEnum
from typing import NamedTuple

from beamplan_ros.control.controller import Controller
from beamplan_ros.control.path_goals import PathGoals
from beamplan_ros.models.adaptation import CHANGED_ROBOT, ErrorRatios


class Level(IntEnum):
    """Numbered as in diagnostic_msgs."""

    OK = 0
    WARN = 1
    ERROR = 2


class Status(NamedTuple):
    level: Level
    message: str


def has_reached(controller: Controller) -> bool:
    """Never of a goal that has been replaced since, or whose replacement was refused."""
    source = controller.follower.source
    is_current = source is not None and source.task_revision == controller.task.revision
    return is_current and controller.follower.reached and not controller.task.refusal


def error_ratios(controller: Controller) -> ErrorRatios | None:
    return controller.adaptation.error_ratios() if controller.adaptation else None


def status_of(controller: Controller, *, recently_missed: bool = False) -> Status:
    machine = controller.machine
    if machine.fault:
        doing = "Sending the fallback" if machine.is_active else "Deactivated by a fault"
        return Status(Level.ERROR, f"{doing}: {machine.fault}.")
    warnings = warnings_of(controller)
    problem = (
        controller.configuration.incomplete or controller.problem() or controller.missing_aim()
    )
    if problem and not machine.is_active:
        return Status(Level.WARN, f"Inactive: {'; '.join([problem, *warnings])}.")
    mode = "Active" if machine.is_active else "Inactive (shadow mode)"
    if outside := controller.monitor.outside_training:
        warnings.append(f"outside the training range: {outside[0]}")
    if recently_missed:
        warnings.append("missing ticks: lower beam_width or horizon")
    if warnings:
        return Status(Level.WARN, f"{mode}, {'; '.join(warnings)}.")
    idle = controller.missing_aim()
    return Status(Level.OK, f"{mode}, and stopped: {idle}." if idle else f"{mode}.")


def status_between_goals(controller: Controller, goals: PathGoals) -> Status:
    """Under `nav2`, while the lifecycle is active and the robot is not being commanded."""
    if goals.waits_for:
        return Status(Level.WARN, f"Active, and waiting to follow a path: {goals.waits_for}.")
    warnings = [*filter(None, [controller.problem()]), *warnings_of(controller)]
    if goals.failure:
        warnings.append(f"the last goal failed: {goals.failure.reason}")
    message = "; ".join(["Active, and silent until the next goal", *warnings])
    return Status(Level.WARN if warnings else Level.OK, f"{message}.")


def warnings_of(controller: Controller) -> list[str]:
    """Those that the log has too. What stands before a colon is the same while one lasts."""
    recorder = controller.recorder
    remedy = "sending the fallback" if controller.rejects_plan else "violating least"
    trained, corrected = error_ratios(controller) or (0, 0)
    error_ratio = corrected if controller.configuration.settings.adapt else trained
    changed = f"predictions are {error_ratio:.1f} times as far off as in training"
    task = controller.task
    obstacles = controller.obstacles
    avoids = task.uses("clearance")
    why_stuck = "it has found no way there"
    if avoids and obstacles.blind_angle:
        degrees = math.degrees(obstacles.blind_angle)
        why_stuck += f", and it does not drive into the {degrees:.0f} degrees that its laser misses"
        why_stuck += " (see scan_invalid)"
    has_yielded = controller.machine.has_yielded and not controller.configuration.parameters.nav2
    found = [
        (has_yielded, "yielded to another controller: activate it to go on"),
        (task.refusal, f"the last goal or path was refused: {task.refusal}"),
        (task.ignored, f"{task.ignored}"),
        (avoids and obstacles.map_refusal, f"the last map was refused: {obstacles.map_refusal}"),
        (
            controller.footprint.refusal,
            f"the last footprint was refused: {controller.footprint.refusal}",
        ),
        (not controller.follower.feasible, f"no plan meets the constraints: {remedy}"),
        (task.is_stuck, f"making no progress: {why_stuck}"),
        (recorder and recorder.problem, f"not recording: {recorder and recorder.problem}"),
        (
            error_ratio > CHANGED_ROBOT,
            f"the robot may have changed: {changed}, so record runs and train on them",
        ),
    ]
    return [text for applies, text in found if applies]
