"""The nodes' parameters and surroundings for one scenario."""

import os
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from dds_robot import FALLBACK, Robot
from toys import random_model

from beamplan_ros.models.checkpoint import save_model
from beamplan_ros.ros.local_launch import private_domain

# Time-outs are long, so that a loaded machine causes no faults of its own.
COMMON = {
    "beam_width": 4,
    "horizon": 10,
    "device": "cpu",
    "fallback": FALLBACK,
    "state_timeout": 1.5,
    "heartbeat_timeout": 60.0,
    "objective": "reward",
    "autostart": True,
}
TWIST = {
    "command.topic": "cmd_vel",
    "command.type": "geometry_msgs/msg/TwistStamped",
    "command.signals.forward": "linear.x",
    "action": ["forward"],
}

TRAJECTORY = {
    "command.topic": "joint_trajectory",
    "command.type": "trajectory_msgs/msg/JointTrajectory",
    "command.signals.hip_goal": "points[0].positions[hip]",
    "action": ["hip_goal"],
}


@dataclass(frozen=True)
class Scenario:
    script: Callable[[Robot], None]
    values: dict
    simulate: bool
    planner_exit: int
    flags: tuple = ()  # Files that ask for faults from the start.

    def __repr__(self):
        return self.script.__name__

    @contextmanager
    def stage(self):
        """Yield the nodes' parameters, and the robot for the script."""
        with TemporaryDirectory() as name, private_domain():
            folder = Path(name)
            save_model(random_model(width=16), folder / "model.safetensors")
            for flag in self.flags:
                (folder / flag).touch()
            faults = [
                str(Path(__file__).parents[1] / "faults"),
                *filter(None, [os.getenv("PYTHONPATH")]),
            ]
            os.environ.update(
                ROS_PYTHON_CHECK_FIELDS="1", BEAMPLAN_TEST_FAULTS=name, PYTHONPATH=":".join(faults)
            )
            values = {**COMMON, "model": str(folder / "model.safetensors"), **self.values}
            with Robot(values, folder, simulated=self.simulate) as robot:
                yield values, robot


SCENARIOS = []


def scenario(*, simulate=False, planner_exit=0, flags=(), **values):
    return lambda script: SCENARIOS.append(Scenario(script, values, simulate, planner_exit, flags))


def is_running(pid):
    try:
        return "zombie" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False
