"""The planner as Nav2's controller, with its watchdog and a lifecycle manager of its own."""

from pathlib import Path

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription
from launch.substitutions import LaunchConfiguration, PathJoinSubstitution
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue
from launch_ros.substitutions import FindPackageShare


def generate_launch_description():
    shipped = PathJoinSubstitution([FindPackageShare("beamplan_ros"), "config", "nav2.yaml"])
    arguments = [
        ("config", shipped, "The parameter file."),
        ("namespace", "", "The one that this robot's Nav2 runs in."),
        ("autostart", "true", "Activate the planner, which then waits for goals in silence."),
    ]
    declared = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, default, description in arguments
    ]
    planner = IncludeLaunchDescription(
        str(Path(__file__).with_name("planner.launch.py")), launch_arguments=[("nav2", "true")]
    )
    # Nav2's launch file has a fixed list of managed nodes. There is no bond, since a manager
    # activates a node anew after a broken one, and that would undo the watchdog's stop.
    manager = Node(
        package="nav2_lifecycle_manager",
        executable="lifecycle_manager",
        name="lifecycle_manager_beamplan",
        namespace=LaunchConfiguration("namespace"),
        parameters=[
            {
                "node_names": ["beamplan"],
                "bond_timeout": 0.0,
                "autostart": ParameterValue(LaunchConfiguration("autostart"), value_type=bool),
            }
        ],
        output="screen",
    )
    return LaunchDescription([*declared, planner, manager])
