"""The model file: one safetensors file with the weights, the bins and a JSON header."""

import os
import pkgutil
from importlib import import_module
from pathlib import Path
from uuid import uuid4

import numpy as np
import torch
from safetensors.torch import save

from beamplan_ros.models.info import (
    CHECKSUM,
    ModelInfo,
    as_stored,
    checksum,
    find_model,
    read_info,
    read_tensors,
    reading_model,
)
from beamplan_ros.models.model import KINDS, Model
from beamplan_ros.models.token_mlp import TokenMlp
from beamplan_ros.tokens import Tokenizer


def build_model(info: ModelInfo, tokenizer: Tokenizer) -> Model:
    """Return an untrained model of the kind and size that `info` names."""
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        import_module(f"{__package__}.{module.name}")  # Each adds its models to KINDS.
    kind = TokenMlp if (info.kind, info.format_version) == ("compact", 1) else KINDS[info.kind]
    return kind(info, tokenizer, **info.architecture)


def save_model(model: Model, path: Path, extra: dict[str, torch.Tensor] | None = None) -> None:
    """Write the file whole or not at all. `extra` holds tensors that loading ignores."""
    tensors = {
        "bins.edges": torch.from_numpy(model.tokenizer.edges),
        "bins.centres": torch.from_numpy(model.tokenizer.centres),
        **{f"weights.{name}": weight for name, weight in model.state_dict().items()},
        **(extra or {}),
    }
    tensors = as_stored(tensors)
    header = model.info.to_header()
    arrays = {name: tensor.numpy(force=True) for name, tensor in tensors.items()}
    tensors[CHECKSUM] = torch.from_numpy(checksum(header, arrays))
    partial = path.with_name(f"{path.name}.{uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            file.write(save(tensors, header))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:  # That of a failed write names no file.
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def with_prefix(tensors: dict[str, torch.Tensor], prefix: str) -> dict[str, torch.Tensor]:
    """Return the tensors under `prefix`, named without it."""
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def load_model(model: str | Path) -> Model:
    """Load a shipped model or a model file, on the CPU."""
    path = find_model(model)
    info = read_info(path)
    # Building draws first weights, which must not disturb the caller's random numbers.
    with reading_model(path), torch.random.fork_rng(devices=[]):
        tensors = {name: torch.from_numpy(it) for name, it in read_tensors(path).items()}
        edges, centres = (tensors[f"bins.{name}"].numpy().copy() for name in ("edges", "centres"))
        size = info.layout.size
        if (edges.shape, centres.shape) != ((size, info.bins - 1), (size, info.bins)):
            raise ValueError("its bins do not match its signals")
        if not (np.isfinite(centres).all() and (edges[:, 1:] >= edges[:, :-1]).all()):
            raise ValueError("its bins are out of order or not finite")
        loaded = build_model(info, Tokenizer(edges, centres))
        loaded.load_state_dict(with_prefix(tensors, "weights."))
    return loaded
