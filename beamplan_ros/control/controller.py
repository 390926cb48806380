"""What to send at each tick."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from beamplan_ros.control.configuration import Configuration
from beamplan_ros.control.follower import Follower, Request
from beamplan_ros.control.observation_buffer import STALE, ObservationBuffer
from beamplan_ros.control.tally import Tally
from beamplan_ros.control.tick_scheduler import TickScheduler
from beamplan_ros.control.worker.protocol import Answer
from beamplan_ros.errors import InputError
from beamplan_ros.search.plan import Situation
from beamplan_ros.signals.topics import Input

QUIET_NS = 1_000_000_000  # Another controller has let go once it is silent for this long.


class Searcher(Protocol):
    """A search that runs elsewhere, one situation at a time."""

    problem: str | None
    busy: bool

    @property
    def needs_goal(self) -> bool: ...
    def submit(self, situation: Situation) -> None: ...
    def poll(self) -> Answer | None: ...


class Outputs(Protocol):
    def command(self, action: np.ndarray) -> None: ...
    def state(self, state: np.ndarray) -> None: ...
    def plan(self, answer: Answer, request: Request) -> None: ...


class Controller:
    """Call `advance` after any event, and at `wake_ns`. Nothing here waits."""

    def __init__(
        self,
        configuration: Configuration,
        searcher: Searcher,
        outputs: Outputs,
        now_ns: Callable[[], int],
    ) -> None:
        self.configuration = configuration
        self.observations = ObservationBuffer(configuration)
        self.tally = Tally()
        self.active = False
        self.fault: str | None = None  # Why it fell back; kept until it follows a plan again.
        self.tick = 0
        self._searcher, self._outputs, self._now_ns = searcher, outputs, now_ns
        self._scheduler = TickScheduler(configuration.period_ns)
        self._follower = Follower()
        self._goal: list[float | None] | None = None
        self._state_arrived = False
        self._searched = False  # This tick's state has gone to the search.
        self._deadline_ns: int | None = None  # By when this tick's command must leave, if owed.
        self._competed_ns: int | None = None
        self._advanced_ns = now_ns()

    @property
    def wake_ns(self) -> int | None:
        if self._deadline_ns is None or self.configuration.parameters.lockstep:
            return self._scheduler.due_ns
        return self._deadline_ns

    def retune(self, configuration: Configuration) -> None:
        """Take a configuration that differs only in live parameters."""
        if self.active and configuration.parameters.objective == "goal" and self._goal is None:
            raise InputError("The objective 'goal' needs a goal. Publish one on `goal` first.")
        self.configuration = configuration

    def inherit_state(self, old: "Controller") -> None:
        """Keep the goal and the last command of the controller before, where they still apply."""
        ours, theirs = self.configuration, old.configuration
        if ours.info.state_names == theirs.info.state_names:
            self._goal = old._goal
        same_topic = ours.mapping.command.topic == theirs.mapping.command.topic
        if same_topic and ours.info.action_names == theirs.info.action_names:
            self._competed_ns, now_ns = old._competed_ns, self._now_ns()
            if (command := old.observations.command_in_force(now_ns)) is not None:
                self.observations.note_command(command, now_ns)

    def receive_state(self, source: Input, message: Any) -> None:
        self._state_arrived |= self.observations.receive(source, message, self._read_clock())

    def receive_goal(self, values: Sequence[float]) -> None:
        goal, size = np.array(values, dtype=float), self.configuration.info.layout.state_dim
        if len(goal) != size or np.isinf(goal).any() or np.isnan(goal).all():
            raise InputError(
                f"goal: it must have {size} values, each finite or else NaN to leave it free, "
                "and not all NaN."
            )
        self._goal = [None if np.isnan(value) else value for value in goal.tolist()]

    def overhear(self, action: np.ndarray) -> None:
        """Take a command [M] that another controller sent."""
        self._competed_ns = self._read_clock()
        self.observations.note_command(action, self._competed_ns)

    def reset(self) -> None:
        self.observations.reset()
        self._follower.clear()

    def problem(self) -> str | None:
        """Say why there is no plan to follow, or to wait for."""
        now_ns, timeout_ns = self._advanced_ns, self.configuration.timeout_ns
        if blocked := self._blocked():
            return blocked
        if self.observations.sample and now_ns - self.observations.sample.received_ns > timeout_ns:
            return STALE  # Since the tick began.
        if self._follower.expired(self.tick, now_ns, timeout_ns):
            return "the plan has expired: the search has hung, or needs a smaller beam_width"
        return None

    def activation_blocker(self) -> str | None:
        """Say what keeps it from activating."""
        now_ns, configuration = self._read_clock(), self.configuration
        if problem := self.problem():
            return problem
        if self._follower.source is None:
            return "the first plan is not ready"
        if self._competed_ns is not None and now_ns - self._competed_ns < QUIET_NS:
            return f"another controller is commanding on {configuration.mapping.command.topic}"
        return configuration.start_problem(self._rate_origin(now_ns))

    def activate(self) -> None:
        if activation_blocker := self.activation_blocker():
            raise InputError(f"Cannot activate: {activation_blocker}.")
        self.active, self.fault = True, None
        if self.configuration.parameters.lockstep:
            self._deadline_ns = self._now_ns()  # The simulator is waiting on this very tick.

    def deactivate(self) -> None:
        """Leave the active state, with the fallback as the last word."""
        if self.active:
            self.active, self.fault, self._deadline_ns = False, None, None
            self._send(self.fallback_command())

    def fallback_command(self) -> np.ndarray | None:
        return self.configuration.fallback.command(
            self.observations.command_in_force(self._now_ns())
        )

    def advance(self) -> None:
        now_ns = self._read_clock()
        state_arrived, self._state_arrived = self._state_arrived, False
        self._collect_plan()
        if steps := self._scheduler.advance(now_ns, state_arrived=state_arrived):
            self._begin_tick(now_ns, steps)
        if self._deadline_ns is not None:
            self._command_if_ready(now_ns, self._deadline_ns)
        self._request_plan(now_ns)
        if steps and self.observations.sample:
            self._outputs.state(self.observations.sample.state)

    def _read_clock(self) -> int:
        now_ns = self._now_ns()
        if now_ns < self._advanced_ns:
            self.observations.rewind(now_ns)
            self._follower.clear()
            self._scheduler.rewind(now_ns)
            self._deadline_ns, self._state_arrived = None, False
            if self._competed_ns is not None:
                self._competed_ns += now_ns - self._advanced_ns
        self._advanced_ns = now_ns
        return now_ns

    def _collect_plan(self) -> None:
        if answer := self._searcher.poll():
            self.tally.note_plan(answer.plan_ms)
            if request := self._follower.adopt(answer.commands):
                self._outputs.plan(answer, request)

    def _begin_tick(self, now_ns: int, steps: int) -> None:
        configuration = self.configuration
        self.tick += steps
        self.observations.tick(configuration, now_ns, after_gap=steps > 1)
        self._searched = False
        if self._blocked():
            self._follower.clear()
        if self.active:
            # A command that is overtaken by the next tick is dropped, never sent late in a burst.
            overtaken = self._deadline_ns is not None
            self.tally.note_ticks(steps - 1 + overtaken, missed=True)
            waits = configuration.parameters.delay_steps == 0 and not overtaken
            self._deadline_ns = now_ns + waits * configuration.budget_ns

    def _blocked(self) -> str | None:
        """Say why no search can start."""
        aimless = self._goal is None and self._searcher.needs_goal
        no_goal = "the objective is 'goal', and no goal has come" if aimless else None
        return self.observations.problem or self._searcher.problem or no_goal

    def _command_if_ready(self, now_ns: int, deadline_ns: int) -> None:
        parameters, source = self.configuration.parameters, self._follower.source
        problem, planned = self.problem(), source is not None and source.tick == self.tick
        may_wait = (
            self.observations.opening is not None if parameters.lockstep else now_ns < deadline_ns
        )
        if may_wait and not (problem or planned):
            return
        self._deadline_ns, self.fault = None, problem
        if problem:
            self.tally.note_ticks(1, missed=True)
            self.active = parameters.autostart
            self._send(self.fallback_command())
            return
        self.tally.note_ticks(1, missed=self._follower.late(self.tick, parameters.delay_steps))
        self._send(self._command_for(self.tick, self._rate_origin(now_ns)))

    def _command_for(self, tick: int, previous: np.ndarray | None) -> np.ndarray | None:
        """The plan's action or, until there is one, a move toward the fallback; within limits."""
        return self.configuration.next_command(self._follower.action(tick), previous)

    def _rate_origin(self, now_ns: int) -> np.ndarray | None:
        """The last command; a robot that never got one is taken to rest at a fixed fallback."""
        last = self.observations.command_in_force(now_ns)
        return self.configuration.fallback.values if last is None else last

    def _request_plan(self, now_ns: int) -> None:
        sample = self.observations.opening
        if self._searched or self._searcher.busy or sample is None or self._blocked():
            return
        expected, committed = self._commitments(now_ns)
        history = [*self.observations.window]
        self._searched = True
        self._follower.ask(Request(self.tick, sample.received_ns, committed, not history))
        self._searcher.submit(
            Situation(
                sample.state,
                history,
                expected,
                self._goal,
                self._rate_origin(now_ns),
                self.configuration.limits.step,
                self._follower.rest_of_plan(self.tick),
            )
        )

    def _commitments(self, now_ns: int) -> tuple[list[np.ndarray], list[np.ndarray | None]]:
        """The commands expected during the delay, and those of them that a plan stands behind."""
        command = self._rate_origin(now_ns)
        expected: list[np.ndarray] = []
        committed: list[np.ndarray | None] = []
        for tick in range(self.tick, self.tick + self.configuration.parameters.delay_steps):
            ours = self.active and (tick > self.tick or self._deadline_ns is not None)
            if ours and (upcoming := self._command_for(tick, command)) is not None:
                command = upcoming
            known = (
                np.zeros(self.configuration.info.layout.action_dim) if command is None else command
            )
            expected.append(known)
            committed.append(known if ours and self._follower.action(tick) is not None else None)
        return expected, committed

    def _send(self, action: np.ndarray | None) -> None:
        if action is not None:
            self._outputs.command(action)
            self.observations.note_command(action, self._now_ns())
