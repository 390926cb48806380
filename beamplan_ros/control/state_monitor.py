"""Whether a state can be planned from: fresh, alive, within its bounds and known to the model."""

import numpy as np

from beamplan_ros.config.sampler import Sample
from beamplan_ros.control.configuration import Configuration
from beamplan_ros.control.limits import Box
from beamplan_ros.control.observation_buffer import ObservationBuffer
from beamplan_ros.errors import InputError
from beamplan_ros.names import listed
from beamplan_ros.search.constants import FAR_MARGIN
from beamplan_ros.search.settings import AUTO, SearchSettings

TRAINING_MARGIN = 0.1  # Of a signal's range in the logs, which only come near its true extremes.
_MOVING = 0.1  # Of a command's largest size in the logs, or of a typical step. Less may be noise.
_TIMEOUTS_TO_START = 4  # Of state_timeout. A base takes its delay and its lag to get going.

STALE = "the state is stale: no new, usable one has come within state_timeout"
FROZEN = "the state is stale: the base's pose has not changed at all, though it should be moving"


class StateMonitor:
    def __init__(self, configuration: Configuration, observations: ObservationBuffer) -> None:
        self.outside_training: list[str] = []
        self._observations = observations
        self._excursion: str | None = None  # Out of bounds, since the last tick.
        self.configure(configuration)
        self.rewind(0)

    def configure(self, configuration: Configuration) -> None:
        self._configuration = configuration
        self._boxes = {
            (it.objective, far): self._training_box(it, far=far)
            for it in configuration.settings.alternatives(configuration.info)
            for far in (False, True)
        }

    def reset(self) -> None:
        self.expected_step: np.ndarray | None = None  # [N], by the plan followed at the last tick.
        self._position: list[float] = []
        self._pose: list[float] = []
        self._since_ns: dict[str, int] = {}  # For each sign that the odometry is frozen.

    def rewind(self, now_ns: int) -> None:
        self.reset()
        self.received_ns: int | None = None  # Of the last state looked at, good or not.
        self.problem: str | None = self._missing()

    def check_bounds(self) -> None:
        """Look at every state that is received, and not only at those of the ticks."""
        if not (self._excursion or self._configuration.bounds.is_unbounded):
            sample = self._observations.newest_sample()
            self._excursion = self._bounds_problem(sample.state) if sample else None

    def checked_sample(self, objective: str, held: np.ndarray | None, now_ns: int) -> Sample | None:
        """Return this tick's state, or else set `problem`. The robot has the command `held` [M]."""
        observations = self._observations
        is_resetting = observations.reset_ns is not None
        try:
            # After a reset, the last whole state stands in until every signal has come again.
            sample = observations.sample if is_resetting else observations.sampler.sample()
            if sample is None:
                raise InputError(self.problem if is_resetting else self._missing())
            self.received_ns = sample.received_ns
            self.outside_training = self._boxes[objective, False].outside(sample.state)
            if self.is_stale(sample, now_ns):
                raise InputError(STALE)
            if self._is_frozen(sample, held, now_ns):
                raise InputError(FROZEN)
            self.problem = self._excursion or self.range_problem(sample.state, objective)
        except InputError as error:
            self.problem = str(error)
        self._excursion = None
        return None if self.problem else sample

    def is_stale(self, sample: Sample | None, now_ns: int) -> bool:
        return sample is not None and now_ns - sample.received_ns > self._configuration.timeout_ns

    def range_problem(self, state: np.ndarray, objective: str) -> str | None:
        """Say why the values of `state` [N] are a fault."""
        if problem := self._bounds_problem(state):
            return problem
        choice = self._configuration.parameters.outside_training
        outside = self._boxes[objective, choice == AUTO].outside(state)
        if outside and choice != "warn":
            return f"the state has left the training range: {outside[0]}"
        return None

    def _missing(self) -> str:
        missing = listed(self._observations.sampler.missing())
        return f"no usable state has come yet (missing {missing})"

    def _bounds_problem(self, state: np.ndarray) -> str | None:
        outside = self._configuration.bounds.outside(state)
        return f"the state is out of bounds: {outside[0]}" if outside else None

    def _training_box(self, settings: SearchSettings, *, far: bool) -> Box:
        """The states that the model knows, as far as this objective relies on it."""
        info = self._configuration.info
        low = np.array(info.state_min)
        high = np.array(info.state_max)
        margin = (FAR_MARGIN if far else TRAINING_MARGIN) * (high - low)
        margin += 1e-6 * np.abs(high - info.profile.origin)  # Logs are float32.
        if settings.proposes_widely:  # These read only the dynamics.
            margin[np.logical_not(info.profile.dynamics_inputs)] = np.inf
        if far:
            margin[low == high] = np.inf  # The model cannot have learned to read a constant.
        if far or settings.proposes_widely:
            margin[self._configuration.path_columns] = np.inf  # A base may be anywhere.
        return Box(info.state_names, low - margin, high + margin)

    def _is_frozen(self, sample: Sample, command: np.ndarray | None, now_ns: int) -> bool:
        """Notice odometry that has frozen while its messages keep coming.

        Equal values are right for a base that stands still, so they must also be contradicted.
        """
        configuration = self._configuration
        step = self.expected_step
        self.expected_step = None
        if configuration.pose_source is None:
            return False
        columns = configuration.path_columns
        position = sample.state[columns].tolist()
        pose = [sample.signals[name] for name in configuration.pose_source.signals]
        pose += sample.state[configuration.heading_columns].tolist()
        same_position = position == self._position
        same_pose = pose == self._pose
        self._position = position
        self._pose = pose

        info = configuration.info
        profile = info.profile
        least = _MOVING * info.largest_command
        least[profile.relative] = np.inf
        least_step = _MOVING * np.hypot(*np.take(profile.typical_step, columns))

        def drives(command: np.ndarray | None) -> bool:
            return command is not None and (np.abs(command - profile.neutral) > least).any()

        signs = {
            "speed": same_pose and drives(profile.paired_command(sample.state)),
            "command": same_pose and drives(command),
            # Encoders can fail beside a gyroscope that works.
            "plan": same_position and step is not None and np.hypot(*step[columns]) > least_step,
        }
        self._since_ns = {name: self._since_ns.get(name, now_ns) for name in signs if signs[name]}
        timeout_ns = configuration.timeout_ns
        return any(
            now_ns - since_ns > timeout_ns * (1 if name == "speed" else _TIMEOUTS_TO_START)
            for name, since_ns in self._since_ns.items()
        )
