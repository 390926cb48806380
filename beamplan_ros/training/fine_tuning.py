"""Making a trained `compact` model ready for logs that go beyond its own."""

from dataclasses import replace

import numpy as np
import torch

from beamplan_ros.models.compact import Compact
from beamplan_ros.models.features import Features
from beamplan_ros.tokens import Tokenizer
from beamplan_ros.training.batches import logged_inputs, logged_windows
from beamplan_ros.training.calibration import fit_lines
from beamplan_ros.training.steps import Steps

_LEAST_TRUST = 0.02
CHANGED_TRUST = 0.4  # Below this, at an error ratio of 1.5, the robot has changed.
_SAME_ROBOT = 1.2  # An error ratio. A search goes where the model is weak, which alone gives this.


@torch.no_grad()
def widened(model: Compact, steps: Steps, columns: list[np.ndarray], spacing: str) -> Compact:
    """Return the model with ranges that hold `steps`. `columns` are the D values that are binned.

    An action keeps its bins, since the policy has learned each of them.
    """
    info, layout, old = model.info, model.layout, model.tokenizer
    states = steps.states + steps.origin
    actions = info.wrapped_commands(steps.actions[~steps.fallbacks])
    info = replace(
        info,
        state_min=np.vstack([states, info.state_min]).min(axis=0).tolist(),
        state_max=np.vstack([states, info.state_max]).max(axis=0).tolist(),
        action_min=np.vstack([actions, info.action_min]).min(axis=0).tolist(),
        action_max=np.vstack([actions, info.action_max]).max(axis=0).tolist(),
    )
    fitted = Tokenizer.fit(columns, info.bins, spacing)
    low, high = old.centres[:, 0], old.centres[:, -1]
    margin = (high - low) / 10
    beyond = (fitted.centres[:, 0] < low - margin) | (fitted.centres[:, -1] > high + margin)
    beyond[layout.action_slots] = False
    tokenizer = Tokenizer(
        np.where(beyond[:, None], fitted.edges, old.edges),
        np.where(beyond[:, None], fitted.centres, old.centres),
    )
    wider = Compact(info, tokenizer, **info.architecture)
    wider.load_state_dict(model.state_dict())
    rows = steps.sample(before=model.window.past)
    if len(rows):
        inputs = torch.from_numpy(logged_inputs(steps, rows, model.window, model.profile))
        for part in wider.modules():
            if isinstance(part, Features):
                part.widen(inputs[:, : len(part.weight)])
    return wider


@torch.no_grad()
def trust_in_logs(model: Compact, steps: Steps, own: np.ndarray) -> float:
    """Return how much the older logs count for the dynamics, given the rows of the `own` runs.

    If the robot has changed, they contradict the runs, and should only fill in where those are not.
    """
    rows = own[steps.has_next[own] & (own - steps.first[own] >= model.window.past)]
    if len(rows) == 0 or model.profile.typical_errors is None:
        return 1.0
    windows = torch.from_numpy(logged_windows(steps, rows, model.window, model.profile))
    predicted = model.dynamics(windows, torch.from_numpy(steps.actions[rows])).numpy()
    ratio = model.profile.error_ratio(predicted - steps.changes()[rows])
    return float(np.clip((_SAME_ROBOT / ratio) ** 4, _LEAST_TRUST, 1))


@torch.no_grad()
def refit_line(model: Compact, steps: Steps, own: np.ndarray, trust: float) -> None:
    """Fit the line to a robot that has changed, of which the rows `own` are, and not the others.

    The network is scaled to what a line leaves, so it would be slow to make up for a wrong one.
    """
    dynamics, rows = model.dynamics, steps.sample(before=model.window.past, after=1)
    inputs = torch.from_numpy(logged_inputs(steps, rows, model.window, model.profile))
    is_own, before = np.isin(rows, own), dynamics.residual_scale.clone()
    # The older logs only decide what the runs leave open.
    weights = np.where(is_own, 1, trust**2 * is_own.sum() / max((~is_own).sum(), 1))
    fit_lines(dynamics, inputs, torch.from_numpy(steps.changes()[rows]), torch.from_numpy(weights))
    last, factors = dynamics.net[-1], before / dynamics.residual_scale
    assert isinstance(last, torch.nn.Linear)
    last.weight.mul_(factors[:, None])
    last.bias.mul_(factors)
