"""From logs to an untrained model and the windows that it will learn from."""

import zlib
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from beamplan_ros.data.episodes import Logs
from beamplan_ros.errors import InputError
from beamplan_ros.learning.critic import Appraisal, appraise
from beamplan_ros.learning.drift import fit_drift
from beamplan_ros.learning.imitation import imitation_weights
from beamplan_ros.learning.memory import gain_from_past
from beamplan_ros.learning.settings import TrainingSettings
from beamplan_ros.learning.split import fingerprint, split_episodes
from beamplan_ros.learning.steps import Steps
from beamplan_ros.learning.windows import Windows
from beamplan_ros.models.checkpoint import build_model
from beamplan_ros.models.info import DEFAULT_ARCHITECTURES, ModelInfo
from beamplan_ros.models.model import Model
from beamplan_ros.tokens.tokenizer import Tokenizer

_FEWEST_STEPS = 20
_DRIFT_EFFORT = 5  # A rough fit has false peaks, on which `goal` then stands still.
_PAST_MATTERS = 3.0  # A hidden velocity gives far more, and a full state far less.


class Prepared(NamedTuple):
    model: Model
    windows: Windows
    training_steps: int  # The steps before this one are for training,
    steps: int  # and the rest, up to this one, are held out.


def prepare(logs: Logs, settings: TrainingSettings, start: Model | None) -> Prepared:
    """`start` is a model to go on from, which keeps its bins and its shape."""
    training, held_out = split_episodes(logs.episodes)
    if logs.steps < _FEWEST_STEPS or not held_out:
        raise InputError(
            f"{logs.steps} steps in {len(logs.episodes)} episodes are too few to learn from. "
            "Record for longer: a useful model needs thousands."
        )
    steps = Steps.of(training + held_out)
    torch.manual_seed(settings.seed)
    if start is not None:
        _refuse_unless_alike(start.info, logs)
        memory, discount = start.info.training.get("memory", 0), start.info.discount
    else:
        # Where the state tells all, the past only tells which controller made the log. The model
        # would then carry on as that one did, rather than do the best it has seen.
        past = settings.context_size - 1
        memory = (
            past
            if past and gain_from_past(steps, past, settings.study_updates) > _PAST_MATTERS
            else 0
        )
        discount = settings.discount

    torch.manual_seed(settings.seed)
    appraisal = Appraisal(*np.zeros((2, len(steps))))
    if logs.has_reward:
        appraisal = appraise(steps, discount, memory, settings.study_updates)
    model = start or _new_model(logs, steps, appraisal.rewards_to_go, settings, memory)
    torch.manual_seed(settings.seed)
    fit_drift(model, training, _DRIFT_EFFORT * settings.study_updates)
    seen = {*model.info.training.get("episodes", "").split(), *map(fingerprint, training)}
    checksum = zlib.crc32(" ".join(map(fingerprint, training)).encode() + steps.rewards.tobytes())
    record = {
        "logged_episodes": len(logs.episodes),
        "logged_steps": logs.steps,
        "mean_return": float(steps.rewards.sum()) / len(logs.episodes) if logs.has_reward else None,
        "memory": memory,
        "logs": checksum,
        "episodes": " ".join(sorted(seen)),
    }
    model.info = replace(model.info, training={**model.info.training, **record})
    imitation = imitation_weights(steps, appraisal.advantages)
    windows = Windows(model, steps, appraisal.rewards_to_go, imitation)
    return Prepared(model, windows, sum(map(len, training)), len(steps))


def _new_model(
    logs: Logs, steps: Steps, rewards_to_go: np.ndarray, settings: TrainingSettings, memory: int
) -> Model:
    chosen = {"width": settings.width, "memory": memory}
    defaults = DEFAULT_ARCHITECTURES[settings.kind]
    info = ModelInfo(
        kind=settings.kind,
        architecture={name: chosen.get(name) or size for name, size in defaults.items()},
        state_names=logs.state_names,
        action_names=logs.action_names,
        state_min=steps.states.min(axis=0).tolist(),
        state_max=steps.states.max(axis=0).tolist(),
        action_min=steps.actions.min(axis=0).tolist(),
        action_max=steps.actions.max(axis=0).tolist(),
        time_step=logs.time_step,
        has_reward=logs.has_reward,
        discount=settings.discount,
        bins=settings.bins,
        context_size=settings.context_size,
        training={},
    )
    columns = [*steps.states.T, *steps.actions.T, steps.rewards, rewards_to_go]
    return build_model(info, Tokenizer.fit(columns, settings.bins, settings.spacing))


def _refuse_unless_alike(info: ModelInfo, logs: Logs) -> None:
    for what, learned, given in (
        ("state", info.state_names, logs.state_names),
        ("action", info.action_names, logs.action_names),
        ("reward", "one" if info.has_reward else "none", "one" if logs.has_reward else "none"),
        ("time step", f"{info.time_step or 0:.3g}", f"{logs.time_step or info.time_step or 0:.3g}"),
    ):
        if learned != given:
            raise InputError(
                f"The model and the logs differ in their {what}: the model has {learned}, and "
                f"the logs have {given}. Use the model's own configuration, or train afresh."
            )
