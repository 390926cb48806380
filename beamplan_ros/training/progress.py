"""Where a training run stands, and the file from which it can resume."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import torch
from torch import Tensor

from beamplan_ros.models.checkpoint import save_model, with_prefix
from beamplan_ros.models.info import read_tensors, reading_model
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


def resume_path(out: Path) -> Path:
    return out.with_name(f"{out.name}.resume")


def save_progress(
    path: Path,
    model: Model,
    optimizer: torch.optim.Optimizer,
    best: dict[str, Tensor],
    progress: Progress,
) -> None:
    """Write a model file that also holds the optimizer's state and the best weights so far."""
    extra = {f"best.{name}": weight for name, weight in best.items()}
    for index, state in optimizer.state_dict()["state"].items():
        extra |= {f"optimizer.{index}.{name}": tensor for name, tensor in state.items()}
    info = model.info
    model.info = replace(info, training={**info.training, "progress": json.dumps(asdict(progress))})
    save_model(model, path, extra)
    model.info = info


def restore_progress(
    path: Path, model: Model, optimizer: torch.optim.Optimizer
) -> tuple[Progress, dict[str, Tensor]]:
    """Restore the optimizer of `model`, loaded from `path`. Return progress and best weights."""
    with reading_model(path):
        tensors = {name: torch.from_numpy(it) for name, it in read_tensors(path).items()}
        saved = optimizer.state_dict()
        states = {
            i: with_prefix(tensors, f"optimizer.{i}.") for i, _ in enumerate(model.parameters())
        }
        optimizer.load_state_dict(saved | {"state": {i: s for i, s in states.items() if s}})
        progress = Progress(**json.loads(model.info.training.pop("progress")))
    return progress, with_prefix(tensors, "best.")
