"""The planner and its watchdog, and with simulate:=true a simulated robot."""

from pathlib import Path

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch.conditions import IfCondition
from launch.substitutions import LaunchConfiguration, PathJoinSubstitution
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue
from launch_ros.substitutions import FindPackageShare

BAD_INPUT = 2


def end_all_on_bad_input(event, context):
    # On any other exit, keep the watchdog running, so that it sends the fallback.
    return (
        [Shutdown(reason="A node refused its parameters.")] if event.returncode == BAD_INPUT else []
    )


def nodes(context):
    def switch(name):
        return IfCondition(LaunchConfiguration(name)).evaluate(context)

    config = Path(LaunchConfiguration("config").perform(context)).expanduser()
    if not config.is_file():  # launch_ros would only warn, and run on the defaults.
        raise FileNotFoundError(f"config:={config} is not a file.")
    overrides = {}
    if model := LaunchConfiguration("model").perform(context):
        overrides["model"] = ParameterValue(model, value_type=str)
    if switch("use_sim_time") or switch("lockstep"):
        overrides["use_sim_time"] = True
    if switch("lockstep"):
        overrides["lockstep"] = True
    if switch("nav2"):
        overrides |= {"nav2": True, "autostart": False}  # A lifecycle manager activates it.
    return [
        Node(
            package="beamplan_ros",
            executable=f"{name}_node",
            namespace=LaunchConfiguration("namespace").perform(context) or None,
            parameters=[str(config), *([overrides] if overrides else [])],
            remappings=[("path", LaunchConfiguration("path_topic"))],
            output="screen",
            on_exit=end_all_on_bad_input,
        )
        for name in ["planner", "watchdog", *(["simulator"] if switch("simulate") else [])]
    ]


def generate_launch_description():
    shipped = PathJoinSubstitution([FindPackageShare("beamplan_ros"), "config", "planner.yaml"])
    arguments = [
        ("config", shipped, "The parameter file."),
        ("model", "", "A model to use instead of the file's."),
        ("namespace", "", "For the nodes and their relative topics, where several robots run."),
        ("path_topic", "path", "The topic of the path to follow."),
        ("nav2", "false", "Serve Nav2's FollowPath action. nav2.launch.py sets it."),
        ("simulate", "false", "Also run the file's Gymnasium task, `env`."),
        ("lockstep", "false", "Let that task wait for every command."),
        ("use_sim_time", "false", "Follow /clock."),
    ]
    declared = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, default, description in arguments
    ]
    return LaunchDescription([*declared, OpaqueFunction(function=nodes)])
