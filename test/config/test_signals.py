import math
from types import SimpleNamespace

import numpy as np
import pytest
from bag_writer import JOINT_ROBOT, array, joint_state, message, number
from hypothesis import given
from hypothesis import strategies as st

from beamplan_ros.config.fields import Field
from beamplan_ros.config.mapping import Mapping
from beamplan_ros.config.sampler import Sampler
from beamplan_ros.errors import InputError
from beamplan_ros.expressions import Expression, Formula


def mapping(**changes):
    return Mapping.from_parameters({**JOINT_ROBOT, **changes})


def model(state, action):
    return SimpleNamespace(state_names=state, action_names=action)


@given(st.floats(-3, 3), st.floats(-1.5, 1.5), st.floats(-3, 3))
def test_a_quaternion_gives_back_its_roll_pitch_and_yaw(roll, pitch, yaw):
    (cr, cp, cy), (sr, sp, sy) = (f(np.array([roll, pitch, yaw]) / 2) for f in (np.cos, np.sin))
    parts = (
        sr * cp * cy - cr * sp * sy,
        cr * sp * cy + sr * cp * sy,
        cr * cp * sy - sr * sp * cy,
        cr * cp * cy + sr * sp * sy,
    )
    pose = SimpleNamespace(q=message("geometry_msgs/Quaternion", *parts))
    found = [Field(f"{angle}(q)").read(pose) for angle in ("roll", "pitch", "yaw")]
    assert found == pytest.approx([roll, pitch, yaw], abs=1e-9)

    names = ["qx", "qy", "qz", "qw"]
    operations = {it: getattr(np, it) for it in ("add", "subtract", "multiply", "sqrt")}
    for angle, value in {"roll": roll, "pitch": pitch, "yaw": yaw}.items():
        text = f"{angle}(qx, qy, qz, qw)"
        assert Expression(text)(dict(zip(names, parts, strict=True))) == pytest.approx(
            value, abs=1e-9
        )
        formula = Formula(names, [angle], text, [])
        results = formula.evaluate(parts, [], {**operations, "atan2": np.arctan2})
        assert results[formula.cost] == pytest.approx(value, abs=1e-9)


def test_an_angle_of_four_signals_needs_a_quaternion_with_w_last():
    assert np.isnan(Expression("yaw(a, b, c, d)")(dict.fromkeys("abcd", 0.0)))
    assert Expression("yaw(0, 0, z, w) - yaw").names == ["yaw", "z", "w"]
    with pytest.raises(InputError, match="order x, y, z, w"):
        Expression("yaw(q.w, q.x, q.y, q.z)", known=["q.w", "q.x", "q.y", "q.z"])
    with pytest.raises(InputError, match="a quaternion's x, y, z and w"):
        Expression("yaw(z, w)")


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("postion[hip]", "Did you mean 'position'"),
        ("effort[hip]", "'effort' is empty"),
        ("position[5]", "has only 2 values"),
        ("position", "not one number"),
        ("header.frame_id", "not one number"),
        ("position[knee]", "NaN"),
        ("__class__", "not a field"),
        ("position[hip] * 2", "Arithmetic belongs in `state`"),
    ],
)
def test_an_unusable_field_names_its_cause(path, cause):
    with pytest.raises(InputError, match=cause):
        Field(path).read(joint_state(hip=1, knee=math.nan))


def test_a_quaternion_of_zeros_is_not_a_heading_of_zero():
    imu = SimpleNamespace(q=message("geometry_msgs/Quaternion", 0.0, 0.0, 0.0, 0.0))
    with pytest.raises(InputError, match="unit length"):
        Field("yaw(q)").read(imu)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-a**2 - 0.5 * abs(b)", lambda a, b: -(a**2) - 0.5 * abs(b)),
        ("1 if -1 < a < 1 and not b > 0 else -5", lambda a, b: 1 if -1 < a < 1 and b <= 0 else -5),
        ("(a > 0) + (b > 0) - (a > 1 or b > 1)", lambda a, b: (a > 0) + (b > 0) - (max(a, b) > 1)),
        ("min(a, b, 0.5) + hypot(a, b)", lambda a, b: min(a, b, 0.5) + math.hypot(a, b)),
        ("wrap(3 * a + pi)", lambda a, b: math.remainder(3 * a + math.pi, math.tau)),
    ],
)
def test_an_expression_means_the_same_on_numbers_and_on_columns(text, expected):
    pairs = np.random.default_rng(0).uniform(-2, 2, (50, 2))
    wanted = pytest.approx([expected(a, b) for a, b in pairs.tolist()])
    assert Expression(text)({"a": pairs[:, 0], "b": pairs[:, 1]}).tolist() == wanted
    assert [float(Expression(text)({"a": a, "b": b})) for a, b in pairs.tolist()] == wanted


@pytest.mark.parametrize(
    "text",
    ["__import__('os')", "a.real", "'a' * 9", "[a]", "a ^ 2", "sin(a, b)", "a +", "", "-" * 1900],
)
def test_anything_but_arithmetic_is_refused(text):
    with pytest.raises(InputError, match="not a usable expression"):
        Expression(text)


