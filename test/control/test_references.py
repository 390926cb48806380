"""References: Python's rows, and the node's timed trajectories."""

import numpy as np
import pytest
from base_rig import BaseRig, transform
from control_rig import INFO, MS, Rig
from rclpy.duration import Duration
from rclpy.time import Time
from sensor_msgs.msg import JointState
from trajectory_msgs.msg import (
    JointTrajectory,
    JointTrajectoryPoint,
    MultiDOFJointTrajectory,
    MultiDOFJointTrajectoryPoint,
)

from beamplan_ros import Planner, SearchSettings
from beamplan_ros.control.worker.protocol import decode, decode_situation, encode
from beamplan_ros.errors import InputError

ROS_NOW_S = 5000  # The stamps' clock is not the controller's.
ONE_JOINT = {
    "inputs.joints.topic": "joint_states",
    "inputs.joints.type": "sensor_msgs/msg/JointState",
    "inputs.joints.signals.state_0": "position[elbow]",
    "state": ["state_0"],
}


def trajectory(points, stamp_s=0, names=("wrist", "elbow")):
    """points: the time and the positions of each."""
    message = JointTrajectory(joint_names=list(names))
    message.header.stamp = Time(seconds=stamp_s).to_msg()
    for seconds, *positions in points:
        due = Duration(seconds=seconds).to_msg()
        message.points.append(JointTrajectoryPoint(positions=positions, time_from_start=due))
    return message


class JointRig(Rig):
    def __init__(self):
        super().__init__(info=INFO, **ONE_JOINT)
        self.run(0.0)

    def measure(self, value):
        self.receive(JointState(name=["elbow"], position=[float(value)]))

    def send(self, message):
        self.controller.receive_reference(message, ROS_NOW_S * 1000 * MS)

    @property
    def ahead(self):
        rows = self.situations[-1].reference
        return None if rows is None else rows[:, 0].tolist()


def test_a_trajectory_becomes_one_row_a_tick_and_then_a_goal():
    rig = JointRig()
    rig.send(trajectory([(0.0, 9.0, 0.0), (0.2, 9.0, 2.0)]))
    rig.run(0.0)
    assert rig.ahead[:5] == pytest.approx([0.5, 1, 1.5, 2, 2])
    sent = decode_situation(decode(encode("plan", situation=vars(rig.situations[-1]))))
    assert sent.reference[:, 0].tolist() == rig.ahead
    rig.run(0.0)
    assert rig.ahead[:3] == pytest.approx([1, 1.5, 2])
    rig.run(0.0, 0.0)
    assert (rig.ahead, rig.situations[-1].goal) == (None, [2.0])


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (trajectory([(0.0, 0.0, 0.0), (4.0, 0.0, 4.0)], ROS_NOW_S - 1), [1.05, 1.1]),
        (trajectory([(1.0, 0.0, 2.0)]), [0.1, 0.2]),
    ],
    ids=["begun a second ago", "from where the joint is"],
)
def test_it_is_taken_up_at_its_present_time(message, expected):
    rig = JointRig()
    rig.send(message)
    rig.run(0.0)
    assert rig.ahead[:2] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (trajectory([(1.0, 0.0, 1.0)], ROS_NOW_S - 3), "stale, since it ended 2 s ago"),
        (trajectory([(1.0, 0.0, 1.0)], ROS_NOW_S + 900), "only start in 900 s"),
        (trajectory([(1.0, 0.0, 1.0), (1.0, 0.0, 2.0)]), "must rise .* at point 1"),
        (trajectory([(1.0, 0.0, 1.0), (2.0, 0.0)]), "point 1 has 1 positions"),
        (trajectory([(1.0, 0.0, float("nan"))]), "must be finite"),
        (trajectory([(1.0, 0.0)], names=["wrist"]), "sets no value.* elbow"),
        (trajectory([(1.0, 0.0, 0.0)], names=["elbow"] * 2), "a joint twice"),
    ],
)
def test_a_bad_one_is_refused_with_its_cause_and_the_last_goes_on(message, cause):
    rig = JointRig()
    rig.send(trajectory([(1.0, 0.0, 2.0)]))
    with pytest.raises(InputError, match=cause):
        rig.send(message)
    rig.run(0.0)
    assert rig.ahead[:2] == pytest.approx([0.1, 0.2])


@pytest.mark.parametrize("end", [lambda rig: rig.send(trajectory([])), Rig.reset])
def test_an_empty_one_or_a_reset_leaves_no_goal_to_cut_across_to(end):
    rig = JointRig()
    rig.send(trajectory([(1.0, 0.0, 2.0)]))
    end(rig)
    task = rig.controller.task
    assert task.is_cancelled and task.goal is None


def test_a_goal_replaces_it():
    rig = JointRig()
    rig.send(trajectory([(1.0, 0.0, 2.0)]))
    rig.run(0.0)
    rig.controller.task.set_goal([2.0])
    rig.run(0.0)
    assert rig.ahead is None


def test_a_base_keeps_to_the_times_of_poses_in_another_frame():
    rig = BaseRig().started()
    rig.publish(transform("map", "odom", 5.0), static=True)
    message = MultiDOFJointTrajectory(joint_names=["base"])
    message.header.frame_id = "map"
    for seconds, x in ((4, 5.3), (8, 5.0)):  # Slowly there, and back.
        point = MultiDOFJointTrajectoryPoint(transforms=[transform("", "", x).transform])
        point.time_from_start.sec = seconds
        message.points.append(point)
    rig.controller.receive_reference(message, 0)
    assert not rig.run(0.2).has_reached
    assert rig.run(1.8).is_at(0.15, 0)
    assert rig.run(2).is_at(0.3, 0)
    assert rig.run(5).is_at(0, 0) and rig.has_reached


@pytest.mark.parametrize(
    ("goal", "cause"),
    [
        ([[0, 0], [0, 0]], r"\[K, 3\], not \[2, 2\]"),
        (np.zeros((0, 3)), r"not \[0, 3\]"),
        ([[0, 0, 0], [0, 0]], "rows of so many"),
        ([[0, 0, 0], [0, np.inf, 0]], "row 1 is not"),
        ([[0, 0, None], [0, None, None]], "same values free in row 1"),
    ],
)
def test_python_refuses_bad_rows(goal, cause):
    with pytest.raises(InputError, match=cause):
        Planner.load("pendulum", SearchSettings(2, 2, "goal")).step([1, 0, 0], goal=goal)


def test_rows_that_all_agree_are_a_plain_goal():
    planner, goal = Planner.load("turtlebot", SearchSettings(16)), [0.5, 0.3, *[None] * 6]
    plain = planner.step([0, 0, 1, 0, 0, 0, 0, 0], goal=goal)
    planner.reset()
    assert planner.step([0, 0, 1, 0, 0, 0, 0, 0], goal=[goal] * 3).score == plain.score
