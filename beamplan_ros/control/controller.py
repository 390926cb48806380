"""What to send at each tick."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from beamplan_ros.config.fields import stamp_ns
from beamplan_ros.config.topics import Input
from beamplan_ros.control.clocks import ClockMonitor
from beamplan_ros.control.configuration import Configuration
from beamplan_ros.control.follower import Follower, Request
from beamplan_ros.control.frames import Frames, Moment
from beamplan_ros.control.observation_buffer import STALE, ObservationBuffer
from beamplan_ros.control.obstacles import Obstacles
from beamplan_ros.control.state_machine import Event, State, StateMachine
from beamplan_ros.control.statistics import TickStatistics
from beamplan_ros.control.task import Task
from beamplan_ros.control.tick_scheduler import TickScheduler
from beamplan_ros.control.worker.protocol import Answer
from beamplan_ros.errors import InputError
from beamplan_ros.search.plan import Situation
from beamplan_ros.search.settings import AUTO, SearchSettings

QUIET_NS = 1_000_000_000  # Another controller has let go once it is silent for this long.
EXPIRED = "the plan has expired: the search has hung, or needs a smaller beam_width"
CANCELLED = "its task was cancelled"
DEAD_CLOCK = "/clock has ceased while states keep coming"


class Searcher(Protocol):
    """A search that runs elsewhere, one situation at a time."""

    problem: str | None
    busy: bool

    @property
    def serving(self) -> SearchSettings | None: ...
    def submit(self, situation: Situation) -> None: ...
    def poll(self) -> Answer | None: ...


class Outputs(Protocol):
    def command(self, action: np.ndarray) -> None: ...
    def state(self, state: np.ndarray) -> None: ...
    def plan(self, answer: Answer, request: Request) -> None: ...


class Controller:
    """Call `advance` after any event and at `wake_ns`, and `supervise` often. Nothing waits."""

    def __init__(
        self,
        configuration: Configuration,
        searcher: Searcher,
        outputs: Outputs,
        machine: StateMachine,
        now_ns: Callable[[], int],
        clock_monitor: ClockMonitor | None = None,
        frames: Frames | None = None,
    ) -> None:
        """`clock_monitor` is for simulated time. `frames` may outlast one controller."""
        self.configuration, self.machine = configuration, machine
        self.observations = ObservationBuffer(configuration)
        self.frames = frames or Frames(now_ns)
        self.task = Task(configuration, self.frames)
        self.obstacles = Obstacles(self.frames)
        self.statistics = TickStatistics()
        self.tick = 0
        self._searcher, self._outputs, self._now_ns = searcher, outputs, now_ns
        self._clock_monitor = clock_monitor
        self._scheduler = TickScheduler(configuration.period_ns)
        self._follower = Follower()
        self._state_arrived = False
        self._searched = False  # This tick's state has gone to the search.
        self._deadline_ns: int | None = None  # By when this tick's command must leave, if owed.
        self._competed_ns: int | None = None
        self._advanced_ns = self._ticked_ns = now_ns()
        self._pose_frame = ""  # That the message with the robot's position names.
        self._scene_problem: str | None = None  # As of the last tick, scan or map.
        self._configure(configuration)

    @property
    def wake_ns(self) -> int | None:
        if self._deadline_ns is None or self.configuration.parameters.lockstep:
            return self._scheduler.due_ns
        return self._deadline_ns

    @property
    def is_feasible(self) -> bool:
        return self._follower.feasible

    @property
    def has_reached(self) -> bool:
        """Never of a goal that has been replaced since, or whose replacement was refused."""
        source, task = self._follower.source, self.task
        is_current = source is not None and source.task_revision == task.revision
        return is_current and self._follower.reached and not task.refusal

    @property
    def has_competitor(self) -> bool:
        return self._competed_ns is not None and self._advanced_ns - self._competed_ns < QUIET_NS

    def check_retune(self, configuration: Configuration) -> None:
        settings, before = configuration.settings, self._needs(self.configuration)
        if self.machine.is_active and (needed := self._needs(configuration)) and needed != before:
            what = "a goal. Publish one first" if "no goal" in needed else f"more: {needed}"
            raise InputError(
                f"The objective '{settings.objective}' with these settings needs {what}."
            )

    def retune(self, configuration: Configuration) -> None:
        """Take a configuration that differs only in live parameters."""
        self.check_retune(configuration)
        before, after = self.configuration.settings, configuration.settings
        self.task.is_cancelled &= (before.objective, before.cost) == (after.objective, after.cost)
        self._configure(configuration)
        self._place_scene()

    def inherit_obstacles(self, old: "Controller") -> None:
        ours, theirs = (it.configuration.parameters for it in (self, old))
        same_scans, same_maps = (
            ours.sensor_topics.get(name) == theirs.sensor_topics.get(name)
            for name in ("scan", "map")
        )
        self.obstacles.inherit(old.obstacles, same_scans=same_scans, same_maps=same_maps)

    def inherit_state(self, old: "Controller") -> None:
        """Keep the task and the last command of the controller before, where they still apply."""
        ours, theirs = self.configuration, old.configuration
        same_frame = ours.parameters.path_frame == theirs.parameters.path_frame
        if same_frame and ours.info.state_names == theirs.info.state_names:
            self.task = old.task
        self.task.is_cancelled = old.task.is_cancelled
        same_topic = ours.mapping.command.topic == theirs.mapping.command.topic
        if same_topic and ours.info.action_names == theirs.info.action_names:
            self._competed_ns = old._competed_ns
            self.observations.inherit_command(old.observations)
        self._configure(ours)

    def receive_state(self, source: Input, message: Any, received_ns: int) -> None:
        self._read_clock()
        self._state_arrived |= self.observations.receive(source, message, received_ns)
        if source is (self.configuration.pose_source or source):
            self._note_pose(message, received_ns)
        if self._clock_monitor:
            self._clock_monitor.hear_state(self.configuration.timeout_ns)

    def receive_scan(self, scan: Any, received_ns: int) -> None:
        self._read_clock()
        is_free = self.configuration.parameters.scan_invalid == "free"
        self.obstacles.laser.receive(scan, received_ns, invalid_is_free=is_free)
        self._place_scene()

    def receive_map(self, grid: Any) -> None:
        self.obstacles.receive_map(grid)
        self._place_scene()

    def overhear(self, action: np.ndarray | None, *, replaces_ours: bool = False) -> None:
        """Yield to a command [M] that another controller sent; None if it cannot be read.

        `replaces_ours` says that the robot is known to follow it in the place of our last one.
        """
        self._competed_ns = now_ns = self._read_clock()
        was_active, self._deadline_ns = self.machine.is_active, None
        self.machine.handle(Event.OTHER_CONTROLLER)
        # Our last command may have overtaken theirs, and a base would keep it for ever.
        if was_active and not replaces_ours and self.configuration.fallback.values is not None:
            self._send_fallback()
        if action is None:
            self.observations.assume_command(None, now_ns)
        else:
            self.observations.note_command(action, now_ns)

    def reset(self, received_ns: int) -> None:
        self._read_clock()
        self.observations.reset(received_ns)
        self.task.reset()
        self.obstacles.laser.reset()
        self._follower.clear()

    def problem(self) -> str | None:
        """Say what fault there is, if any."""
        configuration, sample, now_ns = (
            self.configuration,
            self.observations.sample,
            self._advanced_ns,
        )
        if blocked := self._fault_before_search():
            return blocked
        if sample and now_ns - sample.received_ns > configuration.timeout_ns:
            return STALE  # Since the tick began.
        # This tick's own plan may still come.
        last_owed = self.tick - (configuration.parameters.delay_steps == 0)
        if self._follower.is_too_old(now_ns, configuration.timeout_ns) or self._follower.is_used_up(
            last_owed
        ):
            return EXPIRED
        return None

    def missing_aim(self) -> str | None:
        """Say what the search must be told before it has anything to do."""
        settings = filter(None, (self._searcher.serving, self.configuration.settings))
        missing = next(filter(None, map(self.task.missing_aim, settings)), None)
        # In shadow mode it plans on, so that it can be activated again.
        return missing or (CANCELLED if self.task.is_cancelled and self.machine.is_active else None)

    def activation_blocker(self) -> str | None:
        now_ns, configuration = self._read_clock(), self.configuration
        if problem := configuration.incomplete or self.problem():
            return problem
        if missing := self.missing_aim():
            if configuration.settings.objective != AUTO:  # Under which it may wait for its task.
                return missing
        elif self._follower.source is None:
            return "the first plan is not ready"
        if self.has_competitor:
            return f"another controller is commanding on {configuration.mapping.command.topic}"
        return configuration.start_problem(self._rate_origin(now_ns))

    def activate(self) -> None:
        if blocker := self.activation_blocker():
            raise InputError(f"Cannot activate: {blocker}.")
        now_ns = self._advanced_ns
        self.observations.assume_command(self._command_in_force(now_ns), now_ns)
        self.machine.handle(Event.ACTIVATE)
        self.task.is_cancelled = False
        if self.configuration.parameters.lockstep:
            self._deadline_ns = now_ns  # The simulator is waiting on this very tick.

    def deactivate(self) -> None:
        was_active, self._deadline_ns = self.machine.is_active, None
        self.machine.handle(Event.DEACTIVATE)
        if was_active:
            self._send_fallback()

    def fallback_command(self) -> np.ndarray | None:
        return self.configuration.fallback.command(self._command_in_force(self._now_ns()))

    def advance(self) -> None:
        now_ns = self._read_clock()
        state_arrived, self._state_arrived = self._state_arrived, False
        self._collect_plan()
        if steps := self._scheduler.advance(now_ns, state_arrived=state_arrived):
            self._begin_tick(now_ns, steps)
        if self._deadline_ns is not None:
            self._command_if_ready(now_ns, self._deadline_ns)
        self._request_plan(now_ns)
        if steps and self.observations.opening:
            self._outputs.state(self.observations.opening.state)

    def supervise(self) -> None:
        """Do what cannot wait for a tick, since simulated time may bring none."""
        self.machine.pass_time()
        if self.machine.state is State.STOPPING:
            self._send_fallback()
        elif self.machine.is_active and self._clock_is_dead():
            self._fall_back(DEAD_CLOCK)

    def _configure(self, configuration: Configuration) -> None:
        self.configuration = self.observations.configuration = configuration
        self.task.configuration = configuration
        self.frames.ours = configuration.parameters.path_frame.lstrip("/")
        self.frames.timeout_ns = round(configuration.parameters.transform_timeout * 1e9)

    @property
    def _settings(self) -> SearchSettings:
        """Those of the search that gets the next situation."""
        return self.task.resolve(self._searcher.serving or self.configuration.settings)

    def _needs(self, configuration: Configuration) -> str | None:
        settings, state = configuration.settings, self.observations.state
        missing = None if settings.objective == AUTO else self.task.missing_aim(settings)
        return missing or self.obstacles.problem(
            configuration, self.task.resolve(settings), state, self._advanced_ns
        )

    def _note_pose(self, message: Any, received_ns: int) -> None:
        if self.configuration.pose_source and hasattr(message, "header"):
            self._pose_frame = message.header.frame_id.lstrip("/")
            self.obstacles.body_frame = getattr(message, "child_frame_id", "")
        sample = self.observations.newest_sample() if self.obstacles.laser.is_expected else None
        if sample and (pose := self.configuration.pose_in(sample.state)):
            self.obstacles.laser.note_pose(Moment(stamp_ns(message), received_ns), pose)

    def _place_scene(self) -> None:
        """Bring the goal, the path and the obstacles into our frame, as the frames stand now."""
        configuration, frames, state = self.configuration, self.frames, self.observations.state
        self.task.place(state)
        self.obstacles.place_scan(configuration)
        self._scene_problem = self.obstacles.problem(
            configuration, self._settings, state, self._advanced_ns
        )
        if self._pose_frame not in ("", frames.ours) and frames.are_joined(self._pose_frame, ""):
            self._scene_problem = (
                f"the robot's position comes in the frame '{self._pose_frame[:80]}', and "
                f"path_frame is '{frames.ours}'"
            )

    def _clock_is_dead(self) -> bool:
        monitor = self._clock_monitor
        return monitor is not None and monitor.is_dead(self.configuration.timeout_ns)

    def _read_clock(self) -> int:
        now_ns = self._now_ns()
        if now_ns < self._advanced_ns:
            parts = self.observations, self.task, self.frames, self.obstacles.laser, self._scheduler
            for part in parts:
                part.rewind(now_ns)
            self._follower.clear()
            self._follower.unanswered_since_ns = now_ns
            self._deadline_ns, self._state_arrived = None, False
            if self._competed_ns is not None:
                self._competed_ns += now_ns - self._advanced_ns
        self._advanced_ns = now_ns
        return now_ns

    def _collect_plan(self) -> None:
        if answer := self._searcher.poll():
            self.statistics.note_plan(answer.plan_ms)
            if request := self._follower.adopt(answer):
                self._outputs.plan(answer, request)
        if not self._searcher.busy:
            self._follower.unanswered_since_ns = None

    def _begin_tick(self, now_ns: int, steps: int) -> None:
        configuration = self.configuration
        self.tick, self._ticked_ns, self._searched = self.tick + steps, now_ns, False
        objective = self.task.resolve(configuration.settings).objective
        self.observations.tick(now_ns, objective, after_gap=steps > 1)
        self._place_scene()
        if self._fault_before_search() or self.missing_aim():
            self._follower.clear()
        if self.machine.is_active:
            # A command that is overtaken by the next tick is dropped, never sent late in a burst.
            overtaken = self._deadline_ns is not None
            self.statistics.note_ticks(steps - 1 + overtaken, missed=True)
            waits = configuration.parameters.delay_steps == 0 and not overtaken
            self._deadline_ns = now_ns + waits * configuration.budget_ns

    def _fault_before_search(self) -> str | None:
        if problem := self.observations.problem or self._searcher.problem:
            return problem
        if self._clock_is_dead():
            return DEAD_CLOCK
        return self._scene_problem or self.task.problem

    def _command_if_ready(self, now_ns: int, deadline_ns: int) -> None:
        parameters, follower = self.configuration.parameters, self._follower
        problem, is_idle = self.problem(), self.missing_aim() is not None
        planned = follower.source is not None and follower.source.tick == self.tick
        may_wait = (
            self.observations.opening is not None if parameters.lockstep else now_ns < deadline_ns
        )
        if may_wait and not (problem or planned or is_idle):
            return
        self._deadline_ns = None
        if problem := problem or (EXPIRED if follower.is_used_up(self.tick) else None):
            self.statistics.note_ticks(1, missed=True)
            self._fall_back(problem)
            return
        self.machine.handle(Event.FAULT_CLEARED)
        self.statistics.note_ticks(1, missed=follower.is_late(self.tick, parameters.delay_steps))
        previous = self._rate_origin(now_ns)
        if is_idle:
            follower.clear()
            action = self.configuration.stopping_command(previous)
        else:
            action = self._command_for(self.tick, previous)
        self._send(action, planned=self._follows_plan(self.tick))
        if self._follows_plan(self.tick):
            self.observations.odometry.expected_step = follower.first_step

    def _fall_back(self, fault: str) -> None:
        resumes, self._deadline_ns = self.configuration.autostart, None
        self.machine.handle(Event.RECOVERABLE_FAULT if resumes else Event.FAULT, fault)
        self._send_fallback()

    def _rejects_plan(self) -> bool:
        return not self.is_feasible and self.configuration.parameters.on_infeasible == "fallback"

    def _follows_plan(self, tick: int) -> bool:
        return self._follower.action(tick) is not None and not self._rejects_plan()

    def _command_for(self, tick: int, previous: np.ndarray | None) -> np.ndarray | None:
        if self._rejects_plan():
            return self.configuration.fallback.command(previous)
        return self.configuration.next_command(self._follower.action(tick), previous)

    def _command_in_force(self, now_ns: int) -> np.ndarray | None:
        return self.observations.command_in_force(now_ns, may_lapse=not self.machine.arms_watchdog)

    def _rate_origin(self, now_ns: int) -> np.ndarray | None:
        """The last command; a robot with none is taken to rest at a fixed fallback."""
        last = self._command_in_force(now_ns)
        return self.configuration.fallback.values if last is None else last

    def _request_plan(self, now_ns: int) -> None:
        configuration, sample, searcher = (
            self.configuration,
            self.observations.opening,
            self._searcher,
        )
        if self._searched or searcher.busy or sample is None:
            return
        if self._fault_before_search() or self.missing_aim():
            return
        settings, laser = self._settings, self.obstacles.laser
        if settings.uses("clearance", configuration.info):
            # The search, or a transform's age, may have changed since the tick began.
            self._scene_problem = self.obstacles.problem(
                configuration, settings, sample.state, now_ns
            )
            if self._scene_problem or (laser.usable_ns is not None and laser.current is None):
                return
            self.obstacles.describe(self.task.surroundings, configuration, settings, sample.state)
        # A search that would end too late for this tick's state does better with the next one's.
        lasts_ns, left_ns = (
            self.statistics.last_plan_ms * 1e6,
            self._ticked_ns + configuration.budget_ns - now_ns,
        )
        if configuration.budget_ticks > 1 and left_ns < lasts_ns < configuration.budget_ns:
            return
        expected, committed = self._commitments(now_ns)
        situation = Situation(
            sample.state,
            [*self.observations.window],
            expected,
            self.task.goal,
            self._rate_origin(now_ns),
            configuration.limits.step,
            self._follower.rest_of_plan(self.tick),
            self.task.scene(settings, sample.state),
        )
        self._searched = True
        self._follower.ask(
            Request(self.tick, sample.received_ns, committed, situation, self.task.revision)
        )
        searcher.submit(situation)
        self.task.note_progress(situation if self.machine.is_active else None, now_ns)

    def _commitments(self, now_ns: int) -> tuple[list[np.ndarray], list[np.ndarray | None]]:
        """The commands expected during the delay, and those of them that a plan stands behind."""
        command, size = self._rate_origin(now_ns), self.configuration.info.layout.action_dim
        expected: list[np.ndarray] = []
        committed: list[np.ndarray | None] = []
        for tick in range(self.tick, self.tick + self.configuration.parameters.delay_steps):
            ours = self.machine.is_active and (tick > self.tick or self._deadline_ns is not None)
            if ours and (upcoming := self._command_for(tick, command)) is not None:
                command = upcoming
            expected.append(np.zeros(size) if command is None else command)
            committed.append(expected[-1] if ours and self._follows_plan(tick) else None)
        return expected, committed

    def _send_fallback(self) -> None:
        self._send(self.fallback_command(), planned=False)

    def _send(self, action: np.ndarray | None, *, planned: bool) -> None:
        if action is not None:
            self._outputs.command(action)
            self.observations.note_command(action, self._now_ns(), planned)
