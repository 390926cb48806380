"""What one file of a bag gives, in either storage format."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Protocol


@dataclass(eq=False)
class Channel:
    """One topic's messages of one type, in one file."""

    topic: str
    type: str
    encoding: str  # Of the messages: "cdr" in ROS 2.
    language: str  # Of the definition, such as "ros2msg" or "ros2idl".
    definition: str
    count: int = 0


class Storage(Protocol):
    channels: dict[int, Channel]
    is_cut_short: bool

    def messages(self, channels: Collection[int]) -> Iterator[tuple[int, int, bytes]]:
        """Yield the channel, time and bytes of each message, in the order they were written."""
