"""Requests for lifecycle transitions, answered as a lifecycle manager needs them to be."""

from collections.abc import Callable
from typing import Any

from lifecycle_msgs.msg import Transition
from rclpy.lifecycle import LifecycleNode

_NUMBERS = {
    "configure": Transition.TRANSITION_CONFIGURE,
    "activate": Transition.TRANSITION_ACTIVATE,
    "deactivate": Transition.TRANSITION_DEACTIVATE,
}


class Transitions:
    """Takes over the node's `change_state` service. Call `answer_waiting` often.

    `is_inactive` is by the lifecycle, and `is_warming_up` says that an activation must wait.
    """

    def __init__(
        self,
        node: LifecycleNode,
        is_inactive: Callable[[], bool],
        is_warming_up: Callable[[], bool],
        on_deactivate: Callable[[], None],
    ) -> None:
        self._logger = node.get_logger()
        self._is_inactive = is_inactive
        self._is_warming_up = is_warming_up
        self._on_deactivate = on_deactivate
        self._waiting: list[tuple[Any, Any, Any]] = []  # Each a request, its response and header.
        service: Any = next(it for it in node.services if it.srv_name.endswith("change_state"))
        self._change_state = service.callback
        self._send_response = service.send_response
        # An executor hands the header only to `send_response`, and a late answer needs it.
        service.callback = lambda request, response: (request, response)
        service.send_response = lambda pair, header: self._receive(pair[0], pair[1], header)

    def answer_waiting(self) -> None:
        if self._waiting and not self._is_warming_up():
            first, *others = self._waiting
            self._waiting = []
            success = self._attempt(*first[:2])
            for _, response, header in (first, *others):
                self._answer(response, header, success)

    def refuse_waiting(self) -> None:
        """An activation that was asked for before a stop must not take place after it."""
        while self._waiting:
            self._answer(*self._waiting.pop()[1:], success=False)

    def _receive(self, request: Any, response: Any, header: Any) -> None:
        transition = request.transition
        number = _NUMBERS.get(transition.label) if transition.label else transition.id
        if number == Transition.TRANSITION_ACTIVATE and self._is_inactive():
            self._waiting.append((request, response, header))
            if self._is_warming_up():
                self._logger.info("Activation waits for the search to warm up.")
            self.answer_waiting()
            return
        if number != Transition.TRANSITION_CONFIGURE:
            self.refuse_waiting()
        # The node configures itself, and `stop` deactivates it. A manager knows of neither.
        is_done = self._is_inactive() and number in _NUMBERS.values()
        if is_done and number == Transition.TRANSITION_DEACTIVATE:
            self._on_deactivate()
        self._answer(response, header, is_done or self._attempt(request, response))

    def _attempt(self, request: Any, response: Any) -> bool:
        try:
            return self._change_state(request, response).success
        except RuntimeError as error:  # It would end the node (rclpy#1209).
            self._logger.error(f"Refusing a lifecycle transition: {error}")
            return False

    def _answer(self, response: Any, header: Any, success: bool) -> None:
        response.success = success
        try:
            self._send_response(response, header)
        except RuntimeError as error:
            self._logger.warning(f"The lifecycle's client has gone: {error}")
