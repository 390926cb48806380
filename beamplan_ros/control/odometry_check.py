"""Notices odometry that has frozen while its messages keep coming, with new stamps or with none."""

import numpy as np

from beamplan_ros.config.sampler import Sample
from beamplan_ros.control.configuration import Configuration

FROZEN = "the state is stale: the base's pose has not changed at all, though it should be moving"
_MOVING = 0.1  # Of a command's largest size in the logs, or of a typical step.
_TIMEOUTS_TO_START = 4  # A base takes its delay and its lag to get going.


class OdometryCheck:
    """Equal values are right for a base that stands still, so they must also be contradicted."""

    def __init__(self) -> None:
        self.expected_step: np.ndarray | None = None  # [N], by the plan followed at the last tick.
        self._last: tuple[list[float], list[float]] = [], []
        self._since_ns: dict[str, int] = {}  # For each contradiction, while it lasts.

    def is_frozen(
        self, configuration: Configuration, sample: Sample, command: np.ndarray | None, now_ns: int
    ) -> bool:
        info, source, columns = (
            configuration.info,
            configuration.pose_source,
            configuration.path_columns,
        )
        step, self.expected_step = self.expected_step, None
        if source is None:
            return False
        position = sample.state[columns].tolist()
        pose = [
            *map(sample.signals.__getitem__, source.signals),
            *sample.state[configuration.heading_columns],
        ]
        same_position, same_pose = position == self._last[0], pose == self._last[1]
        self._last = position, pose

        profile = info.profile
        least = _MOVING * np.maximum(np.negative(info.action_min), info.action_max)
        least[profile.relative] = np.inf
        least_step = _MOVING * np.hypot(*np.take(profile.typical_step, columns))
        contradictions = {
            "speed": same_pose and (np.abs(profile.paired_command(sample.state)) > least).any(),
            "command": same_pose and command is not None and (np.abs(command) > least).any(),
            # Encoders can fail beside a gyroscope that works.
            "plan": same_position and step is not None and np.hypot(*step[columns]) > least_step,
        }
        self._since_ns = {
            name: self._since_ns.get(name, now_ns)
            for name, holds in contradictions.items()
            if holds
        }
        return any(
            now_ns - since_ns
            > configuration.timeout_ns * (1 if name == "speed" else _TIMEOUTS_TO_START)
            for name, since_ns in self._since_ns.items()
        )
