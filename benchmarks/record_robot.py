"""Record a bag of a simulated robot, on the topics of its shipped parameter file.

python benchmarks/record_robot.py turtlebot turtlebot_bag    # half an hour with a joystick
python benchmarks/record_robot.py arm arm_bag                # 50 demonstrations
"""

import argparse
from pathlib import Path

from rclpy.serialization import serialize_message
from rclpy.time import Time
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from beamplan_ros.config.mapping import Mapping
from beamplan_ros.config.parameter_file import read_parameters
from beamplan_ros.ros.node_utils import message_class
from beamplan_ros.ros.simulated_robot import Sensors
from beamplan_ros.sim.arm import Arm, demonstration
from beamplan_ros.sim.base import Base, joystick

CONFIG = Path(__file__).parent.parent / "config"
ROBOTS = {  # Its file, its time step, and its episodes of observations and commands.
    "turtlebot": ("turtlebot3.yaml", Base.dt, lambda seed: [joystick(Base(), 18_000, seed)]),
    "arm": (
        "arm.yaml",
        Arm.dt,
        lambda seed: (demonstration(Arm(), 50 * seed + i) for i in range(50)),
    ),
}
PAUSE_NS, ANSWER_NS = 3 * 10**9, 2 * 10**6


def messages(mapping, episodes, period_ns):
    """Yield each message's topic, its time and the message."""
    command, now_ns, sensors = mapping.command, 1_700_000_000 * 10**9, None
    for episode in episodes:
        for observation, action in episode:
            sensors, stamp = (
                sensors or Sensors(mapping, observation),
                Time(nanoseconds=now_ns).to_msg(),
            )
            for source, sensed in zip(
                mapping.inputs, sensors.messages(observation, stamp), strict=True
            ):
                yield source, now_ns, sensed
            yield (
                command,
                now_ns + ANSWER_NS,
                command.fill(message_class(command.type)(), action, stamp),
            )
            now_ns += period_ns
        now_ns += PAUSE_NS


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("robot", choices=ROBOTS)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=1000)
    arguments = parser.parse_args()
    config, time_step, episodes = ROBOTS[arguments.robot]
    mapping = Mapping.from_parameters(read_parameters(CONFIG / config))
    types = get_typestore(Stores.ROS2_JAZZY)
    with Writer(arguments.out, version=9, storage_plugin=StoragePlugin.MCAP) as bag:
        topics = {
            it: bag.add_connection(it.topic, it.type, typestore=types)
            for it in (*mapping.inputs, mapping.command)
        }
        for source, time_ns, it in messages(
            mapping, episodes(arguments.seed), round(time_step * 1e9)
        ):
            bag.write(topics[source], time_ns, serialize_message(it))


if __name__ == "__main__":
    main()
