"""What the planner tells the watchdog. It carries the fallback, so the two cannot disagree."""

import json
from dataclasses import dataclass
from typing import Any

from rclpy.serialization import deserialize_message, serialize_message
from std_msgs.msg import String

from beamplan_ros.errors import InputError
from beamplan_ros.ros.node_utils import message_class

TOPIC = "heartbeat"
INTERVAL_S = 0.1  # Faster ticks share a heartbeat, unless their fallback differs.


@dataclass(frozen=True)
class Heartbeat:
    active: bool
    period_s: float = 0.0
    topic: str = ""  # The command's, resolved.
    type: str = ""
    fallback: str | None = None  # The command, serialized, in hex. None is silence.

    @staticmethod
    def pack(command: Any) -> str:
        return serialize_message(command).hex()

    def fallback_command(self) -> Any:
        if self.fallback is None:
            return None
        return deserialize_message(bytes.fromhex(self.fallback), message_class(self.type))

    def to_message(self) -> String:
        return String(data=json.dumps(vars(self)))

    @staticmethod
    def from_message(message: String) -> "Heartbeat":
        try:
            heartbeat = Heartbeat(**json.loads(message.data))
            heartbeat.fallback_command()
            float(heartbeat.period_s)
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"{TOPIC}: this is not a planner's heartbeat ({error}).") from None
        return heartbeat
