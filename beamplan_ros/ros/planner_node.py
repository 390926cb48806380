"""The planner: a lifecycle node that shadows while inactive and commands while active."""

import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rcl_interfaces.msg import SetParametersResult
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from rclpy.parameter import Parameter
from std_msgs.msg import Empty

from beamplan_ros.control.configuration import Configuration, values_to_restore
from beamplan_ros.control.parameters.nodes import PlannerParameters
from beamplan_ros.control.parameters.spelling import check_names, unknown_name
from beamplan_ros.control.worker.client import Worker
from beamplan_ros.errors import InputError
from beamplan_ros.ros import parameters
from beamplan_ros.ros.diagnostics import Diagnostics
from beamplan_ros.ros.node_utils import STEADY, best_effort, run
from beamplan_ros.ros.session import Session, check_interfaces
from beamplan_ros.signals.mapping import owns

HOUSEKEEPING_S = 0.05
DISCOVERY_S = 3.0  # How long other nodes get to appear before their absence is logged.


@dataclass
class _Running:
    worker: Worker
    session: Session


class PlannerNode(LifecycleNode):
    def __init__(self) -> None:
        self._running: _Running | None = None  # First: ROS also destroys a half-made node.
        # Undeclared names are let through to `_on_set`, which can say what was meant.
        super().__init__("beamplan", allow_undeclared_parameters=True)
        parameters.check_addressees(self)
        for name in check_names(parameters.given_values(self)):
            self.get_logger().warning(f"Ignoring a value: {unknown_name(name)}")
        self._values = parameters.declare(self, PlannerParameters, changeable=True)
        self._configuration = self._checked(self._values)
        self._proven_values: dict[str, Any] | None = None  # The last that a search was built from.
        self._active = False
        self._held = False  # Somebody deactivated it, so autostart must not undo that.
        self._logged: str | None = None
        self._diagnostics = Diagnostics(self)
        self._worker_spoke = self.create_guard_condition(self._advance)
        # Twice, so that a reliable `stop` is never lost and a best-effort one is still heard.
        for qos in (10, best_effort(1)):
            self.create_subscription(Empty, "stop", self._on_stop, qos)
        self.create_timer(HOUSEKEEPING_S, self._keep_house, clock=STEADY)
        self.create_timer(DISCOVERY_S, self._check_topics, clock=STEADY)
        self.add_on_set_parameters_callback(self._on_set)
        self.trigger_configure()

    def on_configure(self, state: Any) -> TransitionCallbackReturn:
        return self._attempt(self._build)

    def on_activate(self, state: Any) -> TransitionCallbackReturn:
        return self._attempt(self._activate)

    def on_deactivate(self, state: Any) -> TransitionCallbackReturn:
        return self._attempt(self._deactivate)

    def on_cleanup(self, state: Any) -> TransitionCallbackReturn:
        return self._attempt(self._release)

    on_shutdown = on_error = on_cleanup

    def destroy_node(self) -> None:
        self._release()
        super().destroy_node()

    def _attempt(self, step: Callable[[], None]) -> TransitionCallbackReturn:
        try:
            step()
        except InputError as error:
            self.get_logger().error(str(error))
            return TransitionCallbackReturn.FAILURE
        except Exception:  # rclpy would swallow it.
            self.get_logger().error(traceback.format_exc())
            return TransitionCallbackReturn.ERROR
        return TransitionCallbackReturn.SUCCESS

    def _build(self) -> None:
        """Start again from the configuration, keeping whatever can still serve."""
        configuration, old = self._configuration, self._running
        if old:
            old.session.close()
        if old and old.worker.can_switch_to(configuration.job):
            worker = old.worker
            worker.switch_to(configuration.job)
        else:
            if old:
                old.worker.close()
            worker = Worker(configuration.job, time.monotonic, self._worker_spoke.trigger)
        self._running = _Running(worker, Session(self, configuration, worker, self._after_advance))
        if old:
            self._running.session.controller.inherit_state(old.session.controller)
        if configuration.info.time_step is None and not configuration.parameters.control_rate:
            self.get_logger().warning(
                f"The model states no time step, so it runs at {1e9 / configuration.period_ns:g} "
                "Hz. Set control_rate to the rate of its logs."
            )

    def _activate(self) -> None:
        assert self._running
        self._running.session.activate()
        self._active, self._held, self._logged = True, False, None
        self.get_logger().info("Active: commanding the robot.")

    def _deactivate(self) -> None:
        assert self._running
        self._running.session.deactivate()
        self._active, self._held = False, True
        self.get_logger().info("Inactive: commanding nothing until activated.")

    def _release(self) -> None:
        if self._running:
            if self._active:
                self._deactivate()
            running, self._running = self._running, None
            running.worker.close()
            running.session.close()

    def _on_stop(self, _: Empty) -> None:
        self._held = True
        if self._active:
            self.trigger_deactivate()
            self.get_logger().warning("The cause was a message on `stop`.")
        elif self._running:
            self._running.session.deactivate()  # The answer that a tripped watchdog waits for.

    def _advance(self) -> None:
        if self._running:
            self._running.session.advance()

    def _after_advance(self) -> None:
        if not (self._running and self._active):
            return
        controller = self._running.session.controller
        if self._is_news(controller.fault):
            if controller.fault:
                self.get_logger().error(f"Falling back: {controller.fault}.")
            else:
                self.get_logger().info("Following plans again.")
            self._diagnostics.update(self._running.session, self._running.worker)
        if not controller.active:
            self.trigger_deactivate()

    def _is_news(self, reason: str | None) -> bool:
        """Whether a reason differs from the last one, apart from the figures after its colon."""
        before, self._logged = self._logged, reason and reason.partition(":")[0]
        return before != self._logged

    def _keep_house(self) -> None:
        if not self._running:
            return
        session, worker = self._running.session, self._running.worker
        session.keep_house()
        if self._configuration.parameters.autostart and not (self._active or self._held):
            if (activation_blocker := session.controller.activation_blocker()) is None:
                self.trigger_activate()
                session.advance()
            elif self._is_news(activation_blocker):
                self.get_logger().info(f"Waiting to activate: {activation_blocker}.")
        self._diagnostics.update(session, worker)
        self._mind_search(worker)

    def _check_topics(self) -> None:
        if self._running:
            self._running.session.inputs.check_topics()

    def _mind_search(self, worker: Worker) -> None:
        """Take back a change that only the search's process could find impossible."""
        while worker.warnings:
            self.get_logger().warning(worker.warnings.pop(0))
        proven, refusal = self._proven_values, worker.refusal
        if worker.settled:
            if proven is None:
                self.get_logger().info(f"The search is ready on {worker.device}.")
            self._proven_values = self._values
        elif refusal and proven is None:
            raise InputError(refusal)
        elif refusal and proven is not None:
            if before := values_to_restore(proven, self._values):
                changes = [Parameter(name, value=value) for name, value in before.items()]
                activation_blocker = self.set_parameters_atomically(changes).reason
                self.get_logger().error(
                    f"Reverting the change of {', '.join(before)}: {refusal} {activation_blocker}"
                )
            self._proven_values = self._values

    def _checked(self, values: dict[str, Any]) -> Configuration:
        remapped = self.resolve_topic_name("command") != self.resolve_topic_name(
            "command", only_expand=True
        )
        configuration = Configuration.from_values(values, remapped=remapped)
        check_interfaces(self, configuration)
        return configuration

    def _on_set(self, changes: list[Parameter]) -> SetParametersResult:
        try:
            self._change({change.name: parameters.plain(change) for change in changes})
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    def _change(self, changes: dict[str, Any]) -> None:
        """Check the changed values whole, then apply them. A refusal changes nothing."""
        rules, fixed = PlannerParameters.rules(), []
        for name, value in changes.items():
            if self.has_parameter(name) and value == parameters.plain(self.get_parameter(name)):
                continue  # As when a dump is loaded again.
            if name == "use_sim_time":
                raise InputError("use_sim_time cannot change while the node runs. Restart it.")
            if name not in rules and not owns(name):
                raise InputError(unknown_name(name))
            if name in rules and value is None:
                raise InputError(f"{name} must be {rules[name].allowed}, and cannot be unset.")
            if owns(name) or not rules[name].live:
                fixed.append(name)
        if fixed and self._active:
            raise InputError(f"{fixed[0]} cannot change while active. Deactivate the node first.")
        values = {**self._values, **changes}
        if fixed:
            self._configuration, self._values = self._checked(values), values
            if self._running:
                self._build()
            return
        configuration = self._configuration.with_live_values(values)
        if self._running:
            self._running.session.controller.retune(configuration)
            self._running.worker.switch_to(configuration.job)
        self._configuration, self._values = configuration, values


def main() -> int:
    return run(PlannerNode)


if __name__ == "__main__":
    sys.exit(main())
