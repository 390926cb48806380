"""The scenarios, through planner.launch.py."""

import unittest
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

launch_testing = pytest.importorskip(
    "launch_testing", reason="needs a ROS 2 installation; test_scenarios.py runs the same scenarios"
)

# ruff: noqa: E402
from launch import LaunchDescription
from launch.actions import IncludeLaunchDescription, OpaqueFunction
from launch_testing.actions import ReadyToTest
from launch_testing.asserts import assertExitCodes
from launch_testing.markers import keep_alive
from scenarios import SCENARIOS

from beamplan_ros.ros.local_launch import write_parameters

LAUNCH_FILE = Path(__file__).parent.parent / "launch" / "planner.launch.py"


@pytest.mark.launch_test
@launch_testing.parametrize("scenario", SCENARIOS)
@keep_alive
def generate_test_description(scenario):
    stage = SimpleNamespace(stack=ExitStack(), robot=None)

    def launch_nodes(context):
        values, stage.robot = stage.stack.enter_context(scenario.stage())
        config = write_parameters(stage.robot.folder / "parameters.yaml", values)
        arguments = {"config": str(config), "simulate": str(scenario.simulate)}
        return [IncludeLaunchDescription(str(LAUNCH_FILE), launch_arguments=arguments.items())]

    return LaunchDescription([OpaqueFunction(function=launch_nodes), ReadyToTest()]), {
        "stage": stage
    }


class TestWhileRunning(unittest.TestCase):
    def test_the_scenario_holds(self, scenario, stage):
        scenario.script(stage.robot)


@launch_testing.post_shutdown_test()
class TestAfterShutdown(unittest.TestCase):
    def test_the_nodes_end_as_expected(self, scenario, stage, proc_info):
        stage.stack.close()
        for name in proc_info.process_names():
            expected = scenario.planner_exit if name.startswith("planner") else 0
            assertExitCodes(proc_info, [expected], name)
