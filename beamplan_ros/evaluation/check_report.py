"""The check as one HTML page that needs no other file."""

import math
from base64 import b64encode
from collections.abc import Sequence
from importlib.resources import files
from io import BytesIO
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from beamplan_ros.evaluation.check import Measurements
from beamplan_ros.names import readable
from beamplan_ros.plot_style import BEAM, MUTED, PLAN, REAL, house_style, panels

MOST_PANELS = 12


def render_report(facts: dict[str, Any], measured: Measurements | None) -> str:
    """Return the page. `facts` is what `beamplan check --json` prints."""
    pictures = {}
    if measured:
        # Of many signals, the worst are the ones to look at.
        shown = np.sort(np.argsort(-measured.errors.ratios)[:MOST_PANELS])
        with house_style():
            pictures = {
                "trajectories": _trajectories(measured, shown, facts["time_step"]),
                "growth": _growth(measured, shown),
                "actions": _actions(measured),
            }
    environment = Environment(autoescape=True, undefined=StrictUndefined, finalize=readable)
    template = files(__package__).joinpath("check_report.html").read_text("utf-8")
    return environment.from_string(template).render(facts, pictures=pictures, most=MOST_PANELS)


def _trajectories(measured: Measurements, shown: np.ndarray, time_step: float | None) -> str:
    figure, plots = _figure([measured.errors.state_names[index] for index in shown], columns=2)
    count, length, _ = measured.shown_real.shape
    times = (np.arange(length)[:, None] + np.arange(count) * (length - 1)) * (time_step or 1)
    for axes, signal in zip(plots, shown, strict=True):
        real = measured.shown_real[..., signal].T
        predicted = measured.shown_predicted[..., signal].T
        lines = [
            axes.plot(times, real, color=REAL, linewidth=1.2)[0],
            axes.plot(times, predicted, color=PLAN, linewidth=1.5)[0],
            axes.plot(times[0], real[0], "o", color=PLAN, markersize=3.5)[0],
        ]
    figure.supxlabel("seconds" if time_step else "steps", fontsize=9)
    return _finish(figure, lines, ["real", "predicted", "where a prediction starts"])


def _growth(measured: Measurements, shown: np.ndarray) -> str:
    errors = measured.errors
    figure, plots = _figure([errors.state_names[index] for index in shown], columns=4)
    steps = np.arange(1, len(errors.model) + 1)
    for axes, signal in zip(plots, shown, strict=True):
        lines = [
            axes.plot(steps, errors.model[:, signal], ".-", color=PLAN)[0],
            axes.plot(steps, errors.baseline[:, signal], ".--", color=MUTED)[0],
            axes.axhline(errors.bins[signal], color=BEAM, linestyle=":"),
        ]
        axes.set_ylim(bottom=0)
        axes.locator_params(axis="x", integer=True)
    figure.supxlabel("ticks ahead", fontsize=9)
    return _finish(figure, lines, ["model", "nothing changes", "rounding to bins"])


def _actions(measured: Measurements) -> str:
    figure, plots = _figure(measured.errors.action_names[:MOST_PANELS], columns=4)
    for axes, logged, planned in zip(plots, measured.logged.T, measured.planned.T, strict=False):
        ends = [min(logged.min(), planned.min()), max(logged.max(), planned.max())]
        lines = [
            axes.plot(logged, planned, "o", color=PLAN, alpha=0.35, markersize=4, mew=0)[0],
            axes.plot(ends, ends, "--", color=MUTED, linewidth=1)[0],
        ]
    figure.supxlabel("logged", fontsize=9)
    figure.supylabel("planned", fontsize=9)
    return _finish(figure, lines, ["one step", "the same action"])


def _figure(titles: Sequence[str], columns: int) -> tuple[Figure, list[Axes]]:
    columns = min(columns, len(titles))
    height = 0.8 + 1.7 * math.ceil(len(titles) / columns)
    figure = Figure(figsize=(9, height), layout="constrained")
    return figure, panels(figure, titles, columns)


def _finish(figure: Figure, lines: list[Any], labels: list[str]) -> str:
    figure.legend(lines, labels, loc="outside upper right", ncols=len(labels))
    picture = BytesIO()
    figure.savefig(picture, format="png", dpi=150, metadata={"Software": None})
    return f"data:image/png;base64,{b64encode(picture.getvalue()).decode()}"
