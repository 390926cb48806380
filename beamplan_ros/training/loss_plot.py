"""The picture of a training run."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from beamplan_ros.models.model import LOSS_NAMES, Model
from beamplan_ros.training.progress import Progress


def plot_losses(progress: Progress, model: Model, path: Path) -> None:
    steps, training, held_out = map(np.array, zip(*progress.history, strict=True))
    figure = Figure(figsize=(13, 3), layout="constrained")
    panels = figure.subplots(1, len(LOSS_NAMES))
    for index, (panel, name) in enumerate(zip(panels, LOSS_NAMES, strict=True)):
        panel.plot(steps, training[:, index], label="training")
        panel.plot(steps, held_out[:, index], label="held out")
        _, kept = progress.best_of(next(it for it in model.networks.values() if name in it))
        panel.axvline(kept, color="grey", linestyle=":", label="weights kept")
        panel.set(title=name, xlabel="updates")
        panel.locator_params(nbins=4)
    panels[0].set_ylabel("loss for each token")
    panels[0].legend()
    figure.savefig(path, dpi=100)
