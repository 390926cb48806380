"""Record the simulator's typed topics, train from the bag, and control it through the same file."""

from contextlib import ExitStack

import numpy as np
import pytest
from bag_writer import read, write_bag

from beamplan_ros.cli.main import main
from beamplan_ros.config.parameter_file import read_parameters
from beamplan_ros.ros.local_launch import private_domain, run_nodes

pytest.importorskip("rclpy")

from geometry_msgs.msg import Twist
from rclpy.serialization import serialize_message
from sensor_msgs.msg import JointState
from std_msgs.msg import Empty, Float64MultiArray

from beamplan_ros.ros.client import PlannerClient

STEPS, PERIOD = 200, 0.05  # Of a Pendulum episode.
CONFIG = """
/**:
  ros__parameters:
    control_rate: 20.0
    beam_width: 4
    horizon: 2
    inputs:
      joints:
        topic: /joint_states
        type: sensor_msgs/msg/JointState
        signals:
          angle: position[pivot]
          speed: velocity[pivot]
    state: [cos(angle), sin(angle), speed]
    command:
      topic: /cmd_vel
      type: geometry_msgs/msg/Twist
      signals:
        torque: angular.z
    action: [torque]
    reward:
      expression: -speed**2
    fallback: 0.0
"""


class Recorder:
    """Writes what `ros2 bag record --use-sim-time` would. In lockstep, a count tells the time."""

    def __init__(self, client):
        self.states, self.commands, self.resets = {}, [], []
        client.create_subscription(JointState, "/joint_states", self._on_state, 1000)
        client.create_subscription(Twist, "/cmd_vel", self.commands.append, 1000)
        client.create_subscription(Empty, "/reset", self.resets.append, 1000)

    def _on_state(self, state):
        seconds = state.header.stamp.sec + state.header.stamp.nanosec / 1e9
        self.states[round(seconds / PERIOD)] = state

    def write(self, path):
        topics = (
            ("/joint_states", "sensor_msgs/msg/JointState", self.states.items()),
            ("/cmd_vel", "geometry_msgs/msg/Twist", enumerate(self.commands)),
            (
                "/reset",
                "std_msgs/msg/Empty",
                ((STEPS * n, it) for n, it in enumerate(self.resets, 1)),
            ),
        )
        events = [
            (step * PERIOD, topic, (kind, serialize_message(message)))
            for topic, kind, messages in topics
            for step, message in messages
        ]
        return write_bag(path, events)


def record_braking(values, path, episodes):
    """A noisy teacher brakes the pendulum until it hangs still."""
    random = np.random.default_rng(0)
    with private_domain(), run_nodes(values, "simulator"), PlannerClient() as client:
        recorder = Recorder(client)
        commands = client.create_publisher(Twist, "/cmd_vel", 1)
        client.until(lambda: commands.get_subscription_count() == 2)
        for step in range(episodes * STEPS - 1):
            state, command = client.until(lambda step=step: recorder.states.get(step)), Twist()
            command.angular.z = float(np.clip(random.normal(-state.velocity[0], 0.3), -2, 2))
            commands.publish(command)
        client.until(lambda: len(recorder.commands) == episodes * STEPS - 1)
    return recorder.write(path)


def record_planner(values, path):
    """Return the bag of one episode under the planner, and the state vectors that it built."""
    built = []
    with private_domain(), PlannerClient() as client, ExitStack() as nodes:
        recorder = Recorder(client)
        client.create_subscription(Float64MultiArray, "/beamplan/state", built.append, 1000)
        # The first state is shown only once, so the planner must know its listener by then.
        nodes.enter_context(run_nodes(values, "planner"))
        client.until(lambda: client.planner and client.count_publishers("/beamplan/state"))
        nodes.enter_context(run_nodes(values, "simulator"))
        client.until(lambda: recorder.states and built)
        client.until(lambda: client.count_publishers("/cmd_vel") and client.transition("activate"))
        client.until(lambda: min(len(recorder.commands), len(recorder.states)) >= STEPS)
        client.until(lambda: recorder.resets)  # Or the next episode's first state would count.
        client.until(lambda: len({tuple(it.data) for it in built}) >= STEPS)
    return recorder.write(path), list(dict.fromkeys(tuple(it.data) for it in built))


def test_one_file_trains_from_a_bag_and_controls_the_robot_that_it_recorded(tmp_path):
    config, model = tmp_path / "robot.yaml", tmp_path / "robot.safetensors"
    config.write_text(CONFIG)
    values = {**read_parameters(config), "lockstep": True, "use_sim_time": True}
    lessons = record_braking(values, tmp_path / "lessons", episodes=5)
    training = ["--config", str(config), "--out", str(model), "--steps", "150", "--width", "32"]
    assert main(["train", str(lessons), *training]) == 0

    live = {**values, "model": str(model), "seed": 100, "episodes": 1, "autostart": False}
    bag, built = record_planner(live, tmp_path / "live")
    states = read(bag, read_parameters(config)).episodes[0].states
    assert np.array_equal(states, np.float32(built[:STEPS]))
    # With no torque this pendulum would swing for ever: it has no friction.
    assert np.abs(states[:20, 2]).max() > 2
    assert np.abs(states[-20:, 2]).max() < 1
