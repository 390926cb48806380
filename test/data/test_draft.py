import math
from dataclasses import replace

import numpy as np
import pytest
import yaml
from bag_writer import (
    array,
    header,
    joint_run,
    joint_state,
    message,
    number,
    read,
    trajectory,
    transforms,
    twist,
    write_bag,
)

from beamplan_ros.cli.main import main
from beamplan_ros.config.parameter_file import read_parameters
from beamplan_ros.control.configuration import Configuration
from beamplan_ros.data.bags.draft import draft_parameters
from beamplan_ros.data.bags.survey import survey_bag

STATES = joint_run()[::2]


@pytest.fixture
def draft(tmp_path):
    """Return the parameters and the notes."""

    def draft(events):
        text, notes = draft_parameters(
            survey_bag([*write_bag(tmp_path / "bag", events).glob("*.mcap")])[0]
        )
        (tmp_path / "draft.yaml").write_text(text)
        return yaml.safe_load(text)["/**"]["ros__parameters"], " ".join(notes)

    return draft


def each_step(topic, make):
    return [(k / 10 + 0.01, topic, make(k)) for k in range(30)]


def test_an_axis_that_moves_once_is_in_the_action(draft):
    def climbing(k):
        command = twist(0)
        command.linear.z = float(k == 17)
        return command

    parameters, notes = draft(STATES + each_step("/cmd_vel", climbing))
    assert parameters["command"]["signals"]["climb"] == "linear.z"
    assert "never change in this bag: forward, turn" in notes


def test_joints_of_every_publisher_and_counters_that_move_are_in_the_state(draft):
    events = each_step("/joint_states", lambda k: joint_state(finger=k))
    events += each_step("/ticks", lambda k: message("std_msgs/Int32", k))
    events += each_step("/mode", lambda k: message("std_msgs/Int32", 1))
    state = draft(joint_run() + events)[0]["state"]
    assert state == ["hip_position", "knee_position", "finger_position", "ticks"]


@pytest.mark.parametrize(
    ("topic", "make"),
    [
        ("/cmd_vel_smoothed", twist),
        ("/mux/selected", lambda k: twist(100 + k)),
        ("/motor/setpoint", number),
        ("/arm/joint_trajectory", lambda k: trajectory(hip=k)),
    ],
)
def test_a_second_command_is_not_in_the_state(draft, topic, make):
    parameters, notes = draft(joint_run() + each_step(topic, make))
    assert (parameters["command"]["topic"], list(parameters["inputs"])) == (
        "/cmd_vel",
        ["joint_states"],
    )
    assert topic in notes


def test_a_draft_of_frames_and_a_trajectory_reads_its_bag(draft, tmp_path):
    events = [(k / 10, "/tf", transforms(tool=k, table=1)) for k in range(30)]
    draft(events + each_step("/arm/joint_trajectory", lambda k: trajectory(hip=k, knee=-k)))
    (episode,) = read(tmp_path / "bag", read_parameters(tmp_path / "draft.yaml")).episodes
    assert episode.states.tolist() == [[k] for k in range(30)]
    assert episode.actions.tolist() == [[k, -k] for k in range(30)]


def test_it_says_why_it_has_no_state_or_command(draft):
    events = each_step("/camera", lambda k: ("sensor_msgs/msg/Image", b""))
    events += each_step("/gauge", lambda k: ("std_msgs/msg/Float64", b"\0\1\0\0"))
    notes = draft([*events, (0, "/once", header())])[1]
    for reason in (
        "left out: /camera",
        "/gauge is left out. It does not fit",
        "No command",
        "No state",
    ):
        assert reason in notes


def stamp(frame):
    return replace(header(), frame_id=frame)


def pose(k, kind="Pose"):
    place = message(
        "geometry_msgs/" + ("Point" if kind == "Pose" else "Vector3"), k / 10, -k / 20, 0.0
    )
    turn = message("geometry_msgs/Quaternion", 0.0, 0.0, math.sin(k / 100), math.cos(k / 100))
    return message(f"geometry_msgs/{kind}", place, turn)


def uncertain(k):
    return message("geometry_msgs/PoseWithCovariance", pose(k), np.zeros(36))


def odometry(k):
    speeds = message("geometry_msgs/TwistWithCovariance", twist(k % 5), np.zeros(36))
    return message("nav_msgs/Odometry", stamp("r1/odom"), "base_link", uncertain(k), speeds)


def pose_stamped(k):
    return message("geometry_msgs/PoseStamped", stamp("/world"), pose(k))


def localised(k):
    return message("geometry_msgs/PoseWithCovarianceStamped", stamp("map"), uncertain(k))


def frames(k):
    links = [("map", "odom", -k), ("odom", "base_footprint", k)]
    kind = "geometry_msgs/TransformStamped"
    stamped = [message(kind, stamp(a), b, pose(at, "Transform")) for a, b, at in links]
    return message("tf2_msgs/TFMessage", stamped)


