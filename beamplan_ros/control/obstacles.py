"""What the laser and the map say is in the way, and whether that can be relied on."""

from typing import Any

import numpy as np

from beamplan_ros.config.fields import stamp_ns
from beamplan_ros.control.cloud import Cloud
from beamplan_ros.control.configuration import Configuration
from beamplan_ros.control.frames import Frames, Moment, UnknownFrameError
from beamplan_ros.control.geometry import Transform
from beamplan_ros.control.laser import Laser, Reading
from beamplan_ros.control.observation_buffer import ObservationBuffer
from beamplan_ros.control.occupancy import OccupancyMap
from beamplan_ros.errors import InputError, as_clause
from beamplan_ros.search.costs.scene import Scene
from beamplan_ros.search.costs.sensitivity import Sensitivity
from beamplan_ros.search.costs.surroundings import Surroundings
from beamplan_ros.search.navigation.scan import Scan
from beamplan_ros.search.plan import heading_of
from beamplan_ros.search.settings import AUTO, SearchSettings

UNPLACED_MAP = "the map cannot be placed"
NOT_ON_FREE_SPACE = "the robot is off the map, or on a cell that is occupied or unknown"


class Obstacles:
    def __init__(self, configuration: Configuration, frames: Frames) -> None:
        self.configuration = configuration
        self.are_sensed = True  # Or else the caller puts them into the surroundings itself.
        self.problem: str | None = None  # As of the last tick, scan or map.
        self.laser = Laser()
        self.cloud = Cloud(frames)
        self.map: OccupancyMap | None = None
        self.map_refusal: str | None = None  # Of the newest map. The one before it stays.
        self.guessed_frame: str | None = None  # A scan's that /tf lacks, placed by scan_mount.
        self._frames = frames

    def inherit(self, old: "Obstacles") -> None:
        ours, theirs = (it.configuration.parameters.sensor_topics for it in (self, old))
        self.laser.is_expected = ours.get("scan") == theirs.get("scan") and old.laser.is_expected
        if ours.get("map") == theirs.get("map"):  # It may never be sent again.
            self.map = old.map
            self.map_refusal = old.map_refusal
            if self.map:
                self.map.is_costmap = self.configuration.parameters.has_costmap

    def receive_map(self, grid: Any, now_ns: int) -> None:
        # A latched map is heard twice, and its copy must not undo an update.
        if self.map and not self.map_refusal and stamp_ns(grid) and grid == self.map.grid:
            return
        is_costmap = self.configuration.parameters.has_costmap
        try:
            self.map = OccupancyMap(grid, now_ns, is_costmap=is_costmap)
            self.map_refusal = None
        except InputError as error:
            self.map_refusal = as_clause(error)

    def receive_map_update(self, patch: Any, now_ns: int) -> None:
        if self.map and not self.map_refusal:  # After a refused map, an update belongs to that one.
            self.map.update(patch, now_ns)

    def rewind(self, now_ns: int) -> None:
        self.laser.rewind(now_ns)
        if self.map:
            self.map.renewed_ns = min(self.map.renewed_ns, now_ns)

    def note_pose(self, observations: ObservationBuffer, message: Any, received_ns: int) -> None:
        """Keep the robot's pose as of this message, to place scans by."""
        sample = observations.newest_sample() if self.laser.is_expected else None
        if sample and (pose := self._pose_in(sample.state)):
            self.laser.note_pose(Moment(stamp_ns(message), received_ns), pose)

    def update(self, settings: SearchSettings, state: np.ndarray | None, now_ns: int) -> None:
        """Place the newest scan, as the frames stand now."""
        self.laser.update(self._scan_of)
        self.problem = self.shortfall(self.configuration, settings, state, now_ns)

    def shortfall(
        self,
        configuration: Configuration,
        settings: SearchSettings,
        state: np.ndarray | None,
        now_ns: int,
    ) -> str | None:
        """Say why a search with these settings would not know of every obstacle."""
        parameters = configuration.parameters
        laser = self.laser
        if not (self.are_sensed and settings.uses("clearance", configuration.info)):
            return None
        if settings.dimensions("clearance", configuration.info) == 3:
            return self.cloud.problem(parameters, now_ns)
        needs_scan = laser.is_expected or parameters.scan_topic not in (AUTO, "")
        needs_map = self.map or self.map_refusal or parameters.requires_map
        cause = f": {as_clause(laser.cause)}" if laser.cause else ""
        if not (needs_scan or needs_map):
            return "clearance needs a scan or a map, and neither has come"
        if needs_scan and laser.usable_ns is None:
            return f"no usable scan has come on {parameters.sensor_topics['scan']}{cause}"
        if laser.usable_ns is not None and now_ns - laser.usable_ns > parameters.scan_timeout * 1e9:
            return f"the scan is stale{cause or ': none has come within scan_timeout'}"
        if self.blind_angle and not settings.position_for(configuration.info):
            return "the laser has a blind sector: to keep out of it, set path_x and path_y"
        if needs_map and self.map is None:
            cause = f": {self.map_refusal}" if self.map_refusal else ""
            return f"no usable map has come on {parameters.sensor_topics['map']}{cause}"
        if self.map and now_ns - self.map.renewed_ns > parameters.map_timeout_s * 1e9:
            return f"the map is stale: {self.map_refusal or 'none has come within map_timeout'}"
        if self.map is None or state is None:
            return None
        position = _position(configuration, settings, state)
        try:
            on_map = self.map.placement(self._frames).inverse.apply(position)
        except InputError as error:
            return f"{UNPLACED_MAP}: {as_clause(error)}"
        is_free = self.map.is_free(on_map, parameters.map_unknown == "free")
        return None if is_free else NOT_ON_FREE_SPACE

    @property
    def blind_angle(self) -> float:
        """The radians that the laser does not see."""
        return self.laser.current[1].blind_sectors[:, 1].sum() if self.laser.current else 0.0

    def describe(
        self, surroundings: Surroundings, settings: SearchSettings, state: np.ndarray, now_ns: int
    ) -> bool:
        """Fill in `surroundings` for a plan from `state` [N], and say whether that was possible."""
        configuration = self.configuration
        if not (self.are_sensed and settings.uses("clearance", configuration.info)):
            return True
        # The search, or a transform's age, may have changed since the tick began.
        self.problem = self.shortfall(configuration, settings, state, now_ns)
        if not self.problem and settings.dimensions("clearance", configuration.info) == 3:
            surroundings.set_obstacles(self.cloud.points)
            return True
        if self.problem or (self.laser.usable_ns is not None and self.laser.current is None):
            return False
        position = _position(configuration, settings, state)
        self.remember(surroundings, settings)
        if self.laser.current:
            now = self._pose_in(state)
            then = self.laser.pose_at(self.laser.current[0].moment)
            surroundings.turned = now.yaw - then[0].yaw if now and then else 0.0
        else:
            surroundings.forget_scans()
        surroundings.outline = np.zeros((0, 2))
        surroundings.known_radius = np.inf
        if self.map:
            placement = self.map.placement(self._frames)
            unknown_is_free = configuration.parameters.map_unknown == "free"
            outline, whole = self.map.outline(placement.inverse.apply(position), unknown_is_free)
            surroundings.outline = placement.apply(outline)
            surroundings.known_radius = whole
        return True

    def remember(self, surroundings: Surroundings, settings: SearchSettings) -> None:
        """Add the newest scan to the remembered scene, unless it is there as it is placed now."""
        if not (self.laser.current and settings.uses("clearance", self.configuration.info)):
            return
        reading, scan = self.laser.current
        if not (surroundings.memory and surroundings.memory.scan is scan):
            surroundings.add_scan(scan, self.laser.measured_ns(reading) / 1e9)

    def _pose_in(self, state: np.ndarray) -> Transform | None:
        if not self.configuration.path_columns:
            return None
        yaw = float(heading_of(state, self.configuration.heading_columns))
        x, y = state[self.configuration.path_columns]
        return Transform.planar(x, y, yaw)

    def _scan_of(self, reading: Reading) -> Scan:
        pose, _ = self.laser.pose_at(reading.moment) or (None, None)
        placement = self._laser_placement(reading, pose)
        centre = (pose or placement).translation[:2]
        body_radius = self.configuration.parameters.scan_ignore_radius
        return reading.sweep.placed(placement, centre, body_radius)

    def _laser_placement(self, reading: Reading, pose: Transform | None) -> Transform:
        """By /tf where it has the laser's frame, however stale that is, and else by the pose."""
        configuration = self.configuration
        frames = self._frames
        frame = reading.frame
        is_on_body = frame and frames.body_frame and frames.are_joined(frame, frames.body_frame)
        self.guessed_frame = None
        if frame and frames.are_joined(frame, frames.ours):
            placement = frames.lookup(frame, "scan", moment=reading.moment)
            if not (is_on_body and pose):
                return placement
            # Plans start from the state's pose, from which a filter's on /tf may have drifted.
            body = frames.lookup(frames.body_frame, "scan", moment=reading.moment)
            x, y = pose.translation[:2]
            yaw = pose.yaw if configuration.heading_columns else body.yaw
            by_tf = Transform.planar(body.translation[0], body.translation[1], body.yaw)
            return Transform.planar(x, y, yaw).after(by_tf.inverse).after(placement)
        if is_on_body:
            on_robot = frames.lookup(frame, "scan", frames.body_frame, reading.moment)
        elif not isinstance(mount := configuration.parameters.scan_mount, str):
            on_robot = Transform.planar(*mount)
            self.guessed_frame = frame
        else:
            raise UnknownFrameError(
                f"The scan is in the frame '{frame[:80]}', and the planner works in "
                f"'{frames.ours}', but {frames.why_unknown}. Publish one, or set scan_mount."
            )
        if not (configuration.path_columns and configuration.heading_columns):
            raise InputError(
                "To place a scan by the robot's pose, set path_x, path_y, path_heading."
            )
        if pose is None:
            raise InputError("No state has come by which to place the scan.")
        return pose.after(on_robot)


def _position(
    configuration: Configuration, settings: SearchSettings, state: np.ndarray
) -> np.ndarray:
    """Return the point [2] whose clearance is asked first."""
    info = configuration.info
    variables = {**settings.variables, **configuration.variables}
    formula = settings.formula_for(info)
    assert formula
    return Sensitivity(formula, info.profile, state, Scene(variables)).position("clearance")[0]
