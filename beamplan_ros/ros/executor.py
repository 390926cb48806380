"""A round of waiting and calling back, at a fraction of the cost of rclpy's executors.

Those wrap every callback in a task and wait twice for it. This uses rclpy's private interface.
Where that is absent, the stock executor runs.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from rclpy.executors import Executor
from rclpy.node import Node
from rclpy.qos import QoSProfile
from rclpy.subscription import Subscription
from rclpy.utilities import get_rmw_implementation_identifier

try:
    from rclpy.impl.implementation_singleton import rclpy_implementation as rcl

    IS_AVAILABLE = hasattr(rcl.WaitSet, "get_ready_entities") and hasattr(
        rcl.Subscription, "take_message"
    )
except (ImportError, AttributeError):
    IS_AVAILABLE = False


class Received(NamedTuple):
    message: Any
    waited_ns: int  # Since the middleware received it.
    sent_ns: int  # By its sender's clock; 0 if that is not known.


class _Round:
    """How long the node has not been waiting, which is as long as a message can have waited."""

    began_ns = time.monotonic_ns()
    before_ns = 0  # The length of the round before.


def subscribe(
    node: Node,
    kind: Any,
    topic: str,
    callback: Callable[[list[Received]], None],
    qos: QoSProfile,
    *,
    raw: bool = False,
) -> Any:
    """Have all waiting messages delivered at once, or a tick would overtake all but the first."""

    def with_info(message: Any, info: Any) -> None:
        callback([_received(message, info), *take(subscription)])

    has_info = hasattr(Subscription, "CallbackType")  # Humble's executor passes none.
    subscription: Any = node.create_subscription(
        kind, topic, with_info if has_info else lambda message: with_info(message, {}), qos, raw=raw
    )
    subscription.with_info = with_info
    return subscription


def take(subscription: Any) -> list[Received]:
    """Return the messages that have come and have not been delivered."""
    return [_received(*taken) for taken in _take_all(subscription)]


def waited_ns(info: dict[str, Any], middleware: str, now_ns: int, busy_ns: int) -> int:
    """Return how long a message has waited. `now_ns` is by the wall clock.

    Only Fast DDS dates a receipt. Cyclone DDS gives 0 in Humble, and later the time of taking. The
    time of sending then stands in, by a clock that may be off, so never for more than `busy_ns`.
    """
    if "fastrtps" in middleware:
        return now_ns - (info.get("received_timestamp") or now_ns)
    return min(max(now_ns - (info.get("source_timestamp") or now_ns), 0), busy_ns)


def _received(message: Any, info: dict[str, Any]) -> Received:
    busy_ns = time.monotonic_ns() - _Round.began_ns + _Round.before_ns if IS_AVAILABLE else 0
    waited = waited_ns(info, _middleware(), time.time_ns(), busy_ns)
    return Received(message, waited, info.get("source_timestamp") or 0)


_middleware = cache(get_rmw_implementation_identifier)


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
    _Round.before_ns = time.monotonic_ns() - _Round.began_ns
    wait_set.wait(-1)
    _Round.began_ns = time.monotonic_ns()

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
