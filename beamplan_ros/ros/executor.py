"""A round of waiting and calling back, at a fraction of the cost of rclpy's executors.

Those wrap every callback in a task and wait twice for it, which on a small computer takes a good
part of a 125 Hz tick. Services are rare, and are still left to one.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from rclpy.executors import Executor
from rclpy.impl.implementation_singleton import rclpy_implementation as rcl


def spin_once(node: Any, executor: Executor) -> None:
    """Wait for work, then do it: messages first, in the order subscribed, and timers after them."""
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

    work = [
        *((_deliver, it) for it in ready("subscription", subscriptions)),
        *((_signal, it) for it in ready("guard_condition", guards)),
        *((_ring, it) for it in ready("timer", timers)),
    ]
    if ready("service", services):
        work.append((_serve, executor))
    for do, entity in work:
        with suppress(rcl.InvalidHandle):  # An earlier callback has destroyed it.
            do(entity)


def waiting(subscription: Any) -> Iterator[Any]:
    """Yield the messages that have come."""
    while True:
        with subscription.handle:
            taken = subscription.handle.take_message(subscription.msg_type, False)
        if taken is None:
            return
        yield taken[0]


def _deliver(subscription: Any) -> None:
    if (message := next(waiting(subscription), None)) is not None:
        subscription.callback(message)


def _signal(guard: Any) -> None:
    guard.callback()


def _ring(timer: Any) -> None:
    with timer.handle:
        if not timer.handle.is_timer_ready():  # An earlier callback has set it again.
            return
        timer.handle.call_timer()
    timer.callback()


def _serve(executor: Executor) -> None:
    executor.spin_once(0)
