"""What the planner publishes for people and for other programs, as opposed to the robot."""

import json
from typing import Any

import numpy as np
from geometry_msgs.msg import Point, PoseStamped
from nav_msgs.msg import OccupancyGrid, Path
from rclpy.duration import Duration
from rclpy.node import Node
from std_msgs.msg import Bool, ColorRGBA, Float64MultiArray, Header, MultiArrayDimension, String
from visualization_msgs.msg import Marker, MarkerArray

from beamplan_ros.control.controller import Controller
from beamplan_ros.control.diagnostics import has_reached
from beamplan_ros.control.follower import Request
from beamplan_ros.control.worker.protocol import Answer
from beamplan_ros.ros import scene_messages
from beamplan_ros.search.plan import CostMap

_NEED_DETAILS = {"plan/states", "plan/path", "plan/beams", "plan/scene", "view"}
_SLOW = {"scene", "plan/scene"}  # These are large, and go out once a second.
_BEAM_COLOUR = ColorRGBA(r=0.34, g=0.71, b=0.91, a=0.6)
_PLAN_COLOUR = ColorRGBA(r=0.84, g=0.37, a=1.0)


class Displays:
    """The state and the plan, each built only while somebody subscribes."""

    def __init__(self, node: Node, controller: Controller) -> None:
        self._node = node
        self._controller = controller
        kinds = {
            "state": Float64MultiArray,
            "plan/states": Float64MultiArray,
            "plan/actions": Float64MultiArray,
            "reached": Bool,
            "stuck": Bool,
            "view": String,
        }
        if controller.configuration.path_columns:
            kinds |= {"plan/path": Path, "plan/beams": MarkerArray}
            kinds |= {"plan/scene": MarkerArray, "scene": OccupancyGrid}
        self._publishers = {
            name: node.create_publisher(kind, f"~/{name}", 10) for name, kind in kinds.items()
        }
        self._watched: set[str] = set()
        self._shown = -1, False, False  # The tick, `reached` and `stuck`.
        self._slow_second = -1

    def look_for_subscribers(self) -> bool:
        """Return whether any of them needs more of a plan than its actions."""
        publishers = self._publishers.items()
        self._watched = {name for name, it in publishers if it.get_subscription_count()}
        return bool(self._watched & _NEED_DETAILS)

    def show_tick(self) -> None:
        """The state at each tick. Progress too, with a plan or without, and at each change."""
        controller = self._controller
        sample = controller.observations.opening
        if sample and controller.tick != self._shown[0] and "state" in self._watched:
            self._publishers["state"].publish(Float64MultiArray(data=sample.state.tolist()))
        shown = controller.tick, bool(has_reached(controller)), bool(controller.task.is_stuck)
        if shown != self._shown:
            for name, value in zip(("reached", "stuck"), shown[1:], strict=True):
                if name in self._watched:
                    self._publishers[name].publish(Bool(data=value))
        self._shown = shown

    def show_plan(self, answer: Answer, request: Request) -> None:
        details = answer.details or {}
        costs = CostMap(*details["cost_to_go"]) if "cost_to_go" in details else None
        scene, memory = request.situation.scene, self._controller.task.surroundings.memory
        builders: dict[str, Any] = {
            "plan/actions": lambda: _matrix(answer.actions),
            "plan/states": lambda: _matrix(details["states"]),
            "plan/path": lambda: self._path(details["states"], answer.stride),
            "plan/beams": lambda: self._markers(details["beam_states"]),
            "plan/scene": lambda: scene_messages.markers(self._header(), scene, costs),
            "scene": lambda: scene_messages.occupancy_grid(self._header(), memory),
            "view": lambda: self._view(answer, request, costs),
        }
        due = self._watched if details else self._watched - _NEED_DETAILS
        second = request.tick * self._controller.configuration.period_ns // 10**9
        if second == self._slow_second:
            due = due - _SLOW
        self._slow_second = second
        for name in due & builders.keys():
            self._publishers[name].publish(builders[name]())

    def close(self) -> None:
        for publisher in self._publishers.values():
            self._node.destroy_publisher(publisher)

    def _view(self, answer: Answer, request: Request, costs: CostMap | None) -> String:
        configuration = self._controller.configuration
        situation = request.situation
        view = {
            "tick": request.tick,
            "episode_start": not situation.history,
            "period_s": configuration.period_ns / 1e9,
            "stride": answer.stride,
            "state_names": configuration.info.state_names,
            "action_names": configuration.info.action_names,
            "command": self._controller.commands.last,
            "actions": answer.actions,
            **{name: (answer.details or {})[name] for name in ("states", "beam_states")},
            "plan_ms": answer.plan_ms,
            "budget_ms": configuration.budget_ns / 1e6,
        }
        if columns := configuration.path_columns:
            scene = situation.scene
            goal = [situation.goal[it] if situation.goal else None for it in columns]
            view["floor"] = {
                "columns": columns,
                "obstacles": np.vstack([scene.obstacles[:, :2], scene.moving[:, :2]]).round(3),
                "path": [] if scene.path is None else scene.path[:, :2].round(3),
                "goal": [] if None in goal else [goal],
                "cost_to_go": scene_messages.sampled(costs).round(3),
            }
        return String(data=json.dumps(view, default=np.ndarray.tolist))

    def _header(self, ticks_ahead: int = 0) -> Header:
        configuration = self._controller.configuration
        ahead = Duration(nanoseconds=ticks_ahead * configuration.period_ns)
        time = self._node.get_clock().now() + ahead
        return Header(frame_id=configuration.parameters.path_frame, stamp=time.to_msg())

    def _points(self, states: np.ndarray) -> list[Point]:
        positions = states[:, self._controller.configuration.path_columns]
        return [Point(x=x, y=y) for x, y in positions.tolist()]

    def _path(self, states: np.ndarray, stride: int) -> Path:
        path = Path(header=self._header())
        for step, point in enumerate(self._points(states)):
            path.poses.append(PoseStamped(header=self._header(step * stride)))
            path.poses[-1].pose.position = point
        return path

    def _markers(self, beams: np.ndarray) -> MarkerArray:
        """Two markers, whatever the number of beams, so that each array replaces the last whole."""
        markers = MarkerArray()
        for name, shown, colour, width in (
            ("beams", beams[1:], _BEAM_COLOUR, 0.005),
            ("plan", beams[:1], _PLAN_COLOUR, 0.015),
        ):
            ends = np.stack([shown[:, :-1], shown[:, 1:]], axis=2).reshape(-1, beams.shape[2])
            marker = Marker(header=self._header(), ns=name, type=Marker.LINE_LIST, color=colour)
            marker.points = self._points(ends)
            marker.scale.x = width
            marker.lifetime = Duration(seconds=1).to_msg()
            markers.markers.append(marker)
        return markers


def _matrix(values: np.ndarray) -> Float64MultiArray:
    message = Float64MultiArray(data=values.ravel().tolist())
    steps, size = values.shape
    message.layout.dim = [
        MultiArrayDimension(label="step", size=steps, stride=steps * size),
        MultiArrayDimension(label="value", size=size, stride=size),
    ]
    return message
