"""The other end of the planner's topics, over real DDS: it reports states and records commands."""

import os
import time
from contextlib import contextmanager

import psutil
from geometry_msgs.msg import TwistStamped
from lifecycle_msgs.srv import GetState
from rcl_interfaces.msg import Log
from rcl_interfaces.srv import DescribeParameters, GetParameters
from rclpy.parameter import parameter_value_to_python
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.time import Time
from rosgraph_msgs.msg import Clock
from std_msgs.msg import Empty, Float64MultiArray

from beamplan_ros.ros.client import ClientNode, PlannerClient
from beamplan_ros.ros.node_utils import best_effort

PERIOD_S = 0.05
FALLBACK = 7.0  # Outside the test model's actions, which run from -1 to 1.


class Robot(PlannerClient):
    """While `state` is not None it goes out every period, best effort."""

    def __init__(self, values, folder, *, simulated):
        super().__init__()
        self.folder = folder
        self.state = None if simulated else [0.1, 0.2, 0.3]
        self.commands, self.command_times, self.log = [], [], []
        self.clock_ns = 10**9
        self.state_publisher = self.create_publisher(Float64MultiArray, "state", best_effort(1))
        self.stop_publisher = self.create_publisher(Empty, "stop", 1)
        self.stops = self.listen(Empty, "stop")
        if values.get("command.topic") == "cmd_vel":
            self.twists = self.listen(TwistStamped, "cmd_vel")
            self.create_subscription(
                TwistStamped, "cmd_vel", lambda it: self._note(it.twist.linear.x), 1000
            )
        else:
            self.create_subscription(
                Float64MultiArray, "command", lambda it: self._note(*it.data), 1000
            )
        since_start = QoSProfile(depth=1000, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self.create_subscription(Log, "/rosout", lambda it: self.log.append(it.msg), since_start)
        self._get_state = self.create_client(GetState, "beamplan/get_state")
        self._get = self.create_client(GetParameters, "beamplan/get_parameters")
        self._describe = self.create_client(DescribeParameters, "beamplan/describe_parameters")
        if not simulated:
            self._clock_publisher = self.create_publisher(Clock, "/clock", 1)
            if not values.get("use_sim_time"):
                self.create_timer(PERIOD_S, self.report)

    def _note(self, value):
        self.commands.append(value)
        self.command_times.append(time.monotonic())

    def report(self):
        if self.state is not None:
            self.state_publisher.publish(Float64MultiArray(data=self.state))

    def report_clock(self):
        self._clock_publisher.publish(Clock(clock=Time(nanoseconds=self.clock_ns).to_msg()))

    def run_clock(self, periods, clock_steps=1):
        """Move simulated time on, with a state at the end of each period."""
        for _ in range(periods):
            for _ in range(clock_steps):
                self.clock_ns += round(PERIOD_S * 1e9 / clock_steps)
                self.report_clock()
                self.spin(0.001)
            self.report()
            self.spin(PERIOD_S)

    def listen(self, kind, topic):
        messages = []
        self.create_subscription(kind, topic, messages.append, 1000)
        return messages

    def publisher(self, kind, topic, qos=100):
        """A publisher that somebody already hears."""
        publisher = self.create_publisher(kind, topic, qos)
        self.until(publisher.get_subscription_count)
        self.spin(0.3)  # The other side matches a little later.
        return publisher

    def next_commands(self, count):
        start = len(self.commands)
        self.until(lambda: len(self.commands) >= start + count)
        return self.commands[start : start + count]

    def await_plans(self, count=3):
        """Wait for commands in a row that are not the fallback."""
        start = len(self.commands)
        self.until(
            lambda: len(self.commands) >= start + count and FALLBACK not in self.commands[-count:]
        )

    def await_fallback(self):
        start = len(self.commands)
        self.until(lambda: FALLBACK in self.commands[start:])

    def await_silence(self, seconds=0.6):
        self.spin(seconds)
        self.until(lambda: not self.commands or time.monotonic() - self.command_times[-1] > seconds)

    def await_log(self, text):
        self.until(lambda: self.logged(text))

    def await_diagnostics(self, text):
        return self.until(lambda: text in self.planner.get("message", "") and self.planner)

    def next_diagnostics(self):
        """The last ones may be a second old, and a fast scenario may end before the first."""
        last = self.planner
        return self.until(lambda: self.planner is not last and self.planner)

    def logged(self, text):
        return sum(text in line for line in self.log)

    def activate(self):
        self.until(lambda: "plan_ms" in self.planner)
        self.until(lambda: self.transition("activate") or self.spin(0.2))

    def lifecycle(self):
        return self.call(self._get_state, GetState.Request()).current_state.label

    def value_of(self, name):
        reply = self.call(self._get, GetParameters.Request(names=[name]))
        return parameter_value_to_python(reply.values[0])

    def describe(self, name):
        return self.call(self._describe, DescribeParameters.Request(names=[name])).descriptors[0]

    def signal(self, which, number):
        """Signal the planner, its search or the watchdog: processes that this test started."""
        if which == "watchdog":
            children = psutil.Process().children(recursive=True)
            [pid] = [it.pid for it in children if "watchdog" in " ".join(it.cmdline())]
        else:
            pid = self.until(lambda: self.planner.get(f"{which}_pid"))
        os.kill(pid, number)

    @contextmanager
    def foreign_publisher(self, kind, topic):
        """Yield a publisher of another DDS participant, which may give the topic another type."""
        with ClientNode("other") as node:
            yield node.create_publisher(kind, topic, 1)
