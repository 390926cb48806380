"""A configured planner: the controller, joined to its topics and its timer."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
from rclpy.node import Node
from rosgraph_msgs.msg import Clock
from std_msgs.msg import Empty, Float64

from beamplan_ros.config.topics import Input
from beamplan_ros.control.clocks import ClockMonitor, ReceiptClock, RepeatFilter
from beamplan_ros.control.configuration import Configuration
from beamplan_ros.control.controller import Controller
from beamplan_ros.control.frames import Frames
from beamplan_ros.control.path_goals import PathGoals
from beamplan_ros.control.state_machine import State, StateMachine
from beamplan_ros.control.worker.client import Worker
from beamplan_ros.ros.command_output import CommandOutput
from beamplan_ros.ros.displays import Displays
from beamplan_ros.ros.executor import Received
from beamplan_ros.ros.inputs import Inputs
from beamplan_ros.ros.node_utils import STEADY, best_effort, message_class, resolved
from beamplan_ros.ros.other_controllers import OtherControllers
from beamplan_ros.ros.task_inputs import TaskInputs

SUPERVISION_S = 0.05  # The fallback is repeated at 20 Hz, as by the watchdog.
_REWARDS = best_effort(1000)  # Every reward counts.
_STATES = best_effort(100)  # Every state is checked, and several publishers may share a topic.


def check_interfaces(node: Node, configuration: Configuration) -> None:
    """Refuse a mapping whose topics, types or command fields ROS does not have."""
    mapping = configuration.mapping
    for source in (*mapping.inputs, mapping.command):
        resolved(node, source.topic)
        message_class(source.type)
    others = [mapping.reward_topic, *configuration.parameters.sensor_topics.values()]
    for topic in filter(None, others):
        resolved(node, topic)
    mapping.command.fill(message_class(mapping.command.type)(), configuration.info.action_min)


class Session:
    """`on_change` is called whenever the state machine may have changed."""

    def __init__(
        self,
        node: Node,
        configuration: Configuration,
        worker: Worker,
        machine: StateMachine,
        on_change: Callable[[], None],
        frames: Frames | None,
    ) -> None:
        self._node = node
        self.worker = worker
        self._machine = machine
        self._on_change = on_change
        # The wall clock can be stepped, so real time is told by the steady one.
        self._simulated = bool(node.get_parameter("use_sim_time").value)
        self._clock = node.get_clock() if self._simulated else STEADY
        self._receipts = ReceiptClock(self.now_ns, time.monotonic_ns, simulated=self._simulated)
        self._repeats = RepeatFilter()
        monitor = ClockMonitor(time.monotonic_ns) if self._simulated else None
        self.controller = Controller(
            configuration, worker, self._publish, machine, self.now_ns, monitor, frames
        )
        self.goals = PathGoals(self.controller, self.now_ns)
        self._output = CommandOutput(node, configuration)
        self._displays = Displays(node, self.controller)
        self.controller.on_plan = self._displays.show_plan
        self._timer = node.create_timer(1.0, self._on_timer, clock=self._clock)
        self._timer_ns: int | None = None
        self._armed_at_tick: int | None = None

        # Messages that come together are handled in this order, so a tick's state comes last.
        self._inputs = Inputs(node, self._receipts)
        if monitor:
            silence = "use_sim_time is on, so time stands still."
            on_clock = partial(self._on_clock, monitor)
            self._inputs.add_batched(Clock, "/clock", on_clock, if_silent=silence)
        self._inputs.add_batched(Empty, "reset", self._on_reset)
        self._others = OtherControllers(node, self._inputs, self.controller)
        self._task_inputs = TaskInputs(node, self._inputs, self.controller)
        self._subscribe_to_signals(configuration)

    def now_ns(self) -> int:
        return self._clock.now().nanoseconds

    def advance(self) -> None:
        self._receipts.note_awake()
        self.controller.advance()
        self._displays.show_tick()
        if self._machine.arms_watchdog and self.controller.tick != self._armed_at_tick:
            self.report_to_watchdog()
        wake_ns = self.controller.wake_ns
        if wake_ns is not None and wake_ns != self._timer_ns:
            self._timer_ns = wake_ns
            self._timer.timer_period_ns = max(wake_ns - self.now_ns(), 1)
            self._timer.reset()
        self._on_change()

    def supervise(self) -> None:
        """What must go on by the steady clock, even while a simulation is paused."""
        self.worker.wants_details = self._displays.look_for_subscribers()
        self._task_inputs.refresh()
        self._others.look_for_other_types()
        self._repeat_fallback()
        self.advance()

    def report_to_watchdog(self) -> None:
        if self._machine.arms_watchdog:
            self._armed_at_tick = self.controller.tick
            self._output.arm(self.controller.fallback_command())
        else:
            self._armed_at_tick = None
            self._output.disarm()

    def close(self) -> None:
        """Finish stopping the robot, and then let go of every topic."""
        while self._machine.state is State.STOPPING:
            time.sleep(SUPERVISION_S)
            self._repeat_fallback()
        self._node.destroy_timer(self._timer)
        for part in (self._inputs, self._others, self._displays, self._output):
            part.close()

    def _publish(self, action: np.ndarray) -> None:
        self._others.note_ours(action)
        self._output.send(action)
        if self._armed_at_tick is not None:
            self._armed_at_tick = -1  # To hold the last command, the watchdog must hear of each.

    def _on_clock(self, monitor: ClockMonitor, batch: list[Received]) -> None:
        for message, _, sent_ns in batch:
            monitor.hear_clock()
            self._repeats.hear_clock(message.clock.sec * 10**9 + message.clock.nanosec, sent_ns)

    def _on_reset(self, batch: list[Received]) -> None:
        self._inputs.deliver(lambda _, received_ns: self.controller.reset(received_ns), batch)
        self.advance()

    def _on_states(self, source: Input, batch: list[Received]) -> None:
        if self.controller.lockstep:
            is_overtaken = partial(self._repeats.is_overtaken, source, now_ns=self.now_ns())
            batch = [it for it in batch if not is_overtaken(it.message, it.sent_ns)]
        self._inputs.deliver(partial(self.controller.receive_state, source), batch)
        self.advance()

    def _on_timer(self) -> None:
        self._timer_ns = None
        self.advance()

    def _repeat_fallback(self) -> None:
        self._others.poll()
        self.controller.supervise()
        # In real time the ticks send an active planner's heartbeats, so that a stuck one has none.
        by_ticks = self._machine.is_active and not self._simulated
        if self._armed_at_tick is not None and not by_ticks:
            self.report_to_watchdog()

    def _subscribe_to_signals(self, configuration: Configuration) -> None:
        mapping = configuration.mapping
        info = configuration.info
        if mapping.reward_topic:
            is_used = info.has_reward and (
                info.profile.binned_states or configuration.parameters.record
            )
            self._inputs.add(
                Float64,
                mapping.reward_topic,
                lambda message, _: self.controller.observations.sampler.receive_reward(message),
                _REWARDS,
                if_silent="Planning goes on without rewards." if is_used else None,
            )
        for source in mapping.inputs:
            self._inputs.add_batched(
                message_class(source.type),
                source.topic,
                partial(self._on_states, source),
                _STATES,
                if_silent="The planner needs it for its state.",
            )
