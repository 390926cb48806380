"""Goals, paths and cancellations, handled once each and in the order in which they were sent."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from rclpy.qos import QoSProfile

from beamplan_ros.ros.executor import Received, take
from beamplan_ros.ros.inputs import Inputs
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

    def __init__(self, inputs: Inputs, topics: list[OrderTopic]) -> None:
        self._sent_ns = dict.fromkeys(topics, 0)  # Of the last message handled.
        # Cancellations are taken last, so that none is missed that was sent before a taken goal.
        self._subscriptions = {
            inputs.add_batched(it.kind, it.name, partial(self._handle, it), qos, raw=it.raw): it
            for it in sorted(topics, key=lambda it: it.cancels)
            for qos in (QoSProfile(depth=1), best_effort(1))
        }

    def _handle(self, topic: OrderTopic, batch: list[Received]) -> None:
        waiting = [(topic, it) for it in batch]
        for subscription, other in self._subscriptions.items():
            waiting += [(other, it) for it in take(subscription)]
        for other, received in sorted(waiting, key=lambda it: (it[1].sent_ns, it[0].cancels)):
            if not self._is_overtaken(other, received.sent_ns):
                self._sent_ns[other] = received.sent_ns
                other.handle(received.message)

    def _is_overtaken(self, topic: OrderTopic, sent_ns: int) -> bool:
        """Only a copy of a cancellation is dropped, whatever its sender's clock."""
        if not sent_ns or topic.cancels:
            return sent_ns != 0 and sent_ns == self._sent_ns[topic]
        later = (ns for other, ns in self._sent_ns.items() if other is topic or other.cancels)
        return any(0 <= ns - sent_ns < _OVERTAKING_NS for ns in later)
