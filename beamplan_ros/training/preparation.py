"""From logs to an untrained model and the batches that it will learn from."""

import zlib
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from beamplan_ros.data.episodes import Logs
from beamplan_ros.errors import InputError
from beamplan_ros.models.checkpoint import build_model
from beamplan_ros.models.compact import Compact
from beamplan_ros.models.info import DEFAULT_ARCHITECTURES, FORMAT_VERSION, ModelInfo
from beamplan_ros.models.model import Model
from beamplan_ros.models.profile import RobotProfile
from beamplan_ros.models.token_mlp import TokenMlp
from beamplan_ros.models.token_model import TokenModel
from beamplan_ros.tokens import Tokenizer
from beamplan_ros.training.batches import Transitions, Windows
from beamplan_ros.training.calibration import calibrate, command_inputs
from beamplan_ros.training.command_kinds import command_kinds
from beamplan_ros.training.dependents import find_dependents
from beamplan_ros.training.drift import fit_drift
from beamplan_ros.training.drivers import merits_for_one_driver
from beamplan_ros.training.fine_tuning import CHANGED_TRUST, refit_line, trust_in_logs, widened
from beamplan_ros.training.history_probe import PAST_MATTERS, gain_from_past, probe_dynamics
from beamplan_ros.training.pauses import opening_pauses, progress_labels
from beamplan_ros.training.profiling import deceleration, largest_change, robot_profile
from beamplan_ros.training.settings import TrainingSettings
from beamplan_ros.training.split import Rows, fingerprint, holding_out_merit, split_logs
from beamplan_ros.training.steps import Steps
from beamplan_ros.training.value_targets import ValueTargets, exponential_weights, value_targets

_FEWEST_STEPS = 20
_DRIFT_EFFORT = 5  # A rough fit has false peaks, on which `goal` then stands still.
_FEW_SIGNALS = 12
_UNUSED_WIDTH = 8  # Of a reward and value head that has neither rewards nor endings to learn.


class Prepared(NamedTuple):
    model: Model
    batches: Transitions | Windows
    training: Rows
    held_out: Rows


def prepare(logs: Logs, settings: TrainingSettings, start: Model | None) -> Prepared:
    """`start` is a model of the settings' kind to go on from, which keeps its shape."""
    training, episodes, training_rows, held_out_rows = split_logs(logs.episodes)
    if (
        logs.steps < _FEWEST_STEPS
        or not any(map(len, held_out_rows))
        or max(map(len, training)) < 2
    ):
        raise InputError(
            f"{logs.steps} steps in {len(logs.episodes)} episodes are too few to learn from. "
            "Record for longer: a useful model needs thousands."
        )
    if isinstance(start, TokenMlp):
        raise InputError(
            "A compact model of format 1 plans as it did, but cannot be trained further. Train a "
            "new one on the same logs, without --from."
        )
    is_compact = settings.kind == "compact"
    if start is not None:
        _refuse_unless_alike(start.info, logs)
        steps = Steps.of(episodes, start.profile.origin, start.profile.periods or 0.0)
    else:
        steps = Steps.of(episodes) if is_compact else Steps.of(episodes, origin=0.0, periods=0.0)
    checksum = zlib.crc32(" ".join(map(fingerprint, training)).encode() + steps.rewards.tobytes())
    own = np.union1d(training_rows.own, held_out_rows.own)
    torch.manual_seed(settings.seed)
    model: Model
    batches: Transitions | Windows
    if is_compact:
        model, batches, memory = _prepare_compact(logs, steps, settings, start)
        if isinstance(start, Compact):
            record = model.info.training
            if record.get("logs") != checksum:  # A resumed run keeps what it found at first.
                record["trust_in_logs"] = trust = trust_in_logs(start, steps, own)
                if trust < CHANGED_TRUST:
                    refit_line(model, steps, own, trust)
            batches.discount_dynamics_outside(own, record.get("trust_in_logs", 1.0))
        rows = holding_out_merit(training_rows, held_out_rows, batches.merits, steps.first)
        training_rows, held_out_rows = map(batches.oversample, rows)
    else:
        model, batches, memory = _prepare_token_model(logs, steps, settings, start)
        torch.manual_seed(settings.seed)
        if model.drift_net:
            fit_drift(model, training, _DRIFT_EFFORT * settings.study_updates)
    changes = largest_change(steps, np.array(model.profile.relative))
    model.update_profile(largest_change=changes.clip(model.profile.largest_change or 0).tolist())
    found = deceleration(steps, model.profile.per_step)
    model.update_profile(deceleration=found or model.profile.deceleration)
    model.info = replace(model.info, format_version=FORMAT_VERSION)
    seen = {*model.info.training.get("episodes", "").split(), *map(fingerprint, training)}
    model.info.training.update(
        logged_episodes=len(logs.episodes),
        logged_steps=logs.steps,
        steps_of_own_runs=len(own),
        mean_return=float(steps.rewards.sum()) / len(logs.episodes) if logs.has_reward else None,
        memory=memory,
        logs=checksum,
        episodes=" ".join(sorted(seen)),
    )
    return Prepared(model, batches, training_rows, held_out_rows)


