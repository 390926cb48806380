"""Choosing by name, infinite ranges, and topics that are not needed."""

import math
import sqlite3
import struct
from contextlib import closing

import numpy as np
import pytest
from bag_writer import (
    JOINT_ROBOT,
    STORE,
    header,
    joint_run,
    joint_state,
    message,
    read,
    trajectory,
    transforms,
    twist,
    write_bag,
)

from beamplan_ros.data.options import ReadOptions
from beamplan_ros.data.readers import read_logs
from beamplan_ros.errors import InputError

STEPS = list(range(30))
COMMANDS = joint_run()[1::2]


def sensor(topic, **signals):
    fields = {f"inputs.joints.signals.{name}": None for name in ("hip", "knee")}
    fields |= {f"inputs.joints.signals.{name}": path for name, path in signals.items()}
    return {**fields, "inputs.joints.topic": topic, "state": list(signals)}


def first_state(logs):
    (episode,) = logs.episodes
    return episode.states[:, 0].tolist()


def test_a_frame_is_chosen_by_name_and_an_index_that_changes_is_refused(tmp_path):
    events = [(k / 10, "/tf", transforms(base=k)) for k in STEPS]
    events += [(k / 7, "/tf", transforms(wheel=-1, caster=-2)) for k in range(20)]
    bag = write_bag(tmp_path / "bag", events + COMMANDS)
    path = "transforms[{}].transform.translation.x"
    assert first_state(read(bag, **sensor("/tf", pos=path.format("base")))) == STEPS
    with pytest.raises(InputError, match="'base' in some messages, and then 'wheel'"):
        read(bag, **sensor("/tf", pos=path.format(0)))


def test_an_index_is_read_while_its_joint_is_the_same_in_every_bag(tmp_path):
    swapped = [(k / 10, "/joint_states", joint_state(knee=-k, hip=k)) for k in STEPS]
    bags = [write_bag(tmp_path / "a", joint_run()), write_bag(tmp_path / "b", swapped + COMMANDS)]
    by_index = {**JOINT_ROBOT, **sensor("/joint_states", first="position[0]")}
    options = ReadOptions.from_parameters(by_index)
    assert first_state(read_logs(bags[:1], options)) == STEPS
    assert first_state(read_logs(bags[1:], options)) == [-k for k in STEPS]
    with pytest.raises(InputError, match="'hip' in an earlier log, and then 'knee'"):
        read_logs(bags, options)


def test_a_trajectorys_joints_are_read_by_name_in_any_order(tmp_path):
    goals = [trajectory(hip=k, knee=-k) if k % 2 else trajectory(knee=-k, hip=k) for k in STEPS]
    events = joint_run()[::2] + [(k / 10 + 0.01, "/cmd_vel", goals[k]) for k in STEPS]
    command = {
        "command.type": "trajectory_msgs/JointTrajectory",
        "command.signals.forward": "points[0].positions[hip]",
    }
    (episode,) = read(write_bag(tmp_path / "bag", events), **command).episodes
    assert episode.actions[:, 0].tolist() == STEPS


def test_an_infinite_range_is_kept_only_on_its_way_into_a_finite_result(tmp_path):
    def scan(front):
        ranges = np.float32([front])
        return message("sensor_msgs/LaserScan", header(), *[0.0] * 7, ranges, ranges)

    fronts = [math.inf if k < 20 else k / 10 for k in STEPS]
    events = [(k / 10, "/scan", scan(front)) for k, front in enumerate(fronts)]
    bag, mapping = (
        write_bag(tmp_path / "bag", events + COMMANDS),
        sensor("/scan", front="ranges[0]"),
    )
    clipped = read(bag, **{**mapping, "state": ["min(front, 4)"]})
    assert first_state(clipped) == pytest.approx([4] * 20 + fronts[20:])
    for state in ("front", "1 * front"):
        assert first_state(read(bag, **{**mapping, "state": [state]})) == pytest.approx(fronts[20:])


def write_mcap(path, events, schemas):
    """With no chunks or summary. `schemas` has a topic's type, language, text and encoding."""

    def sized(*parts):
        parts = (it if isinstance(it, bytes) else it.encode() for it in parts)
        return b"".join(struct.pack("<I", len(it)) + it for it in parts)

    records = [(1, sized("", ""))]
    for number, (topic, (*schema, encoding)) in enumerate(schemas.items(), start=1):
        key = struct.pack("<H", number)
        records += [(3, key + sized(*schema)), (4, key + key + sized(topic, encoding, ""))]
    for time, topic, it in events:
        raw = it if isinstance(it, bytes) else bytes(STORE.serialize_cdr(it, it.__msgtype__))
        head = struct.pack("<HIQQ", list(schemas).index(topic) + 1, 0, round(time * 1e9), 0)
        records.append((5, head + raw))
    body = (struct.pack("<BQ", kind, len(it)) + it for kind, it in [*records, (2, bytes(20))])
    path.write_bytes(b"\x89MCAP0\r\n" + b"".join(body) + b"\x89MCAP0\r\n")
    return path


