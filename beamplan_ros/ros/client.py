"""Nodes that watch and steer a planner from another program: the commands, benchmarks, tests."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.signals import SignalHandlerOptions
from std_msgs.msg import Float64MultiArray, String

from beamplan_ros.ros.executor import take
from beamplan_ros.ros.node_utils import best_effort, resolved

_Self = TypeVar("_Self", bound="ClientNode")
PATIENCE_S = 60.0
_DEPTH = 1000  # Plans that may come while one picture is drawn.


class ClientNode(Node):
    """Has a context of its own, and leaves signals alone. Use it in a `with`."""

    def __init__(self, name: str) -> None:
        context = rclpy.Context()
        rclpy.init(args=[], context=context, signal_handler_options=SignalHandlerOptions.NO)
        super().__init__(name, context=context, start_parameter_services=False)
        self._spinner = SingleThreadedExecutor(context=context)
        self._spinner.add_node(self)

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._spinner.shutdown()
        self.destroy_node()
        self.context.try_shutdown()

    def spin_once(self, seconds: float) -> None:
        self._spinner.spin_once(seconds)


class PlannerClient(ClientNode):
    """Use it in a `with`, inside `private_domain`. It hears only while it spins."""

    def __init__(self) -> None:
        super().__init__("beamplan_remote")
        self.planner: dict[str, Any] = {}  # Its last diagnostics, with `level` and `message`.
        self.simulator: dict[str, Any] = {}  # Its last status.
        self._goals = self.create_publisher(Float64MultiArray, "goal", 1)
        # Made early: a service can lose its reply to a client that it has only just discovered.
        self._changes: Any = self.create_client(ChangeState, "beamplan/change_state")
        self._settings: Any = self.create_client(
            SetParametersAtomically, "beamplan/set_parameters_atomically"
        )
        self.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 100)
        self.create_subscription(String, "beamplan_simulator/status", self._on_status, 1)

    def spin(self, seconds: float) -> None:
        end_s = time.monotonic() + seconds
        while (left_s := end_s - time.monotonic()) > 0:
            self.spin_once(left_s)

    def until(self, condition: Callable[[], Any]) -> Any:
        """Spin until `condition` gives something true, and return that."""
        end_s = time.monotonic() + PATIENCE_S
        while not (result := condition()):
            if time.monotonic() > end_s:
                raise TimeoutError(f"Timed out waiting. The planner last said: {self.planner}")
            self.spin_once(0.05)
        return result

    def send_goal(self, values: list[float]) -> None:
        self._goals.publish(Float64MultiArray(data=values))

    def transition(self, which: str | int) -> bool:
        """Ask for a lifecycle transition by its label, such as activate, or by its number."""
        named = Transition(label=which) if isinstance(which, str) else Transition(id=which)
        request = ChangeState.Request(transition=named)
        return self.call(self._changes, request).success

    def change(self, **values: Any) -> str:
        """Set the planner's parameters together. Return the reason if it refuses."""
        changes = [Parameter(name, value=it).to_parameter_msg() for name, it in values.items()]
        request = SetParametersAtomically.Request(parameters=changes)
        return self.call(self._settings, request).result.reason

    def call(self, client: Any, request: Any) -> Any:
        self.until(client.service_is_ready)
        future = client.call_async(request)
        self.until(future.done)
        return future.result()

    def _on_diagnostics(self, array: DiagnosticArray) -> None:
        for status in array.status:
            values = {entry.key: _parsed(entry.value) for entry in status.values}
            self.planner = {**values, "level": ord(status.level), "message": status.message}

    def _on_status(self, message: String) -> None:
        self.simulator = json.loads(message.data)


def _parsed(text: str) -> Any:
    with suppress(ValueError):
        return json.loads(text.lower())
    return text


class ViewListener:
    """A planner's `~/view` messages, as `node` hears them."""

    def __init__(self, node: Node, planner: str) -> None:
        self._heard: list[String] = []
        # Best effort, so that a slow viewer never holds the planner's publisher back.
        topic, qos = resolved(node, f"{planner.rstrip('/')}/view"), best_effort(_DEPTH)
        self._subscription = node.create_subscription(String, topic, self._heard.append, qos)

    def take(self) -> list[str]:
        waiting = [it.message for it in take(self._subscription)]
        texts = [message.data for message in (*self._heard, *waiting)]
        self._heard.clear()
        return texts
