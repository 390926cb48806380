"""Frames, joints and infinite ranges as the live node meets them, and trajectories as commands."""

import math
from types import SimpleNamespace

import pytest
from bag_writer import JOINT_ROBOT, joint_state, trajectory, transforms

from beamplan_ros.config.fields import Field
from beamplan_ros.config.mapping import Mapping
from beamplan_ros.config.sampler import Sampler
from beamplan_ros.errors import InputError
from beamplan_ros.expressions import Expression


def live(**changes):
    """Return a function that takes a message and gives the state."""
    mapping = Mapping.from_parameters({**JOINT_ROBOT, **changes})
    sampler = Sampler(mapping, 2)

    def receive(message):
        sampler.receive(mapping.inputs[0], message, 0)
        return (sample := sampler.sample()) and sample.state.tolist()

    return receive


def test_each_frame_is_held_until_its_own_next_message():
    paths = {
        f"inputs.joints.signals.{it}": f"transforms[{it}].transform.translation.x"
        for it in ("hip", "knee")
    }
    receive = live(**paths)
    assert receive(transforms(hip=1, wheel=9)) is None
    assert receive(transforms(**{"wheel": 9, "/knee": 2})) == [1, 2]
    assert receive(transforms(wheel=8)) == [1, 2]


def test_joint_names_are_found_above_the_array():
    state = SimpleNamespace(joint_names=["hip", "7"], feedback=trajectory(a=1, b=2).points[0])
    paths = ("feedback.positions[hip]", "feedback.positions['7']", "feedback.positions[toe]")
    assert [Field(path).read(state) for path in paths] == [1, 2, None]
    with pytest.raises(InputError, match="no names for the elements"):
        Field("positions[hip]").read(state.feedback)


def test_once_an_index_has_changed_its_joint_no_message_is_used():
    receive = live(**{"inputs.joints.signals.hip": "position[0]"})
    assert (
        receive(joint_state(hip=1, knee=2)) == receive(joint_state(hip=1, toe=3, knee=2)) == [1, 2]
    )
    for message in (joint_state(knee=2, hip=1), joint_state(hip=1, knee=2)):
        with pytest.raises(InputError, match=r"in place of the index, as in \[hip\]"):
            receive(message)


def test_an_infinity_may_enter_an_expression_but_never_the_state():
    receive = live(state=["min(hip, 3.5)", "2 * knee"])
    assert receive(joint_state(hip=math.inf, knee=1)) == [3.5, 2]
    with pytest.raises(InputError, match="NaN"):
        receive(joint_state(hip=math.nan, knee=1))
    with pytest.raises(InputError, match="not finite"):
        receive(joint_state(hip=1, knee=math.inf))
    with pytest.raises(InputError, match="is inf"):
        live()(joint_state(hip=math.inf, knee=1))


def test_known_names_stand_whole_in_an_expression():
    expression = Expression("pose.x2 / pose.x - /odom/v", known=["pose.x", "pose.x2", "/odom/v"])
    assert expression({"pose.x": 2.0, "pose.x2": 8.0, "/odom/v": 1.0}) == 3


def send(paths, **more):
    """Return a JointTrajectory of the values 1, 2, ... as the controller would get it."""
    serialization = pytest.importorskip("rclpy.serialization")
    kind = pytest.importorskip("trajectory_msgs.msg").JointTrajectory
    signals = {f"command.signals.u{i}": f"points[0].{path}" for i, path in enumerate(paths)}
    action = [f"u{i}" for i in range(len(paths))]
    parameters = {"command.type": "trajectory_msgs/JointTrajectory", "action": action, **signals}
    command = Mapping.from_parameters({**parameters, **more}).command
    now = type(kind().header.stamp)(sec=50)
    sent = command.fill(kind(), range(1, len(paths) + 1), now)
    return serialization.deserialize_message(serialization.serialize_message(sent), kind)


@pytest.mark.parametrize(
    ("more", "nanoseconds"),
    [({"control_rate": 20.0}, 50_000_000), ({"command.time_from_start": 1.25}, 1_250_000_000)],
)
def test_a_trajectory_is_one_point_that_the_controller_accepts(more, nanoseconds):
    sent = send(["positions[wrist]", "positions[elbow]"], **more)
    (point,) = sent.points
    assert (sent.joint_names, list(point.positions)) == (["wrist", "elbow"], [1, 2])
    # It rejects a stamped trajectory that ends in the past, and a last point that moves.
    assert (sent.header.stamp.sec, sent.header.stamp.nanosec) == (0, 0)
    assert [*point.velocities, *point.accelerations, *point.effort] == []
    assert point.time_from_start.sec * 10**9 + point.time_from_start.nanosec == nanoseconds


@pytest.mark.parametrize(
    ("paths", "cause"),
    [
        (["positions[0]"], "must name its joints"),
        (["positions[a]", "positions[b]", "velocities[a]"], "'velocities' must be commanded"),
        (["positions[a]", "velocities[b]"], "for every joint"),
    ],
)
def test_a_trajectory_that_the_controller_would_reject_is_refused(paths, cause):
    with pytest.raises(InputError, match=cause):
        send(paths)
