"""A Gymnasium task on the planner's topics, in real time or in lockstep."""

import json
import math
from typing import Any

from geometry_msgs.msg import PoseStamped
from rclpy.executors import Executor
from rclpy.time import Time
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import LaserScan
from std_msgs.msg import Empty, Float64, String

from beamplan_ros.config.mapping import Mapping
from beamplan_ros.config.parameters.nodes import SimulatorParameters
from beamplan_ros.errors import InputError
from beamplan_ros.ros import executor
from beamplan_ros.ros.node_utils import STEADY, StandaloneNode, message_class, resolved
from beamplan_ros.ros.parameters import declare
from beamplan_ros.ros.simulated_robot import Sensors, Task

REPORT_INTERVAL_S = 0.25


class SimulatorNode(StandaloneNode):
    """The robot holds still until its first command. In real time it then never waits again."""

    def __init__(self) -> None:
        super().__init__("beamplan_simulator")
        values = declare(self, SimulatorParameters)
        self._settings = SimulatorParameters.from_values(values)
        mapping = Mapping.from_parameters(values)
        self._task = Task(self._settings)
        self._command = mapping.command
        self._sensors = Sensors(mapping, self._task.observation)
        if len(mapping.formulas.action) not in (0, self._task.action_dim):
            raise InputError(f"`action` must list the task's {self._task.action_dim} values.")
        self._steps = self._steps_reported = self._steps_without_command = 0
        self._commanded = False  # Since the last step.
        self._began_ns: int | None = None

        self._states = [
            self.create_publisher(message_class(source.type), resolved(self, source.topic), 10)
            for source in mapping.inputs
        ]
        reward_topic = resolved(self, mapping.reward_topic or "reward")
        self._rewards = self.create_publisher(Float64, reward_topic, 100)
        self._resets = self.create_publisher(Empty, "reset", 10)
        robot = self._task.robot
        self._goals = hasattr(robot, "goal") and self.create_publisher(PoseStamped, "goal_pose", 1)
        self._scans = hasattr(robot, "ranges") and self.create_publisher(LaserScan, "scan", 1)
        self._status = self.create_publisher(String, "~/status", 1)
        self.create_subscription(
            message_class(self._command.type),
            resolved(self, self._command.topic),
            self._on_command,
            1,
        )
        self.create_timer(REPORT_INTERVAL_S, self._report, clock=STEADY)
        if self._settings.lockstep:
            self._clocks = self.create_publisher(Clock, "/clock", 1)
        else:
            self._timer = self.create_timer(
                self._task.period_ns / 1e9, self._keep_time, clock=STEADY
            )

    def spin_once(self, stock: Executor) -> None:
        executor.spin_once(self, stock)

    @property
    def _finished(self) -> bool:
        return 0 < self._settings.episodes <= len(self._task.returns)

    def _on_command(self, message: Any) -> None:
        try:
            self._task.action = self._command.read(message, self._task.action_dim)
        except InputError as error:
            self.get_logger().warning(f"Ignoring a command. {error}", throttle_duration_sec=10.0)
            return
        self._commanded = True
        if self._settings.lockstep and not self._finished:
            self._step()
            self._publish_state()

    def _keep_time(self) -> None:
        now_ns, period_ns = STEADY.now().nanoseconds, self._task.period_ns
        if self._began_ns is None and self._commanded:
            # On the timer's own grid, with a margin, however late this call is.
            next_ns = now_ns + (self._timer.time_until_next_call() or 0)
            self._began_ns = next_ns - 2 * period_ns - period_ns // 10
        if self._began_ns is not None:
            # Steps that this process was too late for are made up: the world does not wait.
            due = (now_ns - self._began_ns) // period_ns
            if due == self._steps:
                return
            while self._steps < due and not self._finished:
                self._step()
        self._publish_state()

    def _step(self) -> None:
        self._steps += 1
        self._steps_without_command += not self._commanded
        self._commanded = False
        reward, restarted = self._task.step()
        self._rewards.publish(Float64(data=reward))
        if restarted:
            self._resets.publish(Empty())
            self._publish_goal()
            self._publish_status()

    def _publish_state(self) -> None:
        if self._settings.lockstep:
            stamp = Time(nanoseconds=self._steps * self._task.period_ns).to_msg()
            self._clocks.publish(Clock(clock=stamp))
        else:
            stamp = self.get_clock().now().to_msg()
        messages = self._sensors.messages(self._task.observation, stamp)
        for publisher, message in zip(self._states, messages, strict=True):
            publisher.publish(message)
        if self._scans:
            self._scans.publish(self._scan(stamp))

    def _scan(self, stamp: Any) -> LaserScan:
        ranges = self._task.robot.ranges().tolist()
        scan = LaserScan(ranges=ranges, angle_increment=math.tau / len(ranges))
        scan.header.stamp = stamp
        scan.header.frame_id = "laser"
        scan.angle_max = math.tau - scan.angle_increment
        scan.range_min, scan.range_max = self._task.robot.laser_range
        return scan

    def _publish_goal(self) -> None:
        if self._goals and not self._finished:
            message, (x, y, yaw) = PoseStamped(), [*self._task.robot.goal, 0.0][:3]
            message.header.frame_id = "odom"
            pose = message.pose
            pose.position.x = float(x)
            pose.position.y = float(y)
            pose.orientation.z = math.sin(yaw / 2)
            pose.orientation.w = math.cos(yaw / 2)
            self._goals.publish(message)

    def _report(self) -> None:
        if self._settings.lockstep and self._steps == self._steps_reported:
            self._publish_state()  # Again, for a planner that has only just appeared.
        if self._steps == 0:
            self._publish_goal()
        self._steps_reported = self._steps
        self._publish_status()

    def _publish_status(self) -> None:
        status = {
            "returns": self._task.returns[-(self._settings.episodes or 100) :],
            "earned": self._task.earned,
            "steps": self._steps,
            "steps_without_command": self._steps_without_command,
        }
        self._status.publish(String(data=json.dumps(status)))