def standard(kind):
    return kind, "ros2msg", STORE.generate_msgdef(kind, ros_version=2)[0], "cdr"


SCHEMAS = {
    "/joint_states": standard("sensor_msgs/msg/JointState"),
    "/cmd_vel": standard("geometry_msgs/msg/Twist"),
}


@pytest.mark.parametrize("topic", ["/other", "/clock", "/reward"])
@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (("acme/action/Lift_FeedbackMessage", "unknown", "", "cdr"), "does not define"),
        (("acme.Pose", "protobuf", b"\xff\xfe\x80", "protobuf"), "encoded as protobuf"),
        (("acme/msg/Odd", "ros2msg", "not a ] definition", "cdr"), "cannot be read"),
    ],
)
def test_a_foreign_topic_matters_only_if_it_is_mapped(tmp_path, topic, schema, cause):
    events = [(0, topic, b"\xff" * 9), *joint_run()]
    path = write_mcap(tmp_path / "run.mcap", events, {topic: schema, **SCHEMAS})
    assert first_state(read(path)) == STEPS
    with pytest.raises(InputError, match=cause):
        read(path, **sensor(topic, level="data"))


def test_a_topic_with_no_definition_does_not_stop_an_sqlite_bag(tmp_path):
    bag = write_bag(tmp_path / "bag", [*joint_run(), (0, "/tf", transforms(a=1))], "sqlite3")
    with closing(sqlite3.connect(bag / "bag.db3", isolation_level=None)) as database:
        database.execute("UPDATE message_definitions SET encoding = 'unknown' WHERE id = 2")
        database.execute("UPDATE topics SET offered_qos_profiles = '[' WHERE name = '/tf'")
    assert first_state(read(bag)) == STEPS


def test_idl_with_includes_and_guards_is_read(tmp_path):
    bodies = {
        "Twist": "geometry_msgs::msg::Vector3 linear; geometry_msgs::msg::Vector3 angular;",
        "Vector3": "double x; double y; double z;",
    }
    text = "".join(
        f"{'=' * 80}\nIDL: geometry_msgs/msg/{name}\n"
        f"// A comment.\n#ifndef {name}\n#include <a.idl>\n"
        f"module geometry_msgs {{ module msg {{ struct {name} {{ {body} }}; }}; }};\n#endif\n"
        for name, body in bodies.items()
    )
    schemas = {**SCHEMAS, "/cmd_vel": ("geometry_msgs/msg/Twist", "ros2idl", text, "cdr")}
    events = [*joint_run(), (9, "/cmd_vel", twist(0))]
    (episode,) = read(write_mcap(tmp_path / "run.mcap", events, schemas)).episodes
    assert episode.actions[:, 0].tolist() == [100 + k for k in STEPS]


RELATIVE = {**JOINT_ROBOT, "inputs.joints.topic": "joint_states", "command.topic": "cmd_vel"}


def under(namespace, events):
    return [(time, namespace + topic, content) for time, topic, content in events]


@pytest.mark.parametrize("namespace", ["", "/r1", "/fleet/r1"])
def test_relative_topics_are_read_from_the_one_namespace_that_has_them_all(tmp_path, namespace):
    rewards = [(k / 10 + 0.05, "/reward", message("std_msgs/Float64", float(k))) for k in range(30)]
    others = [(0, "/r2/cmd_vel", twist(-1)), (0, "/r2/reward", message("std_msgs/Float64", -1.0))]
    others += [(0, "/gripper/joint_states", joint_state(hip=-1, knee=-1))]
    bag = write_bag(tmp_path / "bag", under(namespace, joint_run() + rewards) + others)
    (episode,) = read(bag, RELATIVE).episodes
    assert episode.states[:, 0].tolist() == episode.rewards.tolist() == list(range(30))
    assert episode.actions[:, 0].tolist() == list(range(100, 130))


@pytest.mark.parametrize("other", ["", "/r1"])
def test_two_robots_in_one_bag_must_be_told_apart(tmp_path, other):
    bag = write_bag(tmp_path / "bag", under(other, joint_run()) + under("/r2", joint_run(20)))
    with pytest.raises(InputError, match=f"namespace: {other or '/'}, /r2.*'/r2/joint_states'"):
        read(bag, RELATIVE)
    full = {"inputs.joints.topic": "/r2/joint_states", "command.topic": "/r2/cmd_vel"}
    assert read(bag, **full).steps == 20


def test_one_robots_states_are_not_paired_with_anothers_commands(tmp_path):
    events = under("/r1", joint_run()[::2]) + under("/r2", joint_run()[1::2])
    with pytest.raises(InputError, match=r"No one namespace.*/r1/joint_states, /r2/cmd_vel"):
        read(write_bag(tmp_path / "bag", events), RELATIVE)
