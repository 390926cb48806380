"""The node's controller with no node: one tick a call, and the search in this process."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from beamplan_ros.config.mapping import Mapping
from beamplan_ros.control.configuration import Configuration
from beamplan_ros.control.controller import Controller
from beamplan_ros.control.state_machine import StateMachine
from beamplan_ros.control.worker.protocol import Answer
from beamplan_ros.errors import InputError
from beamplan_ros.models.adaptation import Adaptation
from beamplan_ros.search.plan import Plan, Situation
from beamplan_ros.search.search import Searches


class LocalSearcher:
    """Plans within `submit`."""

    plan: Plan  # The newest.
    has_newest_model = True

    def __init__(self, searches: Searches) -> None:
        self.serving = searches.settings
        self.problem: str | None = None
        self.busy = False
        self._searches = searches

    def submit(self, situation: Situation) -> None:
        self.plan = self._searches.for_situation(situation).plan(situation)
        self.busy = True

    def poll(self) -> Answer | None:
        answer = Answer.of(self.plan, 0.0, details=False) if self.busy else None
        self.busy = False
        return answer


class SteppedController:
    """One episode, as the node runs it in lockstep with a simulator."""

    def __init__(
        self, configuration: Configuration, searches: Searches, adaptation: Adaptation | None
    ) -> None:
        self._now_ns = 0
        self._searcher = LocalSearcher(searches)
        # The caller gives whole states, and the paths, and nobody publishes a footprint.
        parameters = replace(configuration.parameters, nav2=False, footprint_topic="")
        self._controller = Controller(
            replace(configuration, parameters=parameters, mapping=Mapping()),
            self._searcher,
            lambda _: None,  # The command goes back in the plan.
            StateMachine(lambda: self._now_ns),
            lambda: self._now_ns,
        )
        self._controller.lockstep = True
        self._controller.adaptation = adaptation
        self._controller.obstacles.are_sensed = False
        self.task = self._controller.task

    @property
    def next_seconds(self) -> float:
        return (self._now_ns + self._controller.configuration.period_ns) / 1e9

    def step(self, state: np.ndarray, reward: float | None, applied: np.ndarray | None) -> Plan:
        """Return the plan from `state` [N], with the commands that the controller makes of it."""
        controller = self._controller
        configuration = controller.configuration
        # Asked before the tick, so that such input changes nothing.
        _refuse(controller.missing_aim())
        _refuse(controller.monitor.range_problem(state, self.task.objective))
        if applied is not None:
            _refuse(controller.commands.takeover_problem(applied, self._now_ns))
        [source] = configuration.mapping.inputs
        next_ns = self._now_ns + configuration.period_ns
        controller.receive_state(source, SimpleNamespace(data=state), next_ns)
        if reward is not None:
            controller.observations.sampler.receive_reward(SimpleNamespace(data=reward))
        if applied is not None:
            controller.commands.applied = None
            controller.commands.note(applied, self._now_ns)
        self._now_ns = next_ns
        try:
            self._tick()
        except Exception:
            controller.reset(self._now_ns)  # The caller got no command, so the episode is broken.
            raise
        if controller.rejects_plan and controller.fallback_command() is None:
            raise InputError("No plan meets the constraints, so the node would be silent here.")
        plan = self._searcher.plan
        commands = np.array(controller.commands_ahead(len(plan.commands))[0])
        if controller.commands.applied is None:  # The node is silent, but the caller will act.
            controller.commands.note(commands[0].copy(), self._now_ns)
        actions = commands[:: plan.stride]
        return replace(plan, commands=commands, actions=actions, stuck=self.task.is_stuck)

    def _tick(self) -> None:
        controller = self._controller
        controller.advance()  # Takes the state, and searches.
        controller.advance()  # Takes the plan, and commands if it is active.
        if not controller.machine.is_active:
            _refuse(controller.activation_blocker())
            controller.activate()
            controller.advance()
        _refuse(controller.machine.fault)


def _refuse(problem: str | None) -> None:
    if problem:
        raise InputError(f"The node would not follow a plan here: {problem}.")
