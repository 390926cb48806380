"""Sends the planner's fallback when the planner itself no longer can."""

import sys
import time
from typing import Any

from rclpy.node import Node
from std_msgs.msg import Empty, String

from beamplan_ros.control.parameters.nodes import WatchdogParameters
from beamplan_ros.errors import InputError
from beamplan_ros.ros import heartbeat
from beamplan_ros.ros.heartbeat import Heartbeat
from beamplan_ros.ros.node_utils import STEADY, message_class, resolved, run
from beamplan_ros.ros.parameters import declare

CHECK_INTERVAL_S = 0.05
LEAST_TICKS = 3


class WatchdogNode(Node):
    """Armed by an active planner's heartbeat; disarmed when the planner says it is inactive."""

    def __init__(self) -> None:
        super().__init__("beamplan_watchdog")
        parameters = WatchdogParameters.from_values(declare(self, WatchdogParameters))
        self._timeout_s = parameters.heartbeat_timeout
        self._armed_by: Heartbeat | None = None
        self._heard_s = 0.0
        self._tripped = False
        self._route: tuple[str, str] | None = None
        self._commands: Any = None
        self._stop = self.create_publisher(Empty, "stop", 1)
        self.create_subscription(String, heartbeat.TOPIC, self._on_heartbeat, 10)
        self.create_timer(CHECK_INTERVAL_S, self._check, clock=STEADY)

    def _on_heartbeat(self, message: String) -> None:
        try:
            beat = Heartbeat.from_message(message)
            if beat.active:
                self._follow_route(beat)
        except InputError as error:
            self.get_logger().error(str(error), throttle_duration_sec=10.0)
            return
        if beat.active != (self._armed_by is not None):
            self.get_logger().info("Armed." if beat.active else "Disarmed.")
        # A planner that merely comes back has not been activated by anyone: it must stop first.
        self._tripped &= beat.active
        self._armed_by, self._heard_s = beat if beat.active else None, time.monotonic()

    def _follow_route(self, beat: Heartbeat) -> None:
        """Publish where the planner does, from now, so that the robot has found us in time."""
        if self._route != (beat.topic, beat.type):
            commands = self.create_publisher(
                message_class(beat.type), resolved(self, beat.topic), 1
            )
            if self._commands is not None:
                self.destroy_publisher(self._commands)
            self._commands, self._route = commands, (beat.topic, beat.type)

    def _check(self) -> None:
        beat = self._armed_by
        if beat is None:
            return
        timeout_s = max(self._timeout_s, LEAST_TICKS * beat.period_s)
        if not self._tripped and time.monotonic() - self._heard_s > timeout_s:
            self._tripped = True
            self.get_logger().error(
                f"No heartbeat for {timeout_s:g} s. Repeating the fallback on {beat.topic}, and "
                "`stop`, until a planner answers."
            )
        if self._tripped:
            if (command := beat.fallback_command()) is not None:
                if hasattr(command, "header"):
                    command.header.stamp = self.get_clock().now().to_msg()
                self._commands.publish(command)
            self._stop.publish(Empty())


def main() -> int:
    return run(WatchdogNode)


if __name__ == "__main__":
    sys.exit(main())
