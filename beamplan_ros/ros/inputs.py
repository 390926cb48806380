"""The planner's subscriptions, and what the log says about those that go wrong."""

from collections.abc import Callable
from itertools import islice
from typing import Any

from rclpy.node import Node
from rclpy.subscription import Subscription

from beamplan_ros.errors import InputError
from beamplan_ros.ros.executor import waiting
from beamplan_ros.ros.node_utils import best_effort

MOST_COMPLAINTS = 20  # Different ones, so that a broken publisher cannot flood the log.
# Frames and joints come from several publishers, so the newest message does not replace the rest.
NAMED_PARTS_DEPTH = 32
_NAMED_PARTS = {"transforms", "joint_names"}


class Inputs:
    """Subscriptions whose unusable messages are dropped, with each cause logged once."""

    def __init__(self, node: Node, after_message: Callable[[], None]) -> None:
        self._node, self._after_message = node, after_message
        self._subscriptions: dict[Subscription, str | None] = {}
        self._said: set[str] = set()

    def add(
        self,
        kind: Any,
        topic: str,
        handle: Callable[[Any], None],
        *,
        depth: int = 1,
        if_silent: str | None = None,
    ) -> Subscription:
        """Subscribe. `if_silent` is what to log when the topic has no publisher."""
        if _NAMED_PARTS & kind.get_fields_and_field_types().keys():
            depth = max(depth, NAMED_PARTS_DEPTH)

        def on_message(message: Any) -> None:
            # A round delivers one message, so a tick would overtake the rest.
            for each in (message, *islice(waiting(subscription), depth - 1)):
                try:
                    handle(each)
                except InputError as error:
                    self._say_once(f"Ignoring a message. {error}")
            self._after_message()

        subscription = self._node.create_subscription(kind, topic, on_message, best_effort(depth))
        self._subscriptions[subscription] = if_silent
        return subscription

    def remove(self, subscription: Subscription) -> None:
        del self._subscriptions[subscription]
        self._node.destroy_subscription(subscription)

    def close(self) -> None:
        for subscription in list(self._subscriptions):
            self.remove(subscription)

    def check_topics(self) -> None:
        """Name each topic that has no publisher, or that others use with another type."""
        node = self._node
        for subscription, if_silent in self._subscriptions.items():
            topic, kind = subscription.topic_name, subscription.msg_type
            expected = f"{kind.__module__.partition('.')[0]}/msg/{kind.__name__}"
            publishers = node.get_publishers_info_by_topic(topic)
            for other in (*publishers, *node.get_subscriptions_info_by_topic(topic)):
                if other.topic_type != expected:
                    self._say_once(
                        f"Another node uses {topic} as {other.topic_type}, but the planner uses "
                        f"it as {expected}. Make the mapping's type match."
                    )
            if if_silent and not publishers:
                self._say_once(f"Nobody publishes {topic}. {if_silent}")
        if node.get_parameter("use_sim_time").value and not node.count_publishers("/clock"):
            self._say_once("Nobody publishes /clock, and use_sim_time is on: time stands still.")

    def _say_once(self, text: str) -> None:
        if text not in self._said and len(self._said) < MOST_COMPLAINTS:
            self._said.add(text)
            self._node.get_logger().warning(text)