@pytest.mark.parametrize(
    ("topic", "make", "frame"),
    [
        ("/r1/odom", odometry, "r1/odom"),
        ("/mocap", pose_stamped, "world"),
        ("/amcl_pose", localised, "map"),
        ("/tf", frames, "odom"),
        ("/pose", lambda k: message("geometry_msgs/Pose2D", k / 10, -k / 20, k / 50), "odom"),
    ],
)
def test_a_bases_draft_has_its_pose_and_frame(draft, tmp_path, topic, make, frame):
    wheels = each_step("/joint_states", lambda k: joint_state(wheel=k, steering=k / 100))
    parameters, _ = draft(each_step(topic, make) + wheels + each_step("/cmd_vel", twist))
    path = [parameters[f"path_{it}"] for it in ("x", "y", "heading", "frame")]
    assert path == ["pos_x", "pos_y", "yaw", frame]
    assert [it["topic"] for it in parameters["inputs"].values()] == [topic, "/joint_states"]
    logs = read(tmp_path / "bag", read_parameters(tmp_path / "draft.yaml"))
    last = dict(zip(logs.state_names, logs.episodes[0].states[-1], strict=True))
    found = [last[it] for it in ("pos_x", "pos_y", "sin(yaw)", "steering_position")]
    assert found == pytest.approx([2.9, -1.45, math.sin(0.58), 0.29])
    assert "wheel_position" not in last


def test_goals_and_a_second_pose_stay_out_of_a_bases_state_and_rate(draft):
    events = each_step("/odom", odometry) + each_step("/cmd_vel", twist)
    events += each_step("/amcl_pose", localised)[::10] + each_step("/goal_pose", pose_stamped)[::20]
    parameters, notes = draft(events)
    assert (list(parameters["inputs"]), parameters["control_rate"]) == (["odom"], 10)
    assert "/amcl_pose is left out" in notes


@pytest.mark.parametrize(
    ("topic", "make", "fallback"),
    [
        ("/arm/joint_trajectory", lambda k: trajectory(bevel=k), "hold"),
        ("/forward_position_controller/commands", array, "hold"),
        ("/forward_velocity_controller/commands", array, 0.0),
        ("/effort_controller/commands", array, 0.0),
        ("/motors/commands", array, "CHOOSE"),
    ],
)
def test_the_fallback_suits_the_command_or_is_left_to_be_chosen(draft, topic, make, fallback):
    parameters, notes = draft(STATES + each_step(topic, make))
    assert (parameters["fallback"], parameters["autostart"]) == (fallback, False)
    assert parameters["model"] == "robot.safetensors"
    assert ("Choose the `fallback`" in notes) == (fallback == "CHOOSE")


def test_the_pose_of_an_arms_tip_does_not_make_it_a_base(draft):
    commands = each_step("/arm/joint_trajectory", lambda k: trajectory(hip=k))
    parameters, _ = draft(STATES + each_step("/tip", pose_stamped) + commands)
    assert "path_x" not in parameters
    assert list(parameters["inputs"]) == ["joint_states", "tip"]


def scans(topic):
    fields = (0.0, 1.0, 1.0, 0.0, 0.1, 0.1, 3.0, np.ones(2, "f4"), np.zeros(0, "f4"))
    return each_step(topic, lambda k: message("sensor_msgs/LaserScan", stamp("laser"), *fields))


def test_a_base_with_a_laser_is_offered_a_footprint(draft, tmp_path):
    events = each_step("/odom", odometry) + each_step("/cmd_vel", twist)
    parameters, notes = draft(events + scans("/front/ranges"))
    assert parameters["scan_topic"] == "/front/ranges" and "set `footprint`" in notes
    assert not {"footprint", "nav2"} & parameters.keys()
    file = tmp_path / "draft.yaml"
    file.write_text(file.read_text().replace("# footprint:", "footprint:"))
    assert read_parameters(file)["footprint"] == 0.2


@pytest.mark.parametrize("has_controllers_topic", [True, False])
def test_a_robot_that_runs_nav2_gets_the_controllers_place(draft, tmp_path, has_controllers_topic):
    def corners(k):
        polygon = message("geometry_msgs/Polygon", [message("geometry_msgs/Point32", k, k, 0)])
        return message("geometry_msgs/PolygonStamped", stamp("odom"), polygon)

    events = each_step("/odom", odometry) + each_step("/cmd_vel", twist) + scans("/scan")
    events += each_step("/local_costmap/published_footprint", corners)[::2]
    events += each_step("/cmd_vel_smoothed", twist)
    events += each_step("/cmd_vel_nav", twist) * has_controllers_topic
    parameters, notes = draft(events)
    assert parameters["nav2"] and "footprint" not in notes
    assert (list(parameters["inputs"]), parameters["control_rate"]) == (["odom"], 10)
    assert (parameters["command"]["topic"] == "/cmd_vel_nav") == has_controllers_topic
    assert ("record that topic too" in notes) != has_controllers_topic


@pytest.mark.parametrize("command", ["/cmd_vel", "/cmd_vel_nav"])
def test_a_draft_trains_its_own_model_and_then_configures_the_node(
    draft, tmp_path, monkeypatch, command
):
    monkeypatch.chdir(tmp_path)
    steps = [(k / 10, "/odom", odometry(k)) for k in range(300)]
    draft(steps + [(k / 10 + 0.01, command, twist(k % 5 - 2)) for k in range(300)])
    small = ["--out", "robot.safetensors", "--steps=1", "--width=8"]
    assert main(["train", "bag", "--config", "draft.yaml", *small]) == 0
    node = Configuration.from_values(read_parameters("draft.yaml"))
    assert (node.path_columns, node.heading_columns) == ([0, 1], [2, 3])
    assert node.parameters.nav2 == (command == "/cmd_vel_nav")
