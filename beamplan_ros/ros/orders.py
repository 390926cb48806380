"""Goals, paths and cancellations, handled once each and in the order in which they were sent."""

from collections.abc import Callable
from typing import Any, NamedTuple

from rclpy.node import Node
from rclpy.qos import QoSProfile

from beamplan_ros.ros.executor import Received, subscribe, take
from beamplan_ros.ros.node_utils import best_effort

# A message is dropped for one that was sent after it by less than this. A larger difference is
# between two computers' clocks.
_OVERTAKING_NS = 1_000_000_000


class OrderTopic(NamedTuple):
    kind: Any
    name: str
    handle: Callable[[Any], None]
    cancels: bool = False
    raw: bool = False


class Orders:
    """DDS keeps no order between topics.

    Each is also heard twice: reliably, so that nothing is lost, and from best-effort publishers.
    """

    def __init__(self, node: Node, topics: list[OrderTopic]) -> None:
        self._node = node
        self._sent_ns = dict.fromkeys(topics, 0)  # Of the last message handled.
        self._subscriptions: dict[Any, OrderTopic] = {}
        # Cancellations are taken last, so that none is missed that was sent before a taken goal.
        for topic in sorted(topics, key=lambda it: it.cancels):
            for qos in (QoSProfile(depth=1), best_effort(1)):
                self._subscribe(topic, qos)

    def close(self) -> None:
        for subscription in self._subscriptions:
            self._node.destroy_subscription(subscription)

    def _subscribe(self, topic: OrderTopic, qos: QoSProfile) -> None:
        def on_messages(batch: list[Received]) -> None:
            waiting = [(topic, it) for it in batch]
            for subscription, other in self._subscriptions.items():
                waiting += [(other, it) for it in take(subscription)]
            for other, received in sorted(waiting, key=lambda it: (it[1].sent_ns, it[0].cancels)):
                if not self._is_overtaken(other, received.sent_ns):
                    self._sent_ns[other] = received.sent_ns
                    other.handle(received.message)

        subscription = subscribe(
            self._node, topic.kind, topic.name, on_messages, qos, raw=topic.raw
        )
        self._subscriptions[subscription] = topic

    def _is_overtaken(self, topic: OrderTopic, sent_ns: int) -> bool:
        """Only a copy of a cancellation is dropped, whatever its sender's clock."""
        if not sent_ns or topic.cancels:
            return sent_ns != 0 and sent_ns == self._sent_ns[topic]
        later = (ns for other, ns in self._sent_ns.items() if other is topic or other.cancels)
        return any(0 <= ns - sent_ns < _OVERTAKING_NS for ns in later)
