"""The look that the report's pictures and the live view share."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
REAL, PLAN, BEAM, LIMIT, MUTED = "#222222", "#d55e00", "#56b4e9", "#cc79a7", "#8a8a8a"
_LONGEST_TITLE = 32


@contextmanager
def house_style() -> Iterator[None]:
    settings: dict[Any, Any] = {
        "text.parse_math": False,  # A $ in a signal's name stays a $.
        "text.usetex": False,
        "font.size": 9,
        "axes.titlesize": 9,
        "axes.titlelocation": "left",
        "axes.titleweight": "bold",
        "axes.titlepad": 3,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.edgecolor": MUTED,
        "xtick.labelsize": 8,
        "ytick.labelsize": 8,
        "legend.frameon": False,
    }
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def panels(figure: FigureBase, titles: Sequence[str], columns: int) -> list[Axes]:
    """Add one titled plot for each of `titles`, row by row."""
    rows = math.ceil(len(titles) / columns)
    made = [figure.add_subplot(rows, columns, index + 1) for index in range(len(titles))]
    for axes, title in zip(made, titles, strict=True):
        axes.set_title(title if len(title) <= _LONGEST_TITLE else f"{title[:_LONGEST_TITLE]}…")
        axes.locator_params(nbins=4)
    return made
