"""A configured planner: the controller, joined to its topics and its timer."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from rclpy.node import Node
from std_msgs.msg import Empty, Float64, Float64MultiArray

from beamplan_ros.control.configuration import Configuration
from beamplan_ros.control.controller import Controller
from beamplan_ros.control.follower import Request
from beamplan_ros.control.worker.client import Worker
from beamplan_ros.control.worker.protocol import Answer
from beamplan_ros.ros.inputs import Inputs
from beamplan_ros.ros.node_utils import STEADY, message_class, resolved
from beamplan_ros.ros.outputs import CommandOutput, Displays

REWARD_DEPTH = 1000  # Every reward counts, where only the newest state does.
JOINT_STATE_DEPTH = 20  # Several publishers may each send some of the joints.


def check_interfaces(node: Node, configuration: Configuration) -> None:
    """Refuse a mapping whose topics, types or command fields ROS does not have."""
    mapping = configuration.mapping
    for source in (*mapping.inputs, mapping.command):
        resolved(node, source.topic)
        message_class(source.type)
    if mapping.reward_topic:
        resolved(node, mapping.reward_topic)
    mapping.command.fill(message_class(mapping.command.type)(), configuration.info.action_min)


class Session:
    """`after_advance` is called whenever the controller may have changed."""

    def __init__(
        self,
        node: Node,
        configuration: Configuration,
        worker: Worker,
        after_advance: Callable[[], None],
    ) -> None:
        self._node, self._worker, self._after_advance = node, worker, after_advance
        # The wall clock can be stepped, so real time is told by the steady one.
        self._simulated = bool(node.get_parameter("use_sim_time").value)
        self._clock = node.get_clock() if self._simulated else STEADY
        self.controller = Controller(configuration, worker, self, self.now_ns)
        self._output = CommandOutput(node, configuration)
        self._displays = Displays(node, configuration)
        self._timer = node.create_timer(1.0, self._on_timer, clock=self._clock)
        self._timer_ns: int | None = None
        self._beaten_tick = -1
        self.inputs = Inputs(node, self.advance)
        self._subscribe(configuration)
        self._overhearing: Any = None
        self._overhear()

    def now_ns(self) -> int:
        return self._clock.now().nanoseconds

    def advance(self) -> None:
        controller = self.controller
        controller.advance()
        if controller.active and controller.tick != self._beaten_tick:
            self._beat()
        wake_ns = controller.wake_ns
        if wake_ns is not None and wake_ns != self._timer_ns:
            self._timer_ns = wake_ns
            self._timer.timer_period_ns = max(wake_ns - self.now_ns(), 1)
            self._timer.reset()
        self._after_advance()

    def keep_house(self) -> None:
        """What must go on by the steady clock, even while a simulation is paused."""
        self._worker.wants_details = self._displays.look_for_subscribers()
        self.advance()
        if self._simulated and self.controller.active:
            self._beat()

    def activate(self) -> None:
        self.controller.activate()
        self.inputs.remove(self._overhearing)
        self._overhearing = None
        self._beat()

    def deactivate(self) -> None:
        self.controller.deactivate()
        self._output.disarm()
        self._overhear()

    def close(self) -> None:
        self._node.destroy_timer(self._timer)
        for part in (self.inputs, self._displays, self._output):
            part.close()

    def command(self, action: np.ndarray) -> None:
        self._output.send(action)
        self._beaten_tick = -1  # To hold the last command, the watchdog must hear of each.

    def state(self, state: np.ndarray) -> None:
        self._displays.show_state(state)

    def plan(self, answer: Answer, request: Request) -> None:
        self._displays.show_plan(answer, request, self.controller.observations.last_command)

    def _on_timer(self) -> None:
        self._timer_ns = None
        self.advance()

    def _beat(self) -> None:
        self._beaten_tick = self.controller.tick
        self._output.beat(self.controller.fallback_command())

    def _subscribe(self, configuration: Configuration) -> None:
        controller, mapping, add = self.controller, configuration.mapping, self.inputs.add
        # Messages that come together are handled in this order, so a tick's state comes last.
        add(Empty, "reset", lambda _: controller.reset())
        add(Float64MultiArray, "goal", lambda message: controller.receive_goal(message.data))
        if mapping.reward_topic:
            reads_rewards = configuration.info.has_reward and configuration.info.profile is None
            add(
                Float64,
                mapping.reward_topic,
                controller.observations.sampler.receive_reward,
                depth=REWARD_DEPTH,
                if_silent="Planning goes on without rewards." if reads_rewards else None,
            )
        for source in mapping.inputs:
            add(
                message_class(source.type),
                source.topic,
                partial(controller.receive_state, source),
                depth=JOINT_STATE_DEPTH if source.type.endswith("/JointState") else 1,
                if_silent="The planner needs it for its state.",
            )

    def _overhear(self) -> None:
        """Listen to the command topic, but only while inactive: then no command on it is ours."""
        if self._overhearing is None:
            configuration = self.controller.configuration
            command, size = configuration.mapping.command, configuration.info.layout.action_dim
            self._overhearing = self.inputs.add(
                message_class(command.type),
                command.topic,
                lambda message: self.controller.overhear(command.read(message, size)),
            )
