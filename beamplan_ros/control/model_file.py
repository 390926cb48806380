"""A model file as it was when it was chosen, whatever happens to that file afterwards."""

import hashlib
import os
from dataclasses import dataclass, field
from tempfile import TemporaryFile
from typing import IO

import numpy as np
from safetensors import safe_open

from beamplan_ros.errors import InputError
from beamplan_ros.models.info import ModelInfo, find_model, read_info, reading_model


@dataclass(frozen=True)
class ModelFile:
    """Two are equal if their contents are."""

    digest: str
    name: str = field(compare=False)
    info: ModelInfo = field(compare=False)
    copy: IO[bytes] = field(compare=False)  # It has no name, so it is gone once it is closed.

    @staticmethod
    def read(name: str) -> "ModelFile":
        try:
            read_info(name)  # Before copying what may be no model at all.
            content = find_model(name).read_bytes()
        except (OSError, RuntimeError) as error:  # From the path itself: too long, or ~nobody.
            raise InputError(f"model is not a usable path: {error}") from None
        copy = TemporaryFile()  # noqa: SIM115
        copy.write(content)
        copy.flush()
        with reading_model(find_model(name)), safe_open(_path_of(copy), "numpy") as file:
            weights = (key for key in file.keys() if key.startswith("weights."))  # noqa: SIM118
            if not all(np.isfinite(file.get_tensor(key)).all() for key in weights):
                raise ValueError("a weight is not finite")
        return ModelFile(hashlib.sha256(content).hexdigest(), name, read_info(_path_of(copy)), copy)

    @property
    def path(self) -> str:
        """Where the search's process can read the copy."""
        return _path_of(self.copy)


def _path_of(file: IO[bytes]) -> str:
    return f"/proc/{os.getpid()}/fd/{file.fileno()}"
