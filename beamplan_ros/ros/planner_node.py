"""The planner: a lifecycle node that shadows while inactive and commands while active."""

import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from rcl_interfaces.msg import SetParametersResult
from rclpy.executors import Executor
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from rclpy.parameter import Parameter
from std_msgs.msg import Empty

from beamplan_ros.config.parameters.changes import fixed_among, values_to_restore
from beamplan_ros.config.parameters.nodes import VARIABLES, PlannerParameters
from beamplan_ros.config.parameters.spelling import check_names, unknown_name
from beamplan_ros.control.configuration import Configuration
from beamplan_ros.control.controller import NO_PLAN_YET, Controller
from beamplan_ros.control.model_file import ModelFile
from beamplan_ros.control.path_goals import INACTIVE
from beamplan_ros.control.run_recorder import RunRecorder
from beamplan_ros.control.state_machine import Event, StateMachine
from beamplan_ros.control.worker.client import Order, Worker
from beamplan_ros.control.worker.protocol import Job
from beamplan_ros.errors import InputError
from beamplan_ros.expressions import UnknownNameError
from beamplan_ros.ros import executor, parameters
from beamplan_ros.ros.diagnostics import Diagnostics
from beamplan_ros.ros.follow_path import FollowPathServer
from beamplan_ros.ros.lifecycle import Transitions
from beamplan_ros.ros.node_utils import STEADY, StandaloneNode, best_effort
from beamplan_ros.ros.session import SUPERVISION_S, Session, check_interfaces
from beamplan_ros.search.navigation.footprint import Footprint

_RECORDER_CLOSES_S = 1.0  # A disk that hangs must not hold up the node's end.


