"""A round of waiting and calling back, at a fraction of the cost of rclpy's executors.

Those wrap every callback in a task and wait twice for it; docs/performance.md has the figures. This
is the one file that uses rclpy's private interface. Where that is absent, the stock executor runs.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from rclpy.executors import Executor
from rclpy.node import Node
from rclpy.qos import QoSProfile
from rclpy.subscription import Subscription

try:
    from rclpy.impl.implementation_singleton import rclpy_implementation as rcl

    IS_AVAILABLE = hasattr(rcl.WaitSet, "get_ready_entities") and hasattr(
        rcl.Subscription, "take_message"
    )
except (ImportError, AttributeError):
    IS_AVAILABLE = False

# Takes messages, each with the nanoseconds for which it waited after the middleware received it.
BatchCallback = Callable[[list[tuple[Any, int]]], None]


def subscribe(node: Node, kind: Any, topic: str, callback: BatchCallback, qos: QoSProfile) -> Any:
    """Have all waiting messages delivered at once, or a tick would overtake all but the first."""

    def with_info(message: Any, info: Any) -> None:
        taken = [(message, info), *_take_all(subscription)]
        now_ns = time.time_ns()
        callback([(it, now_ns - (info.get("received_timestamp") or now_ns)) for it, info in taken])

    has_info = hasattr(Subscription, "CallbackType")  # Humble's executor passes none.
    subscription: Any = node.create_subscription(
        kind, topic, with_info if has_info else lambda message: with_info(message, {}), qos
    )
    subscription.with_info = with_info
    return subscription


def waiting(subscription: Any) -> list[Any]:
    """Return the messages that have come and have not been delivered."""
    return [message for message, _ in _take_all(subscription)]


def spin_once(node: Any, executor: Executor) -> None:
    """Wait for work, then do it: messages first, in the order subscribed, and timers after them."""
    if not IS_AVAILABLE:
        executor.spin_once()
        return
    subscriptions, guards = [*node.subscriptions], [*node.guards]
    timers, services = [*node.timers], [*node.services]
    wait_set = rcl.WaitSet(
        len(subscriptions), len(guards), len(timers), 0, len(services), 0, node.context.handle
    )
    for entities, add in (
        (subscriptions, wait_set.add_subscription),
        (guards, wait_set.add_guard_condition),
        (timers, wait_set.add_timer),
        (services, wait_set.add_service),
    ):
        for entity in entities:
            add(entity.handle)
    wait_set.wait(-1)

    def ready(kind: Any, entities: list[Any]) -> list[Any]:
        pointers = wait_set.get_ready_entities(kind)
        return [it for it in entities if it.handle.pointer in pointers] if pointers else []

    work: list[tuple[Callable[[Any], object], Any]] = [
        *((_deliver, it) for it in ready("subscription", subscriptions)),
        *((lambda guard: guard.callback(), it) for it in ready("guard_condition", guards)),
        *((_call_timer, it) for it in ready("timer", timers)),
    ]
    if ready("service", services):  # These are rare, and are left to the stock executor.
        work.append((executor.spin_once, 0))
    for do, entity in work:
        with suppress(rcl.InvalidHandle):  # An earlier callback has destroyed it.
            do(entity)


def _take_all(subscription: Any) -> Iterator[tuple[Any, dict[str, Any]]]:
    for _ in range(subscription.qos_profile.depth if IS_AVAILABLE else 0):
        with subscription.handle:
            taken = subscription.handle.take_message(subscription.msg_type, subscription.raw)
        if taken is None:
            return
        yield taken


def _deliver(subscription: Any) -> None:
    if taken := next(_take_all(subscription), None):
        if hasattr(subscription, "with_info"):
            subscription.with_info(*taken)
        else:
            subscription.callback(taken[0])


def _call_timer(timer: Any) -> None:
    with timer.handle:
        if not timer.handle.is_timer_ready():  # An earlier callback has set it again.
            return
        timer.handle.call_timer()
    timer.callback()
