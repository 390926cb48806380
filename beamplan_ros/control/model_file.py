"""A model file as it was when it was chosen, whatever happens to that file afterwards."""

import hashlib
import os
from dataclasses import dataclass, field, replace
from math import isclose
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from beamplan_ros.config.mapping import check_signals
from beamplan_ros.errors import InputError
from beamplan_ros.models.info import ModelInfo, find_model, read_info, read_tensors, reading_model
from beamplan_ros.names import numbered

_PEAK_TO_RMS = 8  # Of a joystick's changes, which come in bursts.
SAME_RATE = 0.01  # Rates that differ by this share count as one: logs only give an estimate.


@dataclass(frozen=True)
class ModelFile:
    """Two are equal if their contents are."""

    digest: str
    name: str = field(compare=False)
    info: ModelInfo = field(compare=False)
    copy: IO[bytes] = field(compare=False)  # It has no name, so it is gone once it is closed.
    tensors: dict[str, np.ndarray] = field(compare=False, repr=False)

    @staticmethod
    def read(name: str) -> "ModelFile":
        try:
            read_info(name)  # Before copying what may be no model at all.
            content = find_model(name).read_bytes()
        except (OSError, RuntimeError) as error:  # From the path itself: too long, or ~nobody.
            raise InputError(f"model is not a usable path: {error}") from None
        copy = _copy_of(content)
        with reading_model(find_model(name)):
            tensors = read_tensors(_path_of(copy))
            info = _with_largest_change(read_info(_path_of(copy)), tensors)
        return ModelFile(hashlib.sha256(content).hexdigest(), name, info, copy, tensors)

    @property
    def path(self) -> str:
        """Where the search's process can read the copy."""
        return _path_of(self.copy)

    def info_in_place_of(self, old: ModelInfo, period_s: float) -> ModelInfo:
        """Describe it under the names and the rate of the model in control, or refuse the swap."""
        new = self.info
        check_signals(new, old.state_names, old.action_names)
        lacks = {
            "names for its state": _lacks_names("state", new.state_names, old.state_names),
            "names for its action": _lacks_names("action", new.action_names, old.action_names),
            "time step": old.time_step and not new.time_step,
        }
        # The right sizes prove nothing, unless it learned from the same logs.
        episodes = [{*it.training.get("episodes", "").split()} for it in (old, new)]
        if episodes[0].isdisjoint(episodes[1]) and (what := next(filter(lacks.get, lacks), None)):
            raise InputError(
                f"'{self.name}' has no {what}, so nothing shows that it is a model of this robot. "
                "Deactivate the node to change to it."
            )
        old_hz, new_hz = (1 / (it.time_step or period_s) for it in (old, new))
        if not isclose(old_hz, new_hz, rel_tol=SAME_RATE):
            raise InputError(
                f"'{self.name}' was trained at {new_hz:g} Hz, and the model in control at "
                f"{old_hz:g} Hz. Deactivate the node to change the rate."
            )
        return replace(
            new, state_names=old.state_names, action_names=old.action_names, time_step=old.time_step
        )


def _lacks_names(kind: str, names: list[str], wanted: list[str]) -> bool:
    return names == numbered(kind, len(wanted)) != wanted


def _copy_of(content: bytes) -> IO[bytes]:
    try:
        copy = TemporaryFile()  # noqa: SIM115
        Path(_path_of(copy)).write_bytes(content)
    except OSError as error:
        raise InputError(
            f"The model cannot be copied into the temporary folder ({error.strerror}). Make room."
        ) from None
    return copy


def _with_largest_change(info: ModelInfo, tensors: dict[str, np.ndarray]) -> ModelInfo:
    """Estimate it for a file of an earlier release, from what that does say of its logs."""
    profile = info.profile
    if profile.largest_change or profile.binned_states:
        return info
    of_positions = np.abs(tensors["bins.centres"][info.layout.action_slots]).max(axis=1)
    of_others = _PEAK_TO_RMS * tensors["weights.typical_action_change"]
    largest = np.where(profile.relative, of_positions, of_others).astype(float).clip(min=1e-9)
    return replace(info, profile=replace(profile, largest_change=largest.tolist()))


def _path_of(file: IO[bytes]) -> str:
    return f"/proc/{os.getpid()}/fd/{file.fileno()}"
