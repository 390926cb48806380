import pytest
import yaml
from bag_writer import (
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

from beamplan_ros.data.bags.draft import draft_parameters
from beamplan_ros.data.bags.survey import survey_bag
from beamplan_ros.signals.parameter_file import read_parameters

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
