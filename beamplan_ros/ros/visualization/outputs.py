"""Where the view is drawn: in a window as plans come, or into a GIF afterwards."""

import os
from collections import deque
from collections.abc import Iterable, Sequence
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from PIL import Image

from beamplan_ros.errors import InputError
from beamplan_ros.plot_style import BEAM, LIMIT, MUTED, PLAN, REAL, house_style
from beamplan_ros.ros.visualization.figure import ViewFigure
from beamplan_ros.ros.visualization.frame import Frame

GIF_PLANS = 80  # That are drawn.
_GIF_FRAME_MS = 50
_INCHES = (8, 4)
_SHADES = 4  # Of each colour towards white: enough for smooth lines, and few for a small file.


class Window:
    def __init__(self, signals: Sequence[str] = (), pendulum: bool = False) -> None:
        self._signals = signals
        self._pendulum = pendulum
        self._frames: deque[Frame] = deque()
        self._view: ViewFigure | None = None
        self._figure = plt.figure("beamplan view", figsize=(10, 6))
        if self._figure.canvas.required_interactive_framework is None:
            plt.close(self._figure)
            raise InputError(
                "No window can be opened here: there is no screen, or Python has no Tk (apt's "
                "python3-tk). Draw into a file with --gif instead."
            )
        self._figure.text(0.5, 0.5, "Waiting for a plan", ha="center", color=MUTED)
        plt.show(block=False)

    @property
    def wants_more(self) -> bool:
        return plt.fignum_exists("beamplan view")

    def add(self, messages: Iterable[str]) -> None:
        frames, new = self._frames, list(map(Frame.from_json, messages))
        for frame in new:
            if frames and (frame.tick < frames[-1].tick or frame.names != frames[-1].names):
                frames.clear()  # The node has started again.
            frames.append(frame)
            while frame.tick - frames[0].tick > frame.past_ticks:
                frames.popleft()
        if not self.wants_more:
            return
        with house_style():
            if new:
                self._draw()
            self._figure.canvas.flush_events()

    def finish(self) -> None:
        plt.close(self._figure)

    def _draw(self) -> None:
        if self._view is None:
            os.nice(10)  # On the robot's own computer, drawing gives way to the search.
        if self._view is None or self._view.names != self._frames[-1].names:
            self._figure.clear()
            self._view = ViewFigure(self._figure, self._frames[-1], self._signals, self._pendulum)
        self._view.show(self._frames)
        self._figure.canvas.draw_idle()


class Gif:
    """Keeps the first plans, and draws them only at the end, so that drawing costs no tick."""

    def __init__(self, path: str, signals: Sequence[str] = (), pendulum: bool = False) -> None:
        self._path = Path(path).expanduser()
        self._signals = signals
        self._pendulum = pendulum
        if self._path.suffix.lower() != ".gif" or not self._path.parent.is_dir():
            raise InputError(f"--gif must be a .gif file in a folder that exists, not '{path}'.")
        self._frames: list[Frame] = []

    @property
    def wants_more(self) -> bool:
        return len(self._frames) < GIF_PLANS * self._plans_a_picture

    @property
    def _plans_a_picture(self) -> int:
        """A base that plans in long steps also moves slowly."""
        return max(self._frames[0].stride // 2, 1) if self._frames else 1

    def add(self, messages: Iterable[str]) -> None:
        for message in messages:
            if self.wants_more:
                self._frames.append(Frame.from_json(message))

    def finish(self) -> None:
        if not self._frames:
            raise InputError("No plan came, so there is nothing to draw. Is the planner running?")
        frames = [frame for frame in self._frames if frame.names == self._frames[-1].names]
        figure = Figure(figsize=_INCHES, dpi=90)
        canvas, palette, pictures = FigureCanvasAgg(figure), _palette(), []
        with house_style():
            view = ViewFigure(figure, frames[0], self._signals, self._pendulum)
            for frame in frames:
                view.include(frame)
            for count in range(1, len(frames) + 1, self._plans_a_picture):
                view.show(frames[:count])
                canvas.draw()
                figure.set_layout_engine("none")  # Laid out once, so that nothing jitters.
                picture = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
                pictures.append(picture.quantize(palette=palette, dither=Image.Dither.NONE))
        first, *rest = pictures
        first.save(self._path, save_all=True, append_images=rest, duration=_GIF_FRAME_MS, loop=0)


def _palette() -> Image.Image:
    inks = np.array([to_rgb(colour) for colour in (REAL, PLAN, BEAM, LIMIT, MUTED)])
    shades = 1 - np.linspace(0, 1, _SHADES)[:, None, None] * (1 - inks)
    palette = Image.new("P", (1, 1))
    palette.putpalette(
        np.unique(np.rint(255 * shades).reshape(-1, 3), axis=0).astype("B").tobytes()
    )
    return palette
