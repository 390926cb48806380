"""Making a trained `compact` model ready for logs that go beyond its own."""

from dataclasses import replace

import numpy as np
import torch

from beamplan_ros.models.compact import Compact
from beamplan_ros.models.features import Features
from beamplan_ros.models.info import FORMAT_VERSION
from beamplan_ros.tokens import Tokenizer
from beamplan_ros.training.profiling import largest_change
from beamplan_ros.training.steps import Steps
from beamplan_ros.training.transitions import logged_windows

_LEAST_TRUST = 0.02
CHANGED_TRUST = 0.4  # Below this, at an error ratio of 1.5, the robot has changed.
_SAME_ROBOT = 1.2  # An error ratio. A search goes where the model is weak, which alone gives this.


@torch.no_grad()
def widened(model: Compact, steps: Steps, columns: list[np.ndarray], spacing: str) -> Compact:
    """Return the model with ranges that hold `steps`. `columns` are the D values that are binned.

    An action keeps its bins, since the policy has learned each of them.
    """
    info, layout, old = model.info, model.layout, model.tokenizer
    states, actions = (
        steps.states + steps.origin,
        info.wrapped_commands(steps.actions[~steps.fallbacks]),
    )
    info = replace(
        info,
        format_version=FORMAT_VERSION,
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
    changes = largest_change(steps, np.array(model.profile.relative))
    wider.update_profile(largest_change=changes.clip(model.profile.largest_change or 0).tolist())
    rows = steps.sample(before=model.window.past)
    if len(rows):
        windows = logged_windows(steps, rows, model.window, model.profile)
        inputs = torch.from_numpy(np.hstack([windows, steps.actions[rows]]))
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