def test_a_signal_keeps_signed_zeros_large_values_and_long_sums():
    assert Expression("atan2(-a, -1)")({"a": 0.0}) == -math.pi
    assert Expression("hypot(a, 0)")({"a": 1e200}) == 1e200
    assert Expression("+".join(["a"] * 150))({"a": 1.0}) == 150


def test_a_misspelt_function_is_named_with_the_nearest():
    with pytest.raises(InputError, match="Did you mean 'sqrt'"):
        Expression("sqr(a)")


def test_a_huge_power_overflows_instead_of_running_for_ever():
    assert Expression("9 ** 9 ** 9 ** 9")({}) == math.inf


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"command.topc": "/x"}, "Did you mean 'command.topic'"),
        ({"inputs.joints.typ": "x"}, "Did you mean 'inputs.joints.type'"),
        ({"inputs.joints.type": None}, "inputs.joints.type is missing"),
        ({"state": ["hips"]}, "Did you mean 'hip'"),
        ({"state": ["hip", "forward"]}, "gives the signal 'forward'"),
        ({"state": None}, "`state` is missing"),
        ({"state": ["hip", "hip"]}, "twice: hip"),
        ({"state": [True]}, "list of names"),
        ({"action": ["turn"]}, "must name the same values"),
        ({"inputs.joints.signals.forward": "position[0]"}, "twice: forward"),
        ({"reward.topic": "r", "reward.expression": "hip"}, "not both"),
        ({"reward.combine": "average"}, "sum, mean, last"),
        ({"command.timeout": 0}, "positive number"),
    ],
)
def test_a_mistaken_mapping_names_its_cause(changes, cause):
    with pytest.raises(InputError, match=cause):
        mapping(**changes)


def test_a_model_of_other_signals_is_refused_with_the_difference():
    with pytest.raises(InputError, match="value 0 is 'knee' in the model and 'hip' here"):
        mapping().check_model(model(["knee", "hip"], ["forward"]))
    with pytest.raises(InputError, match="3 values against 2"):
        mapping().check_model(model(["state_0", "state_1", "state_2"], ["forward"]))
    mapping().check_model(model(["state_0", "state_1"], ["action_0"]))
    mapping(state=["atan2( hip,knee )"]).check_model(model(["atan2(hip, knee)"], ["forward"]))


def test_the_sampler_holds_each_joint_and_reports_the_oldest():
    robot = mapping()
    sampler, (joints,) = Sampler(robot, 2), robot.inputs
    sampler.receive(joints, joint_state(hip=1), 10)
    assert (sampler.sample(), sampler.missing()) == (None, ["knee on /joint_states"])
    sampler.receive(joints, joint_state(gripper=9, knee=2), 20)
    with pytest.raises(InputError, match="NaN"):
        sampler.receive(joints, joint_state(hip=5, knee=math.nan), 30)
    assert (sampler.sample().state.tolist(), sampler.sample().received_ns) == ([1, 2], 10)


def test_an_array_of_the_wrong_length_is_refused():
    default = Mapping.from_parameters({})
    with pytest.raises(InputError, match="2 values, and 3 are expected"):
        Sampler(default, 3).receive(default.inputs[0], array(1, 2), 0)


@pytest.mark.parametrize(("how", "expected"), [("sum", 9), ("mean", 3), ("last", 6)])
def test_rewards_between_two_ticks_become_one(how, expected):
    sampler = Sampler(Mapping.from_parameters({"reward.combine": how}), 1)
    for value in (1, 2, 6):
        sampler.receive_reward(number(value))
    assert [sampler.take_reward(None, None) for _ in range(2)] == [expected, None]


@pytest.mark.parametrize(
    ("kind", "paths", "written"),
    [
        ("std_msgs/Float64MultiArray", (), lambda it: list(it.data)),
        ("geometry_msgs/Twist", ("angular.z", "linear.x"), lambda it: [it.angular.z, it.linear.x]),
        (
            "geometry_msgs/TwistStamped",
            ("twist.linear.x", "linear.y"),
            lambda it: [it.twist.linear.x, it.twist.linear.y],
        ),
        (
            "sensor_msgs/JointState",
            ("effort[wrist]", "effort[elbow]"),
            lambda it: [it.effort[it.name.index(joint)] for joint in ("wrist", "elbow")],
        ),
    ],
)
def test_a_command_survives_serialization_and_reads_back(kind, paths, written):
    serialization = pytest.importorskip("rclpy.serialization")
    package, name = kind.split("/")
    message_class = getattr(pytest.importorskip(f"{package}.msg"), name)
    signals = {f"command.signals.{key}": path for key, path in zip("ba", paths, strict=False)}
    parameters = {"command.type": kind, "action": ["b", "a"], **signals}
    command = Mapping.from_parameters(parameters).command
    sent = command.fill(message_class(), [1, np.float32(-2.5)])
    got = serialization.deserialize_message(serialization.serialize_message(sent), message_class)
    assert written(got) == command.read(got, 2).tolist() == [1, -2.5]
