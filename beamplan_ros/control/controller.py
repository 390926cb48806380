"""What to send at each tick. `Controller.advance` and the steps below it are one tick, in order."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from beamplan_ros.config.topics import Input
from beamplan_ros.control.clocks import ClockMonitor
from beamplan_ros.control.command_tracker import CommandTracker
from beamplan_ros.control.configuration import Configuration
from beamplan_ros.control.follower import Follower, Request
from beamplan_ros.control.frames import Frames, Moment
from beamplan_ros.control.limits import SpeedLimit
from beamplan_ros.control.observation_buffer import ObservationBuffer
from beamplan_ros.control.obstacles import Obstacles
from beamplan_ros.control.published_footprint import PublishedFootprint
from beamplan_ros.control.references import trajectory_of
from beamplan_ros.control.run_recorder import RunRecorder
from beamplan_ros.control.state_machine import Event, State, StateMachine
from beamplan_ros.control.state_monitor import STALE, StateMonitor
from beamplan_ros.control.task import Task
from beamplan_ros.control.tick_scheduler import TickScheduler, TickStatistics
from beamplan_ros.control.worker.protocol import Answer
from beamplan_ros.errors import InputError
from beamplan_ros.models.adaptation import Adaptation
from beamplan_ros.search.plan import Situation
from beamplan_ros.search.settings import AUTO, SearchSettings

EXPIRED = "the plan has expired: the search has hung, or needs a smaller beam_width"
CANCELLED = "its task was cancelled"
NO_PLAN_YET = "the first plan is not ready"
NO_FOOTPRINT = "no footprint has come"
DEAD_CLOCK = "/clock has ceased while states keep coming"


class Searcher(Protocol):
    """A search that takes one situation at a time."""

    problem: str | None
    busy: bool

    @property
    def serving(self) -> SearchSettings | None: ...
    @property
    def has_newest_model(self) -> bool: ...
    def submit(self, situation: Situation) -> None: ...
    def poll(self) -> Answer | None: ...


class Controller:
    """Call `advance` after any event and at `wake_ns`, and `supervise` often. Nothing waits."""

    def __init__(
        self,
        configuration: Configuration,
        searcher: Searcher,
        publish: Callable[[np.ndarray], None],
        machine: StateMachine,
        now_ns: Callable[[], int],
        clock_monitor: ClockMonitor | None = None,
        frames: Frames | None = None,
    ) -> None:
        """`publish` sends a command [M]. `clock_monitor` is for simulated time.

        `frames` may outlast one controller.
        """
        self.machine = machine
        self.frames = frames or Frames(now_ns)
        self.observations = ObservationBuffer(configuration)
        self.monitor = StateMonitor(configuration, self.observations)
        self.commands = CommandTracker(configuration, self.observations)
        self.task = Task(configuration.info, configuration.settings, self.frames)
        self.obstacles = Obstacles(configuration, self.frames)
        self.footprint = PublishedFootprint(self.frames)
        self.speed_limit: SpeedLimit | None = None
        self.follower = Follower()
        self.adaptation = _adaptation_for(configuration)
        self.statistics = TickStatistics()
        self.recorder: RunRecorder | None = None
        self.on_plan: Callable[[Answer, Request], None] | None = None
        self.lockstep = configuration.parameters.lockstep
        self.tick = 0
        self._searcher = searcher
        self._publish = publish
        self._now_ns = now_ns
        self._clock_monitor = clock_monitor
        self._scheduler = TickScheduler(configuration.period_ns, lockstep=self.lockstep)
        self._cost_to_go: float | None = None  # By the newest plan.
        self._searched = False  # This tick's state has gone to the search.
        self._deadline_ns: int | None = None  # By when this tick's command must leave, if owed.
        self._advanced_ns = now_ns()
        self.configure(configuration)

    def advance(self) -> None:
        now_ns = self._read_clock()
        self._collect_plan()
        if steps := self._scheduler.advance(now_ns):
            self._observe(now_ns, after_gap=steps > 1)
            self._begin_tick(now_ns, steps)
        if self._deadline_ns is not None:
            self._command_if_ready(now_ns, self._deadline_ns)
        if not (self._searched or self._searcher.busy):
            self._request_plan(now_ns)

    def _collect_plan(self) -> None:
        if answer := self._searcher.poll():
            self.statistics.note_plan(answer.plan_ms)
            self._cost_to_go = answer.cost_to_go
            if (request := self.follower.adopt(answer)) and self.on_plan:
                self.on_plan(answer, request)
        if not self._searcher.busy:
            self.follower.unanswered_since_ns = None

    def _observe(self, now_ns: int, *, after_gap: bool) -> None:
        """Finish the last tick's transition, and take this tick's state and scene."""
        observations = self.observations
        opening = observations.opening
        held = self.commands.in_force(now_ns)
        action, planned = self.commands.take_applied(held)
        finished = observations.transition(action)
        sample = self.monitor.checked_sample(self.task.objective, held, now_ns)
        continues = observations.tick(sample, None if after_gap else finished)
        if self.adaptation and sample and finished and continues:
            self.adaptation.learn(finished, sample.state)
        elif self.adaptation:
            self.adaptation.interrupt()
        if self.recorder:
            terminal = opening is not None and opening.ended
            self.recorder.add_tick(finished, planned, terminal=terminal, continues=continues)
        self.task.place(observations.state)
        self._update_obstacles()
        self.task.surroundings.seconds = now_ns / 1e9
        self.obstacles.remember(self.task.surroundings, self._settings)

    def _begin_tick(self, now_ns: int, steps: int) -> None:
        self.tick += steps
        self._searched = False
        if self._fault_before_search() or self.missing_aim():
            self.follower.clear()
        if self.machine.is_active:
            # A command that is overtaken by the next tick is dropped, never sent late in a burst.
            overtaken = self._deadline_ns is not None
            self.statistics.note_ticks(steps - 1 + overtaken, missed=True)
            waits = self.configuration.parameters.delay_steps == 0 and not overtaken
            self._deadline_ns = now_ns + waits * self.configuration.budget_ns

    def _command_if_ready(self, now_ns: int, deadline_ns: int) -> None:
        follower = self.follower
        problem = self.problem()
        is_idle = self.missing_aim() is not None
        planned = follower.source is not None and follower.source.tick == self.tick
        may_wait = self.observations.opening is not None if self.lockstep else now_ns < deadline_ns
        if may_wait and not (problem or planned or is_idle):
            return
        self._deadline_ns = None
        if problem := problem or (EXPIRED if follower.is_used_up(self.tick) else None):
            self.statistics.note_ticks(1, missed=True)
            self._fall_back(problem)
            return
        self.machine.handle(Event.FAULT_CLEARED)
        is_late = follower.is_late(self.tick, self.configuration.parameters.delay_steps)
        self.statistics.note_ticks(1, missed=is_late)
        previous = self._rate_origin()
        if is_idle:
            follower.clear()
            self._send(self.configuration.limits.stopping_command(previous))
        else:
            self._send(self._command_for(self.tick, previous), self._follows_plan(self.tick))
        if self._follows_plan(self.tick):
            self.monitor.expected_step = follower.first_step

    def _request_plan(self, now_ns: int) -> None:
        configuration = self.configuration
        sample = self.observations.opening
        if sample is None or self._fault_before_search() or self.missing_aim():
            return
        settings = self._settings
        if not self.obstacles.describe(self.task.surroundings, settings, sample.state, now_ns):
            return
        # A search that would end too late for this tick's state does better with the next one's.
        lasts_ns = self.statistics.last_plan_ms * 1e6
        left_ns = self._scheduler.ticked_ns + configuration.budget_ns - now_ns
        if configuration.budget_ticks > 1 and left_ns < lasts_ns < configuration.budget_ns:
            return
        expected, committed = self.commands_ahead(configuration.parameters.delay_steps)
        self.task.pass_time(sample.received_ns)
        situation = Situation(
            sample.state,
            [*self.observations.window],
            expected,
            self.task.goal,
            self._rate_origin(),
            configuration.limits.step,
            self.follower.rest_of_plan(self.tick),
            self.task.scene(settings, sample.state),
            self._correction,
            self._action_bounds,
            self.task.reference,
        )
        self._searched = True
        self.follower.ask(
            Request(self.tick, sample.received_ns, committed, situation, self.task.revision)
        )
        self._searcher.submit(situation)
        driven = situation if self.machine.is_active else None
        timeout_s = configuration.parameters.progress_timeout
        timeout_s /= configuration.share_under(self.speed_limit)
        self.task.note_progress(driven, self._cost_to_go, now_ns / 1e9, timeout_s)

    # The commands.

    def commands_ahead(self, count: int) -> tuple[list[np.ndarray], list[np.ndarray | None]]:
        """The commands [M] expected from this tick on, and those that a plan stands behind."""
        command = self._rate_origin()
        unknown = np.zeros(self.configuration.info.layout.action_dim)
        expected: list[np.ndarray] = []
        committed: list[np.ndarray | None] = []
        for tick in range(self.tick, self.tick + count):
            ours = self.machine.is_active and (tick > self.tick or self._deadline_ns is not None)
            if ours and (upcoming := self._command_for(tick, command)) is not None:
                command = upcoming
            expected.append(unknown if command is None else command)
            committed.append(expected[-1] if ours and self._follows_plan(tick) else None)
        return expected, committed

    def fallback_command(self) -> np.ndarray | None:
        return self.configuration.limits.fallback(self._command_in_force())

    @property
    def rejects_plan(self) -> bool:
        on_infeasible = self.configuration.parameters.on_infeasible
        return not self.follower.feasible and on_infeasible == "fallback"

    def _follows_plan(self, tick: int) -> bool:
        return self.follower.action(tick) is not None and not self.rejects_plan

    def _command_for(self, tick: int, previous: np.ndarray | None) -> np.ndarray | None:
        if self.rejects_plan:
            return self.configuration.limits.fallback(previous)
        action = self.follower.action(tick)
        if action is not None and (bounds := self._action_bounds) is not None:
            action = action.clip(*bounds)  # The plan may be older than the speed limit.
        return self.configuration.limits.next_command(action, previous)

    @property
    def _action_bounds(self) -> np.ndarray | None:
        return self.configuration.action_bounds(self.speed_limit) if self.speed_limit else None

    def _command_in_force(self) -> np.ndarray | None:
        return self.commands.in_force(self._now_ns(), may_lapse=not self.machine.arms_watchdog)

    def _rate_origin(self) -> np.ndarray | None:
        """The last command; a robot with none is taken to rest at a fixed fallback."""
        last = self._command_in_force()
        return self.configuration.limits.fixed_fallback if last is None else last

    def _send(self, action: np.ndarray | None, planned: bool = False) -> None:
        if action is not None:
            self._publish(action)
            self.commands.note(action, self._now_ns(), planned)

    # The faults.

    def problem(self) -> str | None:
        """Say what fault there is, if any."""
        if blocked := self._fault_before_search():
            return blocked
        if self.monitor.is_stale(self.observations.sample, self._advanced_ns):
            return STALE  # Since the tick began.
        # This tick's own plan may still come.
        last_owed = self.tick - (self.configuration.parameters.delay_steps == 0)
        is_too_old = self.follower.is_too_old(self._advanced_ns, self.configuration.timeout_ns)
        return EXPIRED if is_too_old or self.follower.is_used_up(last_owed) else None

    def missing_aim(self) -> str | None:
        """Say what the search must be told before it has anything to do."""
        settings = filter(None, (self._searcher.serving, self.configuration.settings))
        missing = next(filter(None, map(self.task.missing_aim, settings)), None)
        # In shadow mode it plans on, so that it can be activated again.
        return missing or (CANCELLED if self.task.is_cancelled and self.machine.is_active else None)

    def supervise(self) -> None:
        """Do what cannot wait for a tick, since simulated time may bring none."""
        self.machine.pass_time()
        if self.machine.state is State.STOPPING:
            self._send(self.fallback_command())
        elif self.machine.is_active and self._clock_fault():
            self._fall_back(DEAD_CLOCK)

    def _fault_before_search(self) -> str | None:
        scene = self.frames.problem or self.obstacles.problem or self.task.problem
        scene = self._footprint_fault() or scene
        return self.monitor.problem or self._searcher.problem or self._clock_fault() or scene

    def _footprint_fault(self) -> str | None:
        configuration = self.configuration
        if configuration.lacks_footprint:
            cause = f": {self.footprint.refusal}" if self.footprint.refusal else ""
            return f"{NO_FOOTPRINT} on {configuration.parameters.sensor_topics['footprint']}{cause}"
        return None

    def _clock_fault(self) -> str | None:
        monitor = self._clock_monitor
        return DEAD_CLOCK if monitor and monitor.is_dead(self.configuration.timeout_ns) else None

    def _fall_back(self, fault: str) -> None:
        self._deadline_ns = None
        event = Event.RECOVERABLE_FAULT if self.configuration.autostart else Event.FAULT
        self.machine.handle(event, fault)
        self._send(self.fallback_command())

    # What happens between ticks.

    @property
    def wake_ns(self) -> int | None:
        if self._deadline_ns is None or self.lockstep:
            return self._scheduler.due_ns
        return self._deadline_ns

    def receive_state(self, source: Input, message: Any, received_ns: int) -> None:
        self._read_clock()
        self._scheduler.state_arrived |= self.observations.receive(source, message, received_ns)
        self.monitor.check_bounds()
        if source is (self.configuration.pose_source or source):
            self.frames.note_robot(message if self.configuration.pose_source else None)
            self.obstacles.note_pose(self.observations, message, received_ns)
        if self._clock_monitor:
            self._clock_monitor.hear_state(self.configuration.timeout_ns)

    def receive_reference(self, message: Any, ros_now_ns: int) -> None:
        """Take a timed trajectory. `ros_now_ns` is the time by the clock of its stamp."""
        if not message.points:
            self.task.cancel()
            return
        now = Moment(ros_now_ns, self._read_clock())
        state = self.observations.state
        self.task.set_trajectory(
            trajectory_of(message, self.configuration, self.frames, state, now)
        )

    def receive_scan(self, scan: Any, received_ns: int) -> None:
        self._read_clock()
        is_free = self.configuration.parameters.scan_invalid == "free"
        self.obstacles.laser.receive(scan, received_ns, invalid_is_free=is_free)
        self._update_obstacles()

    def receive_map(self, grid: Any) -> None:
        self.obstacles.receive_map(grid, self._read_clock())
        self._update_obstacles()

    def receive_map_update(self, patch: Any) -> None:
        self.obstacles.receive_map_update(patch, self._read_clock())
        self._update_obstacles()

    def overhear(self, action: np.ndarray | None, *, replaces_ours: bool = False) -> None:
        """Yield to a command [M] that another controller sent; None if it cannot be read.

        `replaces_ours` says that the robot is known to follow it in the place of our last one.
        """
        now_ns = self._read_clock()
        was_active = self._let_go(Event.OTHER_CONTROLLER)
        # Our last command may have overtaken theirs, and a base would keep it for ever.
        if was_active and not replaces_ours:
            self._send(self.configuration.limits.fixed_fallback)
        self.commands.overhear(action, now_ns)

    def reset(self, received_ns: int) -> None:
        self._read_clock()
        self.observations.reset(received_ns)
        for part in (self.monitor, self.commands, self.task, self.obstacles.laser):
            part.reset()
        self.follower.clear()

    def activation_blocker(self) -> str | None:
        now_ns = self._read_clock()
        if problem := self.configuration.incomplete or self.problem():
            return problem
        if missing := self.missing_aim():
            if self.configuration.settings.objective != AUTO:  # Which may wait for its task.
                return missing
        elif self.follower.source is None:
            return NO_PLAN_YET
        return self.commands.takeover_problem(self._rate_origin(), now_ns)

    def activate(self) -> None:
        if blocker := self.activation_blocker():
            raise InputError(f"Cannot activate: {blocker}.")
        self.commands.assume(self._command_in_force(), self._advanced_ns)
        self.machine.handle(Event.ACTIVATE)
        self.task.is_cancelled = False
        if self.lockstep:
            self._deadline_ns = self._advanced_ns  # The simulator is waiting on this very tick.

    def deactivate(self) -> None:
        if self._let_go(Event.DEACTIVATE):
            self._send(self.fallback_command())

    def _let_go(self, event: Event) -> bool:
        """Stop commanding, and return whether it was active."""
        was_active = self.machine.is_active
        self._deadline_ns = None
        self.machine.handle(event)
        return was_active

    def _read_clock(self) -> int:
        now_ns = self._now_ns()
        if now_ns < self._advanced_ns:
            self.observations.rewind(now_ns)
            for part in (self.monitor, self.frames, self.obstacles, self._scheduler):
                part.rewind(now_ns)
            self.commands.rewind(now_ns, self._advanced_ns)
            self.task.start_anew()
            self.task.interrupt_reference()
            self.task.surroundings.forget_scans()
            self.follower.clear()
            self.follower.unanswered_since_ns = now_ns
            self._deadline_ns = None
        elif self.lockstep and self._scheduler.ticked_ns == self._advanced_ns < now_ns:
            self.observations.await_inputs()  # What came since the tick only repeated its state.
        self._advanced_ns = now_ns
        return now_ns

    def _update_obstacles(self) -> None:
        self.obstacles.update(self._settings, self.observations.state, self._advanced_ns)

    # Changes of the parameters.

    def check_retune(self, configuration: Configuration) -> None:
        needed = self._needs(configuration)
        if self.machine.is_active and needed and needed != self._needs(self.configuration):
            objective = configuration.settings.objective
            what = "a goal. Publish one first" if "no goal" in needed else f"more: {needed}"
            raise InputError(f"The objective '{objective}' with these settings needs {what}.")

    def retune(self, configuration: Configuration) -> None:
        """Take a configuration that differs only in live parameters."""
        self.check_retune(configuration)
        if configuration.model != self.configuration.model:
            self.adaptation = _adaptation_for(configuration)
        self.configure(configuration)
        self._update_obstacles()

    def inherit_state(self, old: "Controller") -> None:
        """Keep the last controller's task, command and correction, where they still apply."""
        ours = self.configuration
        same_frame = ours.parameters.path_frame == old.configuration.parameters.path_frame
        is_cancelled = old.task.is_cancelled
        if same_frame and ours.info.state_names == old.configuration.info.state_names:
            self.task = old.task
        if ours.model == old.configuration.model:
            self.adaptation = old.adaptation
        self.configure(ours)
        self.task.is_cancelled = is_cancelled
        self.commands.inherit(old.commands)

    def configure(self, configuration: Configuration) -> None:
        self.configuration = configuration
        self.commands.configuration = configuration
        self.obstacles.configuration = configuration
        self.task.configure(configuration)
        self.monitor.configure(configuration)
        self.frames.ours = configuration.parameters.path_frame.lstrip("/")
        self.frames.timeout_ns = round(configuration.parameters.transform_timeout * 1e9)

    @property
    def _settings(self) -> SearchSettings:
        """Those of the search that gets the next situation."""
        return self.task.resolve(self._searcher.serving or self.configuration.settings)

    @property
    def _correction(self) -> np.ndarray | None:
        """None also while the search in control still has the model before this one."""
        applies = self.configuration.settings.adapt and self._searcher.has_newest_model
        return self.adaptation.correction if self.adaptation and applies else None

    def _needs(self, configuration: Configuration) -> str | None:
        settings = configuration.settings
        missing = None if settings.objective == AUTO else self.task.missing_aim(settings)
        return missing or self.obstacles.shortfall(
            configuration, self.task.resolve(settings), self.observations.state, self._advanced_ns
        )


def _adaptation_for(configuration: Configuration) -> Adaptation | None:
    model = configuration.model
    return Adaptation.of(model.info, model.tensors) if model else None
