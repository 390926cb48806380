"""A controller on a clock that the test owns, with a search that takes as long as it is told."""

from types import SimpleNamespace

import numpy as np

from beamplan_ros.config.mapping import Mapping
from beamplan_ros.config.parameters.nodes import PlannerParameters, variables_in
from beamplan_ros.control.clocks import ClockMonitor
from beamplan_ros.control.configuration import Configuration
from beamplan_ros.control.controller import Controller
from beamplan_ros.control.state_machine import StateMachine
from beamplan_ros.control.worker.protocol import Answer
from beamplan_ros.models.info import ModelInfo
from beamplan_ros.models.profile import RobotProfile

MS = 1_000_000
PERIOD_MS = SUPERVISION_MS = 50
FALLBACK = -7.0  # Outside every limit, so that it cannot be mistaken for a plan.
INFO = ModelInfo(
    kind="compact",
    architecture={},
    state_names=["state_0"],
    action_names=["action_0"],
    state_min=[-1000.0],
    state_max=[1000.0],
    action_min=[-5.0],
    action_max=[500.0],
    time_step=PERIOD_MS / 1000,
    has_reward=True,
    discount=0.99,
    bins=100,
    context_size=5,
    training={},
    profile=RobotProfile.of_bins([-1000.0], [1000.0], 1),
)
TWO_INPUTS = {
    "state": ["a", "b"],
    **{f"inputs.{it}.topic": it for it in "ab"},
    **{f"inputs.{it}.type": "std_msgs/msg/Float64" for it in "ab"},
    **{f"inputs.{it}.signals.{it}": "data" for it in "ab"},
}


def configuration(info=INFO, **values):
    values = {"fallback": FALLBACK, "state_timeout": 0.2, **values}
    parameters = PlannerParameters.from_values(values)
    return Configuration(parameters, info, Mapping.from_parameters(values), variables_in(values))


class Rig:
    """Step k of a plan made from the state s is s + k/100, so a command shows its origin."""

    def __init__(self, search_ms=10, info=INFO, simulated=False, **values):
        self.now_ms = self.steady_ms = 1000
        self.search_ms = search_ms
        self.problem = None
        self.busy = False
        self.has_newest_model = True
        self.situations = []
        self.spoil = lambda actions: actions
        self.feasible = True
        self.sent = []  # (ms, value)
        self.machine = StateMachine(lambda: self.steady_ms * MS)
        self.clock = ClockMonitor(lambda: self.steady_ms * MS) if simulated else None
        self.controller = Controller(
            configuration(info, **values),
            self,
            self.command,
            self.machine,
            lambda: self.now_ms * MS,
            self.clock,
        )

    @property
    def serving(self):
        return self.controller.configuration.settings

    def submit(self, situation):
        assert not self.busy
        self.busy = True
        self._submitted_ms = self.now_ms
        self.situations.append(situation)

    def poll(self):
        if not self.busy or abs(self.now_ms - self._submitted_ms) < self.search_ms:
            return None
        self.busy = False
        situation = self.situations[-1]
        steps = np.arange(self.controller.configuration.parameters.horizon)[:, None]
        commands = self.spoil(situation.state[0] + steps / 100)
        return Answer(commands, self.search_ms, None, feasible=self.feasible)

    def command(self, action):
        self.sent.append((self.now_ms, round(action.item(), 6)))

    @property
    def values(self):
        return [value for _, value in self.sent]

    @property
    def history(self):
        """The newest situation's window, as plain numbers."""
        history = self.situations[-1].history
        return [(s.item(), round(a.item(), 6), reward) for s, a, reward in history]

    def measure(self, *values, waited_ms=0):
        self.receive(SimpleNamespace(data=values), waited_ms=waited_ms)

    def receive(self, message, index=0, waited_ms=0):
        source = self.controller.configuration.mapping.inputs[index]
        self.controller.receive_state(source, message, (self.now_ms - waited_ms) * MS)
        self.controller.advance()

    def reset(self):
        self.controller.reset(self.now_ms * MS)

    def reward(self, value):
        self.controller.observations.sampler.receive_reward(SimpleNamespace(data=value))

    def wait(self, ms, paused=False):
        """Let time pass, waking the controller only when the node would."""
        for _ in range(ms):
            self.now_ms += not paused
            self.steady_ms += 1
            if self.steady_ms % SUPERVISION_MS == 7:
                self.controller.supervise()
            wake_ns = self.controller.wake_ns
            answered = self.busy and self.now_ms - self._submitted_ms >= self.search_ms
            if answered or (wake_ns is not None and self.now_ms * MS >= wake_ns):
                self.controller.advance()

    def run(self, *states):
        """One state a period, starting now."""
        for state in states:
            self.measure(*np.atleast_1d(state))
            self.wait(PERIOD_MS)

    def started(self, state=0.0):
        self.run(state)
        self.controller.activate()
        return self
