"""How well a model predicts the robot now, against how well it did in training."""

from collections import deque

import numpy as np
import torch

from beamplan_ros.models.compact import Compact
from beamplan_ros.models.model import Model
from beamplan_ros.search.plan import Situation
from beamplan_ros.search.request import window_of

_TICKS_KEPT = 300
_FEWEST_TICKS = 50


class ModelErrorMonitor:
    """Keeps the newest ticks' errors. They are worked out in batches, between two plans."""

    def __init__(self) -> None:
        self._waiting: deque[Situation] = deque(maxlen=_TICKS_KEPT)
        self._errors: deque[np.ndarray] = deque(maxlen=_TICKS_KEPT)

    def add(self, situation: Situation) -> None:
        self._waiting.append(situation)

    @torch.inference_mode()
    def ratio(self, model: Model) -> float | None:
        """Return the greatest of any state value's, or None where it cannot be told."""
        situations = [it for it in self._waiting if len(it.history) == model.info.context_size - 1]
        self._waiting.clear()
        if not isinstance(model, Compact) or model.profile.typical_errors is None:
            return None
        if situations:
            self._errors += [*_errors(model, situations)]
        if len(self._errors) < _FEWEST_TICKS:
            return None
        return model.profile.error_ratio(np.array(self._errors))


def _errors(model: Compact, situations: list[Situation]) -> np.ndarray:
    """Return by how much [n, N] the model missed each situation's state, from the tick before."""
    before = [Situation(it.history[-1].state, it.history[:-1]) for it in situations]
    windows = np.array([window_of(model, it, model.info.context_size) for it in before])
    commands = np.array([it.history[-1].action for it in situations], np.float32)
    changes = model.dynamics(*(torch.from_numpy(it).to(model.device) for it in (windows, commands)))
    return changes.cpu().numpy() - [it.state - it.history[-1].state for it in situations]
