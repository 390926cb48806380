"""The demos' robots and settings. Importing this needs no ROS."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from beamplan_ros.errors import InputError


@dataclass(frozen=True)
class DemoTask:
    config: str
    values: dict[str, Any] = field(default_factory=dict)
    goal: list[float] | None = None  # For the objective `goal`, where the simulator sets none.
    sets_goals: bool = False
    pass_or_fail: bool = False  # An episode earns 1 if the robot finishes its task.
    is_costly: bool = False  # A slow machine may need a smaller search than the file's.


_UPRIGHT = [1.0, 0.0, 0.0]
_ROBOT = {"autostart": True, "episodes": 3}
TASKS = {
    "pendulum": DemoTask("planner.yaml", goal=_UPRIGHT),
    "pendulum-random": DemoTask(
        "planner.yaml", {"model": "pendulum-random", "objective": "reward"}, _UPRIGHT
    ),
    "pendulum-gpt": DemoTask("pendulum-gpt.yaml", goal=_UPRIGHT, is_costly=True),
    "hopper": DemoTask("hopper.yaml"),
    "turtlebot": DemoTask("turtlebot3.yaml", _ROBOT, sets_goals=True, pass_or_fail=True),
    "navigation": DemoTask("navigation.yaml", _ROBOT, sets_goals=True, pass_or_fail=True),
    "arm": DemoTask("arm.yaml", _ROBOT, pass_or_fail=True),
}


def parameter_values(name: str, chosen: dict[str, Any], *, lockstep: bool) -> dict[str, Any]:
    """Return all nodes' checked parameters for a task, with those `chosen` in place of its own."""
    from beamplan_ros.config.parameter_file import read_parameters
    from beamplan_ros.config.parameters.nodes import SimulatorParameters
    from beamplan_ros.control.configuration import Configuration

    task = TASKS[name]
    values = {"episodes": 10, **read_parameters(find_config(task.config)), **task.values, **chosen}
    values.update(lockstep=lockstep, use_sim_time=lockstep)
    if values["episodes"] < 1:
        raise InputError("--episodes must be at least 1.")
    if values.get("objective") == "goal" and not (task.goal or task.sets_goals):
        raise InputError(f"The {name} demo has no goal. Use likelihood or reward.")
    SimulatorParameters.from_values(values)
    Configuration.from_values(values)
    return values


def find_config(name: str) -> Path:
    """A shipped parameter file: in a checkout, or under the prefix that pip or colcon chose."""
    package = Path(__file__).parent.parent
    places = [
        package.parent / "config",
        *(up / "share/beamplan_ros/config" for up in package.parents),
    ]
    for place in places:
        if (place / name).is_file():
            return place / name
    raise InputError(f"config/{name} was not installed. Install the package again.")
