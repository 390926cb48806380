"""A controller on a clock that the test owns, with a search that takes as long as it is told."""

from types import SimpleNamespace

import numpy as np

from beamplan_ros.control.configuration import Configuration
from beamplan_ros.control.controller import Controller
from beamplan_ros.control.parameters.nodes import PlannerParameters
from beamplan_ros.control.worker.protocol import Answer
from beamplan_ros.models.info import ModelInfo
from beamplan_ros.signals.mapping import Mapping

MS = 1_000_000
PERIOD_MS = 50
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
)


def configuration(info=INFO, **values):
    values = {"fallback": FALLBACK, "state_timeout": 0.2, **values}
    return Configuration(
        PlannerParameters.from_values(values), info, Mapping.from_parameters(values)
    )


class Rig:
    """Step k of a plan made from the state s is s + k/100, so a command shows its origin."""

    needs_goal = False

    def __init__(self, search_ms=10, **values):
        self.now_ms = 1000
        self.search_ms = search_ms
        self.problem, self.busy, self.situations = None, False, []
        self.spoil = lambda actions: actions
        self.sent = []  # (ms, value)
        self.controller = Controller(configuration(**values), self, self, lambda: self.now_ms * MS)

    def submit(self, situation):
        assert not self.busy
        self.busy, self._submitted_ms = True, self.now_ms
        self.situations.append(situation)

    def poll(self):
        if not self.busy or abs(self.now_ms - self._submitted_ms) < self.search_ms:
            return None
        self.busy, situation = False, self.situations[-1]
        steps = np.arange(self.controller.configuration.parameters.horizon)[:, None]
        return Answer(self.spoil(situation.state + steps / 100), self.search_ms, None)

    def command(self, action):
        self.sent.append((self.now_ms, round(action.item(), 6)))

    def state(self, state):
        pass

    def plan(self, answer, request):
        pass

    @property
    def values(self):
        return [value for _, value in self.sent]

    @property
    def history(self):
        """The newest situation's window, as plain numbers."""
        history = self.situations[-1].history
        return [(s.item(), round(a.item(), 6), reward) for s, a, reward in history]

    def measure(self, *values):
        source = self.controller.configuration.mapping.inputs[0]
        self.controller.receive_state(source, SimpleNamespace(data=values))
        self.controller.advance()

    def reward(self, value):
        self.controller.observations.sampler.receive_reward(SimpleNamespace(data=value))

    def wait(self, ms):
        """Let time pass, waking the controller only when the node would."""
        for _ in range(ms):
            self.now_ms += 1
            wake_ns = self.controller.wake_ns
            answered = self.busy and self.now_ms - self._submitted_ms >= self.search_ms
            if answered or (wake_ns is not None and self.now_ms * MS >= wake_ns):
                self.controller.advance()

    def run(self, *states):
        """One state a period, starting now."""
        for state in states:
            self.measure(state)
            self.wait(PERIOD_MS)

    def started(self):
        self.run(0.0)
        self.controller.activate()
        return self
