"""A node that watches and steers a planner from outside, for the demo, benchmarks and tests."""

import json
import time
from collections.abc import Callable
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.parameter import Parameter
from std_msgs.msg import Float64MultiArray, String

from beamplan_ros.ros.outsider import Outsider

PATIENCE_S = 60.0


class Remote(Outsider):
    """Use it in a `with`, inside `local.private_domain`. It hears only while it spins."""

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
                raise TimeoutError(f"Waited in vain. The planner last said: {self.planner}")
            self.spin_once(0.05)
        return result

    def send_goal(self, values: list[float]) -> None:
        self._goals.publish(Float64MultiArray(data=values))

    def transition(self, label: str) -> bool:
        """Ask for a lifecycle transition, such as activate."""
        request = ChangeState.Request(transition=Transition(label=label))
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
            values = {entry.key: json.loads(entry.value.lower()) for entry in status.values}
            self.planner = {**values, "level": ord(status.level), "message": status.message}

    def _on_status(self, message: String) -> None:
        self.simulator = json.loads(message.data)
