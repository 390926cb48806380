"""Mistakes in how other nodes use our topics, which ROS itself passes over in silence."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, LivelinessPolicy, QoSProfile, ReliabilityPolicy

CHECK_INTERVAL_S = 3.0  # Also how long other nodes get to appear before their absence is logged.
MOST_COMPLAINTS = 50  # Different ones, so that a broken publisher cannot flood the log.
_FOR_EVER_NS = 10**18
_NAMELESS = "_NODE_NAME_UNKNOWN_"
_ROS_OWN = ("/parameter_events", "/rosout")


class OnceLogger:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._said: set[str] = set()
        self._last_mismatches: list[str] = []

    def warning(self, text: str) -> None:
        if text not in self._said and len(self._said) < MOST_COMPLAINTS:
            self._said.add(text)
            self._node.get_logger().warning(text)

    def warn_of_mismatches(self, role: str) -> None:
        found = [*_mismatches(self._node, role)]
        for text in found:
            # DDS finds an endpoint before its node's name, which may be known by the next check.
            if _NAMELESS not in text or text in self._last_mismatches:
                self.warning(text)
        self._last_mismatches = found


def type_name(kind: Any) -> str:
    return f"{kind.__module__.partition('.')[0]}/msg/{kind.__name__}"


def _mismatches(node: Node, role: str) -> Iterator[str]:
    """Name each other node whose type or QoS keeps it from hearing us, or from being heard."""
    for ours, look_up, we_write in (
        (node.publishers, node.get_subscriptions_info_by_topic, True),
        (node.subscriptions, node.get_publishers_info_by_topic, False),
    ):
        by_topic: dict[str, list[Any]] = defaultdict(list)
        for endpoint in ours:
            by_topic[endpoint.topic_name].append(endpoint)
        for topic in by_topic.keys() - _ROS_OWN:
            expected = type_name(by_topic[topic][0].msg_type)
            for other in look_up(topic):
                theirs = other.qos_profile
                remedies = [
                    _for_reader(theirs) if we_write else _for_writer(theirs, it.qos_profile)
                    for it in by_topic[topic]
                ]
                if other.topic_type != expected:
                    yield (
                        f"Another node uses {topic} as {other.topic_type}, but the {role} uses it "
                        f"as {expected}. Make the mapping's type match, or remap the topic."
                    )
                elif all(remedies):
                    yield (
                        f"The QoS of {other.node_name} on {topic} does not match the {role}'s, "
                        f"so no message passes. {remedies[0]}"
                    )


def _for_reader(reader: QoSProfile) -> str | None:
    """Our publishers are reliable and volatile, and promise no timing."""
    if reader.durability == DurabilityPolicy.TRANSIENT_LOCAL:
        return "Make its subscription volatile."
    periods = (reader.deadline, reader.liveliness_lease_duration)
    is_timed = any(0 < it.nanoseconds < _FOR_EVER_NS for it in periods)
    if is_timed or reader.liveliness == LivelinessPolicy.MANUAL_BY_TOPIC:
        return "Leave its deadline and its liveliness at their defaults."
    return None


def _for_writer(writer: QoSProfile, ours: QoSProfile) -> str | None:
    if ours.reliability == ReliabilityPolicy.RELIABLE != writer.reliability:
        return "Make its publisher reliable."
    if ours.durability == DurabilityPolicy.TRANSIENT_LOCAL != writer.durability:
        return "Make its publisher transient_local."
    return None