class PlannerNode(LifecycleNode, StandaloneNode):
    def __init__(self) -> None:
        self._session: Session | None = None  # First: ROS also destroys a half-made node.
        self._recorder: RunRecorder | None = None
        self._nav2: FollowPathServer | None = None
        # It trails the state machine and decides nothing, but under `nav2` it lets goals in.
        self._lifecycle_is_active = False
        self._published_footprint: Footprint | None = None
        # Undeclared names are let through to `_on_set`, which can say what was meant.
        super().__init__("beamplan", allow_undeclared_parameters=True)
        parameters.check_addressees(self)
        for name in check_names(parameters.given_values(self)):
            self.get_logger().warning(f"Ignoring a value: {unknown_name(name)}")
        self._values = parameters.declare(self, PlannerParameters, changeable=True)
        self._configuration = self._checked(self._values)
        self._configuration.check_complete()
        self._recorder = _recorder_for(self._configuration)
        self._last_controller: Controller | None = None  # Its map outlasts a cleanup too.
        self._asked_for: set[str] = set()  # The variables for whose lack a change was refused.
        # The last values and model that a search was built from.
        self._proven: tuple[dict[str, Any], ModelFile] | None = None
        self._restoring: ModelFile | None = None
        self._machine = StateMachine(time.monotonic_ns)
        self._diagnostics = Diagnostics(self, lambda: self._is_active)
        self._worker_spoke = self.create_guard_condition(self._advance)
        if self._configuration.parameters.nav2:
            goal_came = self.create_guard_condition(self._serve_goals)
            self._nav2 = FollowPathServer(self, goal_came.trigger)
        # Twice, so that a reliable `stop` is never lost and a best-effort one is still heard.
        for qos in (10, best_effort(1)):
            self.create_subscription(Empty, "stop", self._on_stop, qos)
        self.create_timer(SUPERVISION_S, self._supervise, clock=STEADY)
        self.add_on_set_parameters_callback(self._on_set)
        self._transitions = Transitions(
            self,
            lambda: self._session is not None and not self._lifecycle_is_active,
            self._is_warming_up,
            lambda: self._machine.handle(Event.DEACTIVATE),
        )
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

    def spin_once(self, stock: Executor) -> None:
        executor.spin_once(self, stock)

    def destroy_node(self) -> None:
        self._release()
        if self._nav2:
            self._nav2.close()
        if self._recorder:
            self._recorder.close(_RECORDER_CLOSES_S)
        super().destroy_node()

    @property
    def _is_active(self) -> bool:
        return self._lifecycle_is_active if self._nav2 else self._machine.is_active

    def _is_warming_up(self) -> bool:
        if not (session := self._session):
            return False
        awaits_plan = not self._nav2 and session.controller.activation_blocker() == NO_PLAN_YET
        return session.worker.is_warming_up or awaits_plan

    def _activation_blocker(self, session: Session) -> str | None:
        """Under `nav2` it is each goal that takes control, and so needs a state and a costmap."""
        return session.worker.problem if self._nav2 else session.controller.activation_blocker()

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
        old = self._session
        order = _order_for(self._configuration)
        if old:
            old.close()
        if old and old.worker.order.job.device == order.job.device:
            worker = old.worker
            worker.switch_to(order, at_once=True)
        else:
            if old:
                old.worker.close()
            worker = Worker(order, time.monotonic, self._worker_spoke.trigger)
        last = self._last_controller
        frames = last.frames if last else None
        self._session = Session(
            self, self._configuration, worker, self._machine, self._follow_machine, frames
        )
        self._last_controller = controller = self._session.controller
        controller.recorder = self._recorder
        if last:
            controller.obstacles.inherit(last.obstacles)
        if old:
            controller.inherit_state(old.controller)

    def _activate(self) -> None:
        assert self._session
        if not self._nav2:
            self._session.controller.activate()
        elif blocker := self._activation_blocker(self._session):
            raise InputError(f"Cannot activate: {blocker}.")
        self._lifecycle_is_active = True
        self._session.report_to_watchdog()
        self.get_logger().info(
            f"Active: {'taking goals' if self._nav2 else 'commanding the robot'}."
        )

    def _deactivate(self) -> None:
        assert self._session
        self._lifecycle_is_active = False
        self._session.goals.end(INACTIVE)
        if self._machine.is_active or self._nav2:  # Or else the lifecycle only follows a fault.
            self._session.controller.deactivate()
        self.get_logger().info("Inactive: commanding nothing until activated.")

    def _release(self) -> None:
        was_active = self._session is not None and self._is_active
        self._lifecycle_is_active = False
        if self._session:
            session = self._session
            self._session = None
            session.goals.end(INACTIVE)
            if was_active:
                session.controller.deactivate()
            session.worker.close()
            session.close()

    def _on_stop(self, _: Empty) -> None:
        self._transitions.refuse_waiting()
        if self._is_active:
            self.trigger_deactivate()
            self.get_logger().warning("The cause was a message on `stop`.")
        self._machine.handle(Event.DEACTIVATE)
        if self._session:
            self._session.report_to_watchdog()  # The answer that a tripped watchdog waits for.

    def _advance(self) -> None:
        if self._session:
            self._session.advance()

    def _follow_machine(self) -> None:
        """Bring the log, the goal and the lifecycle in line with a fault."""
        self._serve_goals()
        if self._session:
            self._diagnostics.log_faults(self._session)
        if self._lifecycle_is_active and not self._is_active:
            self.trigger_deactivate()

    def _serve_goals(self) -> None:
        if self._nav2:
            self._nav2.serve(self._session if self._lifecycle_is_active else None)

    def _supervise(self) -> None:
        if not (session := self._session):
            return
        self._adopt_footprint(session)
        session.supervise()
        self._transitions.answer_waiting()
        wants_to_start = self._configuration.autostart and self._machine.may_autostart
        wants_to_start = wants_to_start and not session.controller.task.is_cancelled
        wants_to_start = wants_to_start and not self._is_active
        blocker = self._activation_blocker(session) if wants_to_start else None
        if wants_to_start and blocker is None:
            self.trigger_activate()
            session.advance()
        self._diagnostics.update(session, blocker)
        self._revert_if_refused(session.worker)

    def _adopt_footprint(self, session: Session) -> None:
        outline = session.controller.footprint.outline
        if outline is None or outline == self._published_footprint:
            return
        old = self._configuration
        self._published_footprint = outline
        self._configuration = replace(old, published_footprint=outline)
        session.controller.configure(self._configuration)
        self._order_search(session, old)
        if self._configuration.settings.footprint == outline:
            self.get_logger().info(f"The footprint is now {outline}.")

    def _order_search(self, session: Session, old: Configuration) -> None:
        # A search that was built while the footprint was lacking must never command.
        session.worker.switch_to(_order_for(self._configuration), at_once=old.lacks_footprint)

    def _revert_if_refused(self, worker: Worker) -> None:
        """Undo a change that only the search's process could find impossible."""
        if worker.settled:
            if self._proven is None:
                self.get_logger().info(f"The search is ready on {worker.device}: {worker.backend}.")
            self._proven = self._values, worker.order.model
        elif (refusal := worker.refusal) and self._proven is None:
            raise InputError(refusal)
        elif refusal and self._proven:
            values, model = self._proven
            if before := values_to_restore(values, self._values, model != worker.order.model):
                self._restoring = model  # Its file may hold the very model that was refused.
                changes = [Parameter(name, value=value) for name, value in before.items()]
                obstacle = self.set_parameters_atomically(changes).reason
                self._restoring = None
                self.get_logger().error(
                    f"Reverting the change of {', '.join(before)}: {refusal} {obstacle}"
                )
            self._proven = self._values, worker.order.model

    def _checked(self, values: dict[str, Any], model: ModelFile | None = None) -> Configuration:
        as_written = self.resolve_topic_name("command", only_expand=True)
        remapped = self.resolve_topic_name("command") != as_written
        configuration = Configuration.from_values(
            values, remapped=remapped, model=model, published_footprint=self._published_footprint
        )
        check_interfaces(self, configuration)
        return configuration

    def _on_set(self, changes: list[Parameter]) -> SetParametersResult:
        try:
            self._change({change.name: parameters.plain(change) for change in changes})
        except UnknownNameError as error:
            self._asked_for.add(variable := VARIABLES + error.name)
            reason = f"{error} For a new variable, now set {variable}, and then this again."
            return SetParametersResult(successful=False, reason=reason)
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    def _change(self, changes: dict[str, Any]) -> None:
        """Check the changed values whole, then apply them. A refusal changes nothing."""
        present = {
            it: parameters.plain(self.get_parameter(it)) for it in changes if self.has_parameter(it)
        }
        fixed = fixed_among(changes, present)
        old = self._configuration
        values = {**self._values, **changes}
        if fixed and self._is_active:
            raise InputError(f"{fixed[0]} cannot change while active. Deactivate the node first.")
        model = old.model
        if "model" in changes:
            model = self._restoring or ModelFile.read(PlannerParameters.from_values(values).model)
        rebuilds = fixed or (model != old.model and not self._is_active)
        configuration = (
            self._checked(values, model) if rebuilds else old.with_live_values(values, model)
        )
        configuration.refuse_unread(changes.keys() - self._values.keys() - self._asked_for)
        if self._session and not rebuilds:
            self._session.controller.check_retune(configuration)
        retries = "record" in changes and self._recorder and self._recorder.problem
        if rebuilds or retries or configuration.parameters.record != old.parameters.record:
            finished = self._recorder
            self._recorder = _recorder_for(configuration)
            if finished:
                finished.close(0)

        self._configuration = configuration
        self._values = values
        if self._session and rebuilds:
            self._build()
        elif self._session:
            self._session.controller.retune(configuration)
            self._session.controller.recorder = self._recorder
            self._order_search(self._session, old)


def _order_for(configuration: Configuration) -> Order:
    assert configuration.model
    return Order(configuration.model, Job.of(configuration))


def _recorder_for(configuration: Configuration) -> RunRecorder | None:
    """A run has the model's own names, which are those of the logs that it extends."""
    assert configuration.model
    folder = configuration.parameters.record
    time_step = configuration.period_ns / 1e9
    return RunRecorder(folder, configuration.model.info, time_step) if folder else None
