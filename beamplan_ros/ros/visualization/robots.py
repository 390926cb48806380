"""Pictures of the robot itself, beside the plots of its signals."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Circle

from beamplan_ros.plot_style import BEAM, LIMIT, MUTED, PLAN, REAL
from beamplan_ros.ros.visualization.frame import Frame

_MARGIN = 0.3  # Of the picture's size: how far it shows beyond the robot's own way.
_ARROW = (0, 1.5, 1 + 0.3j, 1.5, 1 - 0.3j)  # Its corners, in cells of the cost-to-go.


class FromAbove:
    """A base's track, its beams and its plan, among the obstacles, the path and the goal.

    Faint arrows point where the cost-to-go falls.
    """

    def __init__(self, axes: Axes) -> None:
        self._axes = axes
        self._bounds = np.zeros((0, 2))
        axes.set(title="from above", aspect="equal")
        axes.locator_params(nbins=5)
        self._arrows = LineCollection([], colors=MUTED, linewidths=0.6, alpha=1 / 3)
        axes.add_collection(self._arrows)
        (self._obstacles,) = axes.plot([], [], ".", color=MUTED, markersize=3)
        (self._path,) = axes.plot([], [], "--", color=LIMIT, linewidth=1.2)
        (self._goal,) = axes.plot([], [], "*", color=LIMIT, markersize=14)
        self._beams = LineCollection([], colors=BEAM, linewidths=0.9)
        axes.add_collection(self._beams)
        (self._plan,) = axes.plot([], [], color=PLAN, linewidth=2)
        (self._track,) = axes.plot([], [], "o-", color=REAL, linewidth=1.4, ms=9, markevery=[-1])

    def include(self, frame: Frame) -> None:
        if floor := frame.floor:
            planned = frame.beams[..., floor.columns].reshape(-1, 2)
            points = np.vstack([self._bounds, planned, floor.goal])
            low, high = self._bounds = np.array([points.min(axis=0), points.max(axis=0)])
            middle, half = (low + high) / 2, (1 + _MARGIN) * max(*(high - low), 1e-3) / 2
            self._axes.set(xlim=middle[0] + [-half, half], ylim=middle[1] + [-half, half])

    def show(self, episode: Sequence[Frame]) -> None:
        now = episode[-1]
        if floor := now.floor:
            self._beams.set_segments(list(now.beams[..., floor.columns]))
            nodes = floor.cost_to_go
            arrows = nodes[:, :2] @ [1, 1j] + np.outer(_ARROW, nodes[:, 3:] @ [1, 1j])
            self._arrows.set_segments(list(np.dstack([arrows.T.real, arrows.T.imag])))
            for line, points in (
                (self._obstacles, floor.obstacles),
                (self._path, floor.path),
                (self._goal, floor.goal),
                (self._plan, now.plan[:, floor.columns]),
                (self._track, np.array([frame.now[floor.columns] for frame in episode])),
            ):
                line.set_data(*points.T)


class Pendulum:
    """The rod, with the paths that its beams and its plan would take, spiralling out in time."""

    def __init__(self, axes: Axes) -> None:
        axes.set(xlim=(-1.5, 1.5), ylim=(-1.5, 1.5), aspect="equal")
        axes.set_axis_off()
        axes.add_patch(Circle((0, 0), 1, fill=False, color=MUTED, alpha=1 / 3))
        self._beams = LineCollection([], colors=BEAM, linewidths=0.9)
        axes.add_collection(self._beams)
        (self._plan,) = axes.plot([], [], ".-", color=PLAN, linewidth=1.6, markersize=5)
        (self._rod,) = axes.plot([], [], "o-", color=REAL, linewidth=4, ms=13, markevery=[1])
        axes.plot(0, 0, "o", color=MUTED, markersize=7)

    def include(self, frame: Frame) -> None:
        """Its axes always hold it."""

    def show(self, episode: Sequence[Frame]) -> None:
        frame = episode[-1]

        def path(states: np.ndarray) -> np.ndarray:
            angles = np.arctan2(states[:, 1], states[:, 0])  # From upright, anticlockwise.
            return (
                np.linspace(1, 1.45, len(states))[:, None] * np.c_[-np.sin(angles), np.cos(angles)]
            )

        self._beams.set_segments([path(beam) for beam in frame.beams])
        self._plan.set_data(*path(frame.plan).T)
        self._rod.set_data(*np.array([[0, 0], path(frame.plan)[0]]).T)
