"""The remembered scene and the cost-to-go, as messages that RViz draws."""

from array import array

import numpy as np
from geometry_msgs.msg import Point
from nav_msgs.msg import OccupancyGrid
from rclpy.duration import Duration
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker, MarkerArray

from beamplan_ros.search.costs.scene import Scene, distinct
from beamplan_ros.search.navigation.memory import CELL, SIZE, Memory
from beamplan_ros.search.plan import CostMap

_EVERY = 3  # Of the cost-to-go's nodes, along x and y. Python builds a marker point by point.
_OBSTACLE_COLOUR = ColorRGBA(r=0.4, g=0.4, b=0.4, a=1.0)
_MOVING_COLOUR = ColorRGBA(r=0.8, g=0.2, b=0.5, a=1.0)
_SHOWN_TICKS = 10  # Of a moving obstacle's travel.


def occupancy_grid(header: Header, memory: Memory | None) -> OccupancyGrid:
    """It is empty until a scan has come."""
    grid = OccupancyGrid(header=header)
    grid.info.resolution = CELL
    if memory:
        grid.info.width = grid.info.height = SIZE
        grid.info.origin.position.x, grid.info.origin.position.y = (CELL * memory.corner).tolist()
        grid.data = array("b", memory.cells().T.astype(np.int8).tobytes())
    return grid


def sampled(costs: CostMap | None) -> np.ndarray:
    """Return some free nodes [K, 5]: x, y, the value at the best heading, and a cell downhill."""
    if costs is None:
        return np.zeros((0, 5))
    x, y, yaw = costs.pose
    values, cell = costs.values.min(axis=0), costs.cell * np.exp(1j * yaw)
    i, j = at = tuple(_EVERY * np.argwhere(costs.is_free[::_EVERY, ::_EVERY]).T)
    along_x, along_y = np.gradient(values)
    points = complex(x, y) + (i + 1j * j) * cell
    downhill = -np.exp(1j * np.arctan2(along_y[at], along_x[at])) * cell
    return np.column_stack([points.real, points.imag, values[at], downhill.real, downhill.imag])


def markers(header: Header, scene: Scene, costs: CostMap | None) -> MarkerArray:
    """The obstacles that stand, the way of those that move, and the cost-to-go in shades."""

    def marker(name: str, kind: int, points: np.ndarray, size: float, colour: ColorRGBA) -> Marker:
        made = Marker(header=header, ns=name, type=kind, color=colour)
        made.points = [Point(x=x, y=y) for x, y in points.tolist()]
        made.scale.x = made.scale.y = size
        made.lifetime = Duration(seconds=2).to_msg()
        return made

    standing = scene.obstacles[distinct(scene.obstacles, CELL), :2]
    starts, travels = scene.moving[:, :2], scene.moving[:, 2:]
    ways = np.stack([starts, starts + _SHOWN_TICKS * travels], axis=1).reshape(-1, 2)
    nodes = sampled(costs)
    shaded = marker("cost_to_go", Marker.POINTS, nodes[:, :2], 2 * CELL, _OBSTACLE_COLOUR)
    shares = nodes[:, 2] / nodes[:, 2].max(initial=1e-9)
    shaded.colors = [ColorRGBA(r=it, g=1 - it, b=0.5, a=0.5) for it in shares.tolist()]
    return MarkerArray(
        markers=[
            marker("obstacles", Marker.POINTS, standing, CELL, _OBSTACLE_COLOUR),
            marker("moving", Marker.LINE_LIST, ways, CELL / 5, _MOVING_COLOUR),
            shaded,
        ]
    )
