"""Small bags for tests, written by rosbags. Times are in seconds."""

import numpy as np
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from beamplan_ros.data.options import ReadOptions
from beamplan_ros.data.readers import read_logs

STORE = get_typestore(Stores.ROS2_JAZZY)
EPOCH_NS = 1_700_000_000 * 10**9
JOINT_ROBOT = {
    "control_rate": 10.0,
    "inputs.joints.topic": "/joint_states",
    "inputs.joints.type": "sensor_msgs/msg/JointState",
    "inputs.joints.signals.hip": "position[hip]",
    "inputs.joints.signals.knee": "position[knee]",
    "state": ["hip", "knee"],
    "command.topic": "/cmd_vel",
    "command.type": "geometry_msgs/msg/TwistStamped",
    "command.signals.forward": "linear.x",
    "action": ["forward"],
}


def message(kind, /, *values, **fields):
    return STORE.types[kind.replace("/", "/msg/")](*values, **fields)


def header(seconds=0):
    return message("std_msgs/Header", message("builtin_interfaces/Time", seconds, 0), "")


def joint_state(effort=(), stamp=0, **positions):
    values = np.array([*positions.values()], float), np.zeros(0), np.array(effort, float)
    return message("sensor_msgs/JointState", header(stamp), list(positions), *values)


def twist(forward, stamped=False):
    vectors = (message("geometry_msgs/Vector3", x, 0.0, 0.0) for x in (float(forward), 0.0))
    plain = message("geometry_msgs/Twist", *vectors)
    return message("geometry_msgs/TwistStamped", header(), plain) if stamped else plain


def array(*values):
    layout = message("std_msgs/MultiArrayLayout", [], 0)
    return message("std_msgs/Float64MultiArray", layout, np.array(values, float))


def number(value):
    return message("std_msgs/Float64", float(value))


def clock(seconds):
    stamp = message("builtin_interfaces/Time", *divmod(round(seconds * 1e9), 10**9))
    return message("rosgraph_msgs/Clock", stamp)


def transforms(**places):
    """A /tf message that puts each child frame at its x."""
    upright = message("geometry_msgs/Quaternion", 0.0, 0.0, 0.0, 1.0)
    poses = (message("geometry_msgs/Transform", twist(x).linear, upright) for x in places.values())
    frames = zip(places, poses, strict=True)
    stamped = [message("geometry_msgs/TransformStamped", header(), *frame) for frame in frames]
    return message("tf2_msgs/TFMessage", stamped)


def trajectory(**positions):
    values = np.array([*positions.values()], float), *[np.zeros(0)] * 3
    duration = message("builtin_interfaces/Duration", 1, 0)
    point = message("trajectory_msgs/JointTrajectoryPoint", *values, duration)
    return message("trajectory_msgs/JointTrajectory", header(), list(positions), [point])


def joint_run(steps=30, start=0.0, stamped=False):
    """At step k the hip is at k and the knee at -k, and 5 ms later 100 + k is commanded."""
    return [
        event
        for k in range(steps)
        for event in (
            (start + k / 10, "/joint_states", joint_state(hip=k, knee=-k)),
            (start + k / 10 + 0.005, "/cmd_vel", twist(100 + k, stamped)),
        )
    ]


def write_bag(path, events, storage="mcap", store=STORE, compression=None, sort=True):
    """`events` are (time, topic, message), where a message may also be (type, raw bytes)."""
    writer = Writer(path, version=8, storage_plugin=StoragePlugin[storage.upper()])
    if compression:
        writer.set_compression(*compression)
    connections = {}
    with writer:
        for time, topic, content in sorted(events, key=lambda event: event[0]) if sort else events:
            if not isinstance(content, tuple):
                content = content.__msgtype__, store.serialize_cdr(content, content.__msgtype__)
            kind, raw = content
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, kind, typestore=store)
            writer.write(connections[topic], EPOCH_NS + round(time * 1e9), raw)
    return path


def read(path, parameters=JOINT_ROBOT, **more):
    return read_logs([path], ReadOptions.from_parameters({**parameters, **more}))
