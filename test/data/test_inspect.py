import json
import re
from pathlib import Path

import numpy as np
import pytest
from bag_writer import array, header, joint_run, message, twist, write_bag

from beamplan_ros.cli.main import main
from beamplan_ros.config.parameter_file import read_parameters
from beamplan_ros.control.configuration import Configuration
from beamplan_ros.models.info import read_info

CONFIGS = Path(__file__).parents[2] / "config"


@pytest.fixture
def inspect(capsys):
    def inspect(*arguments):
        assert main(["inspect", *map(str, arguments), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return inspect


def joints(**values):
    positions = np.array([*values.values()], float)
    return message(
        "sensor_msgs/JointState", header(), list(values), positions, positions, np.zeros(0)
    )


def odometry(x):
    point = message("geometry_msgs/Point", x, 0.0, 0.0)
    pose = message("geometry_msgs/Pose", point, message("geometry_msgs/Quaternion", 0, 0, 0.6, 0.8))
    placed = message("geometry_msgs/PoseWithCovariance", pose, np.zeros(36))
    moving = message("geometry_msgs/TwistWithCovariance", twist(0.2), np.zeros(36))
    return message("nav_msgs/Odometry", header(), "base", placed, moving)


def test_only_a_model_with_a_reward_shows_its_auto_caution(capsys):
    assert main(["inspect", "hopper"]) == 0
    shown = re.search(r"caution +(\S+)", capsys.readouterr().out)[1]
    assert float(shown) == read_info("hopper").profile.caution
    assert main(["inspect", "arm"]) == 0
    assert "caution" not in capsys.readouterr().out


def test_a_table_is_summed_up_with_its_ranges_and_constant_signals(inspect, tmp_path):
    (tmp_path / "log.csv").write_text("t,a,b,u,r\n0,1,7,0,1\n1,2,7,1,2\n2,6,7,0,3\n")
    found = inspect(
        tmp_path / "log.csv", "--state", "max(a, 0),b", "--action", "u", "--reward", "r"
    )
    keys = ("episodes", "steps", "state_dim", "action_dim", "mean_return", "constant")
    assert [found[key] for key in keys] == [1, 3, 2, 1, 6, ["b"]]
    assert found["signals"][0] == {
        "name": "max(a, 0)",
        "part": "state",
        "min": 1,
        "mean": 3,
        "max": 6,
    }


def test_a_table_without_named_columns_lists_them_and_exits_with_2(tmp_path, capsys):
    (tmp_path / "log.csv").write_text("t,a,u\n0,1,2\n1,2,3\n")
    assert main(["inspect", str(tmp_path / "log.csv")]) == 2
    assert "--action u. It has: t, a, u." in capsys.readouterr().err


def test_a_shipped_model_is_described(inspect):
    found = inspect("pendulum")
    assert (found["state_dim"], found["action_dim"], found["time_step"]) == (3, 1, 0.05)


def test_a_bag_without_a_mapping_gets_a_first_one_that_reads_it(inspect, tmp_path):
    events = [
        *joint_run(10),
        *joint_run(10, start=3),
        (0, "/camera", ("sensor_msgs/msg/Image", b"")),
    ]
    for time in np.arange(40) / 10:
        events += [(time, "/target", message("geometry_msgs/Point", 1.0, 2.0, 3.0))]
    bag = write_bag(tmp_path / "bag", events)
    found = inspect(bag)
    (topic,) = (topic for topic in found["topics"] if topic["name"] == "/joint_states")
    assert [topic["messages"], topic["rate"], topic["longest_gap"]] == pytest.approx([20, 10, 2.1])

    (tmp_path / "first.yaml").write_text(found["mapping"])
    mapped = inspect(bag, "--config", tmp_path / "first.yaml")
    assert (mapped["episodes"], mapped["steps"], mapped["time_step"]) == (2, 20, 0.1)
    names = "hip_position knee_position value_x value_y value_z forward turn"
    assert [signal["name"] for signal in mapped["signals"]] == names.split()


def test_a_misspelt_key_in_the_configuration_is_refused(tmp_path, capsys):
    (tmp_path / "robot.yaml").write_text("/**:\n  ros__parameters:\n    control_rat: 10.0\n")
    bag = write_bag(tmp_path / "bag", joint_run())
    assert main(["inspect", str(bag), "--config", str(tmp_path / "robot.yaml")]) == 2
    assert "control_rate" in capsys.readouterr().err


def turtlebot3(k):
    wheels = joints(wheel_right_joint=k, wheel_left_joint=-k)
    return {"/odom": odometry(k / 10), "/joint_states": wheels, "/cmd_vel": twist(k / 100)}


def arm(k):
    angles = joints(elbow_joint=3 * k, shoulder_lift_joint=2 * k, shoulder_pan_joint=k)
    return {"/joint_states": angles, "/forward_position_controller/commands": array(k, k, k)}


@pytest.mark.parametrize(
    ("robot", "rate", "highest"),
    [
        (turtlebot3, 10, [2, 0, 0.28, 0.96, 0.2, 0, 0, 20, 0.2, 0, 0.2]),
        (arm, 20, [20, 40, 60, 20, 40, 60, 20, 20, 20]),
    ],
)
def test_a_shipped_configuration_reads_its_robots_bag_and_suits_the_node(
    inspect, tmp_path, robot, rate, highest
):
    events = [(k / rate, *sent) for k in range(21) for sent in robot(k).items()]
    bag, model = str(write_bag(tmp_path / "bag", events)), str(tmp_path / "model.safetensors")
    config = str(CONFIGS / f"{robot.__name__}.yaml")
    found = inspect(bag, "--config", config)
    assert [signal["max"] for signal in found["signals"]] == pytest.approx(highest)
    assert (
        main(["train", bag, "--config", config, "--out", model, "--steps", "1", "--width", "8"])
        == 0
    )
    node = Configuration.from_values({**read_parameters(config), "model": model})
    assert (node.period_ns, node.parameters.autostart) == (10**9 // rate, False)


@pytest.mark.parametrize("namespace", ["", "/r1"])
def test_a_shipped_configuration_with_relative_topics_reads_any_namespace(
    inspect, tmp_path, namespace
):
    config = tmp_path / "robot.yaml"
    config.write_text((CONFIGS / "turtlebot3.yaml").read_text().replace("topic: /", "topic: "))
    events = [(k / 10, namespace + at, it) for k in range(21) for at, it in turtlebot3(k).items()]
    found = inspect(write_bag(tmp_path / "bag", events), "--config", config)
    assert (found["steps"], found["signals"][0]["max"]) == (21, 2)
