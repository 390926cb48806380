"""Notices odometry that has frozen while its messages keep coming, with new stamps or with none."""

import numpy as np

from beamplan_ros.config.sampler import Sample
from beamplan_ros.control.configuration import Configuration

FROZEN = "the state is stale: the base's pose has not changed at all, though it should be moving"
_MOVING = 0.1  # Of a command's largest size in the logs.


class OdometryCheck:
    """Equal messages are right for a base that stands still, so each must also be contradicted."""

    def __init__(self) -> None:
        self._pose: list[float] | None = None
        self._speed_since_ns = 0  # Since when the state has shown a speed at this pose,
        self._driven_since_ns = 0  # and the commands have asked for one.

    def is_frozen(
        self, configuration: Configuration, sample: Sample, command: np.ndarray | None, now_ns: int
    ) -> bool:
        info, source = configuration.info, configuration.pose_source
        if source is None:
            return False
        pose = [sample.signals[name] for name in source.signals]
        pose += sample.state[configuration.heading_columns].tolist()
        has_changed, self._pose = pose != self._pose, pose
        least = _MOVING * np.maximum(np.negative(info.action_min), info.action_max)
        least[info.profile.relative] = np.inf
        if has_changed or (np.abs(info.profile.paired_command(sample.state)) <= least).all():
            self._speed_since_ns = now_ns
        if has_changed or command is None or (np.abs(command) <= least).all():
            self._driven_since_ns = now_ns
        # A base that is held still gives the second sign too, so that one is given longer.
        return (
            now_ns - self._speed_since_ns > configuration.timeout_ns
            or now_ns - self._driven_since_ns > configuration.parameters.progress_timeout * 1e9
        )
