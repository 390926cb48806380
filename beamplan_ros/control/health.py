"""The controller's condition, as an operator should read it."""

from enum import IntEnum
from typing import NamedTuple

from beamplan_ros.control.controller import Controller


class Level(IntEnum):
    """Numbered as in diagnostic_msgs."""

    OK = 0
    WARN = 1
    ERROR = 2


class Verdict(NamedTuple):
    level: Level
    message: str


def judge(controller: Controller, *, recently_missed: bool) -> Verdict:
    if controller.fault:
        doing = "Sending the fallback" if controller.active else "Deactivated by a fault"
        return Verdict(Level.ERROR, f"{doing}: {controller.fault}.")
    if not controller.active and (problem := controller.problem()):
        return Verdict(Level.WARN, f"Inactive: {problem}.")
    mode = "Active" if controller.active else "Inactive (shadow mode)"
    if outside := controller.observations.outside_training:
        return Verdict(Level.WARN, f"{mode}, outside the training range: {outside[0]}.")
    if recently_missed:
        return Verdict(Level.WARN, f"{mode}, missing ticks: lower beam_width or horizon.")
    return Verdict(Level.OK, f"{mode}.")
