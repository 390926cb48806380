"""Where a training run stands, and the picture of its losses."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from beamplan_ros.models.model import LOSS_NAMES, Model

# Nats. Weights are noisy at a high learning rate, and the best validation is lucky by so much.
_BY_LUCK = 0.07
_PATIENCE = 16  # Validations without a better loss.


@dataclass
class Progress:
    steps: int = 0
    seconds: float = 0.0
    # For each validation: the step, then the training and the held-out losses by LOSS_NAMES.
    history: list[tuple[int, list[float], list[float]]] = field(default_factory=list)
    best_step: int = 0  # The last at which some network did better than before.
    best_loss: float | None = None  # The sum of each network's best.
    is_annealed: bool = False  # The last validation came after the learning rate had reached zero.

    def best_of(self, names: tuple[str, ...]) -> tuple[float, int]:
        """Return the held-out sum of these losses for the weights to keep, and their step."""
        columns = [LOSS_NAMES.index(name) for name in names]
        sums = [(sum(held_out[i] for i in columns), step) for step, _, held_out in self.history]
        is_as_good = self.is_annealed and sums[-1][0] < min(sums)[0] + _BY_LUCK
        return sums[-1] if is_as_good else min(sums)

    @property
    def has_converged(self) -> bool:
        since_best = sum(step > self.best_step for step, _, _ in self.history)
        return self.is_annealed or since_best >= _PATIENCE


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
