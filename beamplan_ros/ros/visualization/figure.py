"""The picture of a planner at work: what happened, what it had planned, and what it plans now."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure, FigureBase

from beamplan_ros.errors import InputError
from beamplan_ros.names import suggest
from beamplan_ros.plot_style import BEAM, LIMIT, MUTED, PLAN, REAL, panels
from beamplan_ros.ros.visualization.frame import Frame
from beamplan_ros.ros.visualization.robots import FromAbove, Pendulum

MOST_SIGNALS = 7
_PENDULUM_NAMES = ["cos(angle)", "sin(angle)", "speed (rad/s)", "torque (N m)"]


class ViewFigure:
    """Draws on `figure`. With `pendulum`, the state is Gymnasium's Pendulum, which is drawn too."""

    def __init__(
        self, figure: Figure, first: Frame, signals: Sequence[str], pendulum: bool
    ) -> None:
        self.names = first.names
        columns = _columns(first, signals)
        titles = [(_PENDULUM_NAMES if pendulum else first.names)[column] for column in columns]
        figure.set_layout_engine("constrained")
        right: FigureBase = figure
        self._robot: FromAbove | Pendulum | None = None
        if first.floor:
            grid = figure.add_gridspec(1, 2)
            left, right = map(figure.add_subfigure, (grid[0], grid[1]))
            *plots, clock = panels(right, [*titles, ""], columns=2)
            self._robot = FromAbove(left.subplots())
        elif pendulum:
            grid = figure.add_gridspec(1, 2, width_ratios=[1, 2])
            left, right = map(figure.add_subfigure, (grid[0], grid[1]))
            plots = panels(right, titles, columns=2)
            top, clock = left.subplots(2, 1, height_ratios=[3.4, 1])
            self._robot = Pendulum(top)
        else:
            *plots, clock = panels(right, [*titles, ""], columns=2)
        state_dim = first.beams.shape[-1]
        curves = [
            _Signal(axes, at, at < state_dim) for axes, at in zip(plots, columns, strict=True)
        ]
        self._parts: list[_Signal | _PlanTimes] = [*curves, _PlanTimes(clock)]
        right.supxlabel("seconds from now", fontsize=9)
        labels = ["what happened", "earlier plans", "surviving beams", "chosen plan"]
        figure.legend(curves[0].artists, labels, loc="outside upper center", ncols=4)

    def include(self, frame: Frame) -> None:
        """Widen the axes to hold this frame. They never narrow, which keeps the picture calm."""
        for part in filter(None, (*self._parts, self._robot)):
            part.include(frame)

    def show(self, frames: Sequence[Frame]) -> None:
        """Draw the last of `frames`, with those before it as its past."""
        now = frames[-1]
        self.include(now)
        starts = [index for index, frame in enumerate(frames) if frame.starts_episode]
        episode = list(frames)[max(starts, default=0) :]
        past = [frame for frame in episode if 0 <= now.tick - frame.tick <= now.past_ticks]
        times = np.array([frame.tick - now.tick for frame in past]) * now.period_s
        for part in self._parts:
            part.show(past, times)
        if self._robot:
            self._robot.show(episode)


def _columns(frame: Frame, signals: Sequence[str]) -> list[int]:
    for name in signals:
        if name not in frame.names:
            raise InputError(f"The planner has no signal '{name}'. {suggest(name, frame.names)}")
    state_dim = frame.beams.shape[-1]
    actions = list(range(state_dim, len(frame.names)))[: max(MOST_SIGNALS - state_dim, 2)]
    drawn = frame.floor.columns if frame.floor else []
    states = [column for column in range(state_dim) if column not in drawn]
    usual = states[: MOST_SIGNALS - len(actions) - len(drawn)] + actions
    return [frame.names.index(name) for name in signals] or usual


class _Signal:
    def __init__(self, axes: Axes, column: int, is_state: bool) -> None:
        self._axes = axes
        self._column = column
        self._is_state = is_state
        self._low = np.inf
        self._high = -np.inf
        axes.axvline(0, color=MUTED, linewidth=0.6)
        self._beams = LineCollection([], colors=BEAM, linewidths=0.9)
        self._earlier = LineCollection([], colors=PLAN, linewidths=1.2, linestyles=":", zorder=3)
        axes.add_collection(self._beams)
        axes.add_collection(self._earlier)
        (self._real,) = axes.plot([], [], color=REAL, linewidth=1.4)
        (self._plan,) = axes.plot([], [], color=PLAN, linewidth=2, zorder=4)
        if not is_state:  # Commands are held: the past ones up to their tick, the planned from it.
            self._real.set_drawstyle("steps-pre")
            self._plan.set_drawstyle("steps-post")
        self.artists = [self._real, self._earlier, self._beams, self._plan]

    def _beam_values(self, frame: Frame) -> np.ndarray:
        """[a few, horizon], and no rows for an action."""
        return frame.beams[..., self._column] if self._is_state else frame.beams[:0, :, 0]

    def include(self, frame: Frame) -> None:
        values = [frame.now[self._column], *frame.plan[:, self._column]]
        values += self._beam_values(frame).ravel().tolist()
        self._low, self._high = np.nanmin([self._low, *values]), np.nanmax([self._high, *values])
        margin = 0.06 * (self._high - self._low) or 0.5
        self._axes.set_ylim(self._low - margin, self._high + margin)

    def show(self, past: list[Frame], times: np.ndarray) -> None:
        now, column = past[-1], self._column

        def ahead(frame: Frame) -> np.ndarray:
            return (
                frame.tick - now.tick + np.arange(len(frame.plan)) * frame.stride
            ) * now.period_s

        self._real.set_data(times, [frame.now[column] for frame in past])
        self._plan.set_data(ahead(now), now.plan[:, column])
        self._beams.set_segments([np.c_[ahead(now), beam] for beam in self._beam_values(now)])
        # One plan for each horizon gone by, up to the present: prediction beside outcome.
        earlier = [
            frame for frame in past if self._is_state and frame.tick % frame.planned_ticks == 0
        ]
        self._earlier.set_segments(
            [np.c_[ahead(frame), frame.plan[:, column]][ahead(frame) <= 0] for frame in earlier]
        )
        self._axes.set_xlim(-now.past_ticks * now.period_s, now.planned_ticks * now.period_s)


class _PlanTimes:
    def __init__(self, axes: Axes) -> None:
        self._axes = axes
        self._most_ms = 0.0
        axes.set_title("plan time (ms)")
        axes.locator_params(nbins=3)
        (self._times,) = axes.plot([], [], color=REAL, linewidth=1.4)
        self._budget = axes.axhline(0, color=LIMIT, linestyle="--", linewidth=1.2)
        self._label = axes.set_title(" ", loc="right", color=LIMIT, fontweight="normal")

    def include(self, frame: Frame) -> None:
        self._most_ms = max(self._most_ms, frame.plan_ms, frame.budget_ms)
        self._axes.set_ylim(0, 1.15 * self._most_ms)

    def show(self, past: list[Frame], times: np.ndarray) -> None:
        now = past[-1]
        self._times.set_data(times, [frame.plan_ms for frame in past])
        self._budget.set_ydata([now.budget_ms] * 2)
        self._label.set_text(f"of {now.budget_ms:.3g}")
        self._axes.set_xlim(-now.past_ticks * now.period_s, 0)
