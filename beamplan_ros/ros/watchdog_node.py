"""Sends the planner's fallback when the planner itself no longer can."""

import time
from functools import partial
from typing import Any

from std_msgs.msg import Empty, String

from beamplan_ros.config.parameters.nodes import WatchdogParameters
from beamplan_ros.control.state_machine import STOPPING_NS
from beamplan_ros.errors import InputError
from beamplan_ros.ros import heartbeat
from beamplan_ros.ros.heartbeat import Heartbeat
from beamplan_ros.ros.node_utils import STEADY, StandaloneNode, flush, message_class, resolved
from beamplan_ros.ros.parameters import declare
from beamplan_ros.ros.topic_checks import CHECK_INTERVAL_S, OnceLogger

INTERVAL_S = 0.05
LEAST_TICKS = 3
STALL_S = 0.15  # A longer pause between two checks was a stall of the watchdog's own.
GRACE_S = 0.3  # After which a heartbeat gets so long to come through.


class WatchdogNode(StandaloneNode):
    """Armed by an active planner's heartbeat; disarmed when the planner says it is inactive."""

    def __init__(self) -> None:
        super().__init__("beamplan_watchdog")
        parameters = WatchdogParameters.from_values(declare(self, WatchdogParameters))
        self._timeout_s = parameters.heartbeat_timeout
        self._armed_by: Heartbeat | None = None
        self._heard_s = self._checked_s = time.monotonic()
        self._grace_ends_s: float | None = None  # Given once for each heartbeat.
        self._tripped_s: float | None = None
        self._ending_s: float | None = None
        self._route: tuple[str, str] | None = None
        self._commands: Any = None
        self._stop = self.create_publisher(Empty, "stop", 1)
        self.create_subscription(String, heartbeat.TOPIC, self._on_heartbeat, 10)
        self.create_timer(INTERVAL_S, self._check, clock=STEADY)
        check_topics = partial(OnceLogger(self).warn_of_mismatches, "watchdog")
        self.create_timer(CHECK_INTERVAL_S, check_topics, clock=STEADY)

    def is_ready_to_end(self) -> bool:
        """Not before the planner, which may be ending too, has either answered or been covered."""
        now_s = time.monotonic()
        self._ending_s = self._ending_s or now_s
        if self._armed_by is None:
            return True
        if self._tripped_s is not None:
            return now_s > max(self._tripped_s, self._ending_s) + STOPPING_NS / 1e9
        # A planner that goes on sending heartbeats is well, and one that has ceased gets no wait.
        self._timeout_s = min(self._timeout_s, 1.0)
        return self._heard_s > self._ending_s + 2 * STOPPING_NS / 1e9

    def destroy_node(self) -> None:
        flush(*filter(None, [getattr(self, "_commands", None)]))
        super().destroy_node()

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
        if not beat.active:
            self._tripped_s = None
        self._armed_by = beat if beat.active else None
        self._heard_s = time.monotonic()
        self._grace_ends_s = None

    def _follow_route(self, beat: Heartbeat) -> None:
        """Publish where the planner does, from now, so that the robot has found us in time."""
        if self._route != (beat.topic, beat.type):
            commands = self.create_publisher(
                message_class(beat.type), resolved(self, beat.topic), 1
            )
            if self._commands is not None:
                self.destroy_publisher(self._commands)
            self._commands = commands
            self._route = (beat.topic, beat.type)

    def _check(self) -> None:
        beat, now_s = self._armed_by, time.monotonic()
        if now_s - self._checked_s > STALL_S and self._grace_ends_s is None:
            self._grace_ends_s = now_s + GRACE_S
        self._checked_s = now_s
        if beat is None:
            return
        timeout_s = max(self._timeout_s, LEAST_TICKS * beat.period_s)
        if self._tripped_s is None and now_s > max(
            self._heard_s + timeout_s, self._grace_ends_s or 0
        ):
            self._tripped_s = now_s
            self.get_logger().error(
                f"No heartbeat for {timeout_s:g} s. Repeating the fallback on {beat.topic}, and "
                "`stop`, until a planner answers."
            )
        if self._tripped_s is not None:
            if (command := beat.fallback_command()) is not None:
                # A trajectory has no stamp, which means that it starts on receipt.
                if hasattr(command, "header") and not hasattr(command, "points"):
                    command.header.stamp = self.get_clock().now().to_msg()
                self._commands.publish(command)
            self._stop.publish(Empty())
