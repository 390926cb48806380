"""The planner's subscriptions, and what the log says about those that go wrong."""

from collections.abc import Callable
from functools import partial
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile
from rclpy.subscription import Subscription

from beamplan_ros.control.clocks import ReceiptClock
from beamplan_ros.errors import InputError
from beamplan_ros.ros.executor import Received, subscribe
from beamplan_ros.ros.node_utils import STEADY, best_effort
from beamplan_ros.ros.topic_checks import CHECK_INTERVAL_S, OnceLogger

NEWEST = best_effort(1)


class Inputs:
    """Subscriptions whose unusable messages are dropped, with each cause logged once."""

    def __init__(self, node: Node, clock: ReceiptClock) -> None:
        self._node = node
        self._clock = clock
        self._subscriptions: dict[Subscription, str | None] = {}
        self._timer = node.create_timer(CHECK_INTERVAL_S, self._check_topics, clock=STEADY)
        self.log = OnceLogger(node)

    def add(
        self,
        kind: Any,
        topic: str,
        handle: Callable[[Any, int], None],
        qos: QoSProfile = NEWEST,
        *,
        if_silent: str | None = None,
    ) -> Subscription:
        """Subscribe. `handle` takes a message and the time of its receipt.

        `if_silent` is what to log when the topic has no publisher.
        """
        deliver = partial(self.deliver, handle)
        return self.add_batched(kind, topic, deliver, qos, if_silent=if_silent)

    def add_batched(
        self,
        kind: Any,
        topic: str,
        handle: Callable[[list[Received]], None],
        qos: QoSProfile = NEWEST,
        *,
        raw: bool = False,
        if_silent: str | None = None,
    ) -> Subscription:
        """As `add`, but `handle` takes all the messages that have come."""
        subscription = subscribe(self._node, kind, topic, handle, qos, raw=raw)
        self._subscriptions[subscription] = if_silent
        return subscription

    def deliver(self, handle: Callable[[Any, int], None], batch: list[Received]) -> None:
        for message, waited_ns, _ in batch:
            try:
                handle(message, self._clock.received_ns(waited_ns))
            except InputError as error:
                self.log.warning(f"Ignoring a message. {error}")

    def close(self) -> None:
        self._node.destroy_timer(self._timer)
        while self._subscriptions:
            self._node.destroy_subscription(self._subscriptions.popitem()[0])

    def _check_topics(self) -> None:
        node = self._node
        self.log.warn_of_mismatches("planner")
        for subscription, if_silent in self._subscriptions.items():
            if if_silent and not node.count_publishers(subscription.topic_name):
                self.log.warning(f"Nobody publishes {subscription.topic_name}. {if_silent}")