def _prepare_compact(
    logs: Logs, steps: Steps, settings: TrainingSettings, start: Model | None
) -> tuple[Compact, Transitions, int]:
    if isinstance(start, Compact):
        kinds = command_kinds(steps, dict(enumerate(start.profile.relative)))
        memory, profile = start.window.memory, start.profile
    else:
        kinds = command_kinds(steps, settings.chosen_kinds(logs.action_names))
        profile = robot_profile(steps, kinds.relative, np.ones(len(logs.state_names), bool))
        commands = command_inputs(steps, profile, settings.context_size)
        past, updates = settings.context_size - 1, settings.study_updates
        memory, inputs = probe_dynamics(steps, commands, past, updates)
        sources, dependents = find_dependents(steps, kinds, commands, updates)
        inputs[sources] = True
        profile = robot_profile(steps, kinds.relative, inputs)
        profile = replace(profile, sources=sources, dependents=dependents)
    targets = _value_targets(logs, steps, settings, start, memory)
    labels = progress_labels(steps, kinds)
    columns = [*steps.changes()[steps.has_next].T, *labels.actions.T]
    columns += [steps.rewards, targets.rewards_to_go]

    if isinstance(start, Compact):
        model = widened(start, steps, columns, settings.spacing)
    else:
        width = settings.width or DEFAULT_ARCHITECTURES["compact"]["width"]
        signals = len(logs.state_names) + len(logs.action_names)
        # Joints under position control are nearly linear, however many they are.
        is_simple = signals <= _FEW_SIGNALS or kinds.relative.all()
        architecture = {
            **DEFAULT_ARCHITECTURES["compact"],
            "width": width,
            # `goal` steps the dynamics at every tick of every proposal, so they are kept small.
            "dynamics_width": width // 2 if is_simple else width,
            # `reward` steps them once a beam, and finds every error that they have.
            "dynamics_layers": 3 if logs.has_reward and not is_simple else 2,
            "outcome_width": width if logs.has_reward or profile.has_ends else _UNUSED_WIDTH,
            "memory": memory,
        }
        info = replace(_info(logs, steps, settings, architecture), profile=profile)
        tokenizer = Tokenizer.fit(columns, settings.bins, settings.spacing)
        model = Compact(info, tokenizer, **architecture)
    model.update_profile(td_std=float(targets.td_std))
    merits = targets.imitation_weights()
    if logs.has_reward:
        merits = merits_for_one_driver(steps, labels.actions, merits, settings.study_updates)
    transitions = Transitions(model, steps, kinds, labels, targets, merits)
    if start is None:
        calibrate(model, steps, kinds, targets.rewards_to_go, settings.study_updates)
    return model, transitions, memory


def _prepare_token_model(
    logs: Logs, steps: Steps, settings: TrainingSettings, start: Model | None
) -> tuple[TokenModel, Windows, int]:
    if start is not None:
        memory = start.info.training.get("memory", 0)
    else:
        past = settings.context_size - 1
        matters = past and gain_from_past(steps, past, settings.study_updates) > PAST_MATTERS
        memory = past if matters else 0
    targets = _value_targets(logs, steps, settings, start, memory)
    model = start
    if model is None:
        chosen = {name: it for name in ("width", "layers") if (it := getattr(settings, name))}
        architecture = DEFAULT_ARCHITECTURES[settings.kind] | chosen
        columns = [*steps.states.T, *steps.actions.T, steps.rewards, targets.rewards_to_go]
        tokenizer = Tokenizer.fit(columns, settings.bins, settings.spacing)
        model = build_model(_info(logs, steps, settings, architecture), tokenizer)
    assert isinstance(model, TokenModel)
    model.update_profile(td_std=float(targets.td_std))
    weights = exponential_weights(targets.advantages) * ~opening_pauses(steps) * steps.imitated
    return model, Windows(model, steps, targets.rewards_to_go, weights), memory


def _value_targets(
    logs: Logs, steps: Steps, settings: TrainingSettings, start: Model | None, memory: int
) -> ValueTargets:
    torch.manual_seed(settings.seed)
    if not logs.has_reward:
        return ValueTargets(zeros := np.zeros(len(steps)), zeros, zeros, 0.0, zeros)
    discount = start.info.discount if start else settings.discount
    return value_targets(steps, discount, memory, settings.study_updates)


def _info(
    logs: Logs, steps: Steps, settings: TrainingSettings, architecture: dict[str, int]
) -> ModelInfo:
    low, high = ((it(steps.states, axis=0) + steps.origin).tolist() for it in (np.min, np.max))
    least, most = steps.actions.min(axis=0).astype(float), steps.actions.max(axis=0).astype(float)
    if (periods := steps.command_periods).any():  # A whole turn, from zero or round it.
        is_signed = np.any(
            [(it.actions < -periods / 4).any(axis=0) for it in logs.episodes], axis=0
        )
        least = np.where(periods > 0, -periods / 2 * is_signed, least)
        most = np.where(periods > 0, least + periods, most)
    return ModelInfo(
        kind=settings.kind,
        architecture=architecture,
        state_names=logs.state_names,
        action_names=logs.action_names,
        state_min=low,
        state_max=high,
        action_min=least.tolist(),
        action_max=most.tolist(),
        time_step=logs.time_step,
        has_reward=logs.has_reward,
        discount=settings.discount,
        bins=settings.bins,
        context_size=settings.context_size,
        training={},
        profile=RobotProfile.of_bins(low, high, len(logs.action_names)),
    )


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
