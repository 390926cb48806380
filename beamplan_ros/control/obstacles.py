"""What the laser and the map say is in the way, and whether that can be relied on."""

import math
from functools import partial
from typing import Any

import numpy as np

from beamplan_ros.control.configuration import Configuration
from beamplan_ros.control.frames import Anchor, Frames, UnknownFrameError
from beamplan_ros.control.geometry import Transform
from beamplan_ros.control.laser import Laser, Reading
from beamplan_ros.control.occupancy import OccupancyMap
from beamplan_ros.control.scans import View
from beamplan_ros.errors import InputError, as_clause
from beamplan_ros.search.costs.scene import Scene
from beamplan_ros.search.costs.sensitivity import Sensitivity
from beamplan_ros.search.costs.surroundings import Surroundings
from beamplan_ros.search.settings import AUTO, SearchSettings


class Obstacles:
    def __init__(self, frames: Frames) -> None:
        self.laser = Laser()
        self.map: OccupancyMap | None = None
        self.map_refusal: str | None = None  # Of the newest map. The one before it stays.
        self.guessed_frame: str | None = None  # A scan's that /tf lacks, placed by scan_mount.
        self.body_frame = ""  # The frame whose pose the state holds, if its message says.
        self._frames = frames
        self._map_anchor: Anchor | None = None

    def inherit(self, old: "Obstacles", *, same_scans: bool, same_maps: bool) -> None:
        self.laser.is_expected = same_scans and old.laser.is_expected
        if same_maps:  # It may never be sent again.
            self.map = old.map
            self.map_refusal = old.map_refusal
            self._map_anchor = old._map_anchor

    def receive_map(self, grid: Any) -> None:
        try:
            self.map, self._map_anchor, self.map_refusal = OccupancyMap(grid), None, None
        except InputError as error:
            self.map_refusal = as_clause(error)

    def place_scan(self, configuration: Configuration) -> None:
        self.laser.update(partial(self._view_of, configuration))

    def problem(
        self,
        configuration: Configuration,
        settings: SearchSettings,
        state: np.ndarray | None,
        now_ns: int,
    ) -> str | None:
        """Say why a search with these settings would not know of every obstacle."""
        parameters, laser = configuration.parameters, self.laser
        if not settings.uses("clearance", configuration.info):
            return None
        needs_scan = laser.is_expected or parameters.scan_topic not in (AUTO, "")
        needs_map = self.map or self.map_refusal or parameters.map_topic not in (AUTO, "")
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
        if self.map and state is not None:
            return self._map_problem(configuration, _position(configuration, settings, state))
        return None

    @property
    def blind_angle(self) -> float:
        """The radians that the laser does not see."""
        return self.laser.current[1].blind_sectors[:, 1].sum() if self.laser.current else 0.0

    def describe(
        self,
        surroundings: Surroundings,
        configuration: Configuration,
        settings: SearchSettings,
        state: np.ndarray,
    ) -> None:
        """Fill in `surroundings` for a plan from `state` [N], where there is no `problem`."""
        position, points = _position(configuration, settings, state), [self.laser.hits[:, :2]]
        radius = np.inf
        if self.laser.current:
            reading, view = self.laser.current
            radius = reading.scan.range_max - math.dist(position, view.placement.translation[:2])
            now, then = configuration.pose_in(state), self.laser.pose_at(reading.moment)
            turned = now.yaw - then[0].yaw if now and then else 0.0
            surroundings.blind_sectors = view.blind_sectors + np.array([turned, 0])
        if self.map:
            placement = self._map_placement(self.map)
            unknown_is_free = configuration.parameters.map_unknown == "free"
            outline, whole = self.map.outline(placement.inverse.apply(position), unknown_is_free)
            points.append(placement.apply(outline))
            radius = min(radius, whole)
        surroundings.obstacles = np.vstack(points)
        surroundings.known_radius = max(radius, 0.0)

    def _map_problem(self, configuration: Configuration, position: np.ndarray) -> str | None:
        assert self.map
        try:
            on_map = self._map_placement(self.map).inverse.apply(position)
        except InputError as error:
            return f"the map cannot be placed: {as_clause(error)}"
        if not self.map.is_free(on_map, configuration.parameters.map_unknown == "free"):
            return "the robot is off the map, or on a cell that is occupied or unknown"
        return None

    def _map_placement(self, grid: OccupancyMap) -> Transform:
        self._map_anchor = self._map_anchor or self._frames.anchor(grid.frame, "map")
        return self._frames.place(self._map_anchor, "map").after(grid.origin)

    def _view_of(self, configuration: Configuration, reading: Reading) -> View:
        pose, _ = self.laser.pose_at(reading.moment) or (None, None)
        placement = self._laser_placement(configuration, reading, pose)
        centre = (pose or placement).translation[:2]
        return reading.scan.view(placement, centre, configuration.parameters.scan_ignore_radius)

    def _laser_placement(
        self, configuration: Configuration, reading: Reading, pose: Transform | None
    ) -> Transform:
        """By /tf where it has the laser's frame, however stale that is, and else by the pose."""
        frames, frame, mount = self._frames, reading.frame, configuration.parameters.scan_mount
        is_on_body = frame and self.body_frame and frames.are_joined(frame, self.body_frame)
        self.guessed_frame = None
        if frame and frames.are_joined(frame, frames.ours):
            placement = frames.lookup(frame, "scan", moment=reading.moment)
            if not (is_on_body and pose):
                return placement
            # Plans start from the state's pose, from which a filter's on /tf may have drifted.
            body = frames.lookup(self.body_frame, "scan", moment=reading.moment)
            (x, y), yaw = (
                pose.translation[:2],
                pose.yaw if configuration.heading_columns else body.yaw,
            )
            by_tf = Transform.planar(body.translation[0], body.translation[1], body.yaw)
            return Transform.planar(x, y, yaw).after(by_tf.inverse).after(placement)
        if is_on_body:
            on_robot = frames.lookup(frame, "scan", self.body_frame, reading.moment)
        elif not isinstance(mount, str):
            on_robot, self.guessed_frame = Transform.planar(*mount), frame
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
    info, variables = configuration.info, {**settings.variables, **configuration.variables}
    formula = settings.formula_for(info)
    assert formula
    return Sensitivity(formula, info.profile, state, Scene(variables)).position("clearance")[0]
