"""What a model file says about itself. Reading it needs no torch."""

import hashlib
import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from beamplan_ros.errors import InputError
from beamplan_ros.models.angles import nearest
from beamplan_ros.models.profile import RobotProfile
from beamplan_ros.tokens import TransitionLayout

FORMAT_VERSION = 3
SHIPPED = Path(__file__).parent.parent / "pretrained"
MAX_WIDTH = 2048
MAX_HEADER_BYTES = 16 * 2**20  # Parsed, JSON can take thirty times its size.
DEFAULT_ARCHITECTURES = {
    "compact": {"width": 128, "modes": 4},
    "gpt": {"width": 128, "layers": 4, "heads": 4},
}
CHECKSUM = "checksum"  # A tensor, since the order of two keys in the header is not repeatable.
_HEADER_KEY = "beamplan_ros"
# The names that a file has for keys of the profile and for tensors, where the code's differ.
_STORED_NAMES = {
    "typical_step": "usual_travel",
    "typical_errors": "usual_errors",
    "td_std": "td_spread",
    "typical_log_std": "usual_log_spread",
    "logged_actions": "logged_moves",
    "typical_action_change": "usual_move_change",
}
_DAMAGE = (SafetensorError, OSError, KeyError, TypeError, ValueError, OverflowError, RuntimeError)


@dataclass(frozen=True)
class ModelInfo:
    """Everything in a model file but its tensors. The ranges are those of the training logs."""

    kind: str  # "compact" or "gpt"
    architecture: dict[str, int]  # The network's own constructor arguments.
    state_names: list[str]
    action_names: list[str]
    state_min: list[float]
    state_max: list[float]
    action_min: list[float]
    action_max: list[float]
    time_step: float | None  # Seconds; None where the logs state none.
    has_reward: bool
    discount: float
    bins: int
    context_size: int
    training: dict[str, Any]  # How it was made; nothing that planning reads.
    profile: RobotProfile
    format_version: int = FORMAT_VERSION

    def __post_init__(self) -> None:
        self._check_types()
        for names, low, high in (
            (self.state_names, self.state_min, self.state_max),
            (self.action_names, self.action_min, self.action_max),
        ):
            if not 0 < len(names) == len(low) == len(high):
                raise ValueError("its signals and their ranges differ in number")
            if not all(a <= b for a, b in zip(low, high, strict=True)):
                raise ValueError("a signal's minimum is not below its maximum")
        if not (0 < self.discount <= 1 and self.bins >= 2 and self.context_size >= 1):
            raise ValueError("its discount, bins or context size is out of range")
        if not all(0 <= size <= MAX_WIDTH for size in self.architecture.values()):
            raise ValueError("its network's size is out of range")
        if self.time_step is not None and not self.time_step > 0:
            raise ValueError("its time step is not positive")
        self.profile.check(len(self.state_names), len(self.action_names))

    def _check_types(self) -> None:
        names = [self.state_names, self.action_names]
        ranges = [self.state_min, self.state_max, self.action_min, self.action_max]
        for values, kind in (
            ([self.architecture, self.training], dict),
            ([*names, *ranges], list),
            (chain([self.kind], *names), str),
            ([self.bins, self.context_size, *dict(self.architecture).values()], int),
        ):
            if not all(isinstance(value, kind) for value in values):
                raise TypeError("a value in its header is of the wrong type")
        if not all(map(math.isfinite, chain([self.time_step or 0], *ranges))):
            raise ValueError("a range or its time step is not finite")

    @property
    def command_kinds(self) -> dict[str, str]:
        """Whether each command is binned as it is, or as its change."""
        kinds = ["relative" if it else "absolute" for it in self.profile.relative]
        return dict(zip(self.action_names, kinds, strict=True))

    @property
    def layout(self) -> TransitionLayout:
        return TransitionLayout(len(self.state_names), len(self.action_names))

    @property
    def largest_command(self) -> np.ndarray:
        """How far [M] the logs' commands lay from the neutral one."""
        return np.abs(np.subtract([self.action_min, self.action_max], self.profile.neutral)).max(0)

    def endless_commands(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Mark [M] the angles that wrap, and that the range [M] lets go all the way round."""
        wraps = np.greater(self.profile.command_periods, 0)
        return wraps & (low <= self.action_min) & (high >= self.action_max)

    def wrapped_commands(self, commands: np.ndarray) -> np.ndarray:
        """Return commands [..., M], with each angle that wraps in the range that the logs have."""
        middle = np.add(self.action_min, self.action_max) / 2
        return nearest(commands, middle, self.profile.command_periods)

    def to_header(self) -> dict[str, str]:
        fields = asdict(self)
        fields["profile"] = as_stored(fields["profile"])
        if self.format_version == 1:
            del fields["profile"]
        return {_HEADER_KEY: json.dumps(fields)}


def as_stored(values: dict[str, Any]) -> dict[str, Any]:
    return _renamed(values, _STORED_NAMES)


def _as_named(values: dict[str, Any]) -> dict[str, Any]:
    return _renamed(values, {stored: name for name, stored in _STORED_NAMES.items()})


def _renamed(values: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    return {".".join(names.get(it, it) for it in key.split(".")): values[key] for key in values}


def shipped_models() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.safetensors"))


def find_model(model: str | Path) -> Path:
    """Return the file of a shipped model's name or of a path."""
    if model in shipped_models():
        return SHIPPED / f"{model}.safetensors"
    path = Path(model).expanduser()
    if not path.is_file():
        raise InputError(
            f"There is no model file '{model}'. Give a file made by `beamplan train`, "
            f"or a shipped name: {', '.join(shipped_models())}."
        )
    return path


@contextmanager
def reading_model(path: Path) -> Iterator[None]:
    """Turn whatever a damaged file raises into one message."""
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        reason = " ".join(str(error).split())[:200]
        raise InputError(
            f"'{path}' is corrupt or is not a beamplan model ({reason}). "
            "Copy it again, or make one with `beamplan train`."
        ) from error


def read_info(model: str | Path) -> ModelInfo:
    """Read the header of a shipped model or a model file."""
    path = find_model(model)
    _check_header_size(path)
    with reading_model(path), safe_open(path, "numpy") as file:
        header = file.metadata() or {}
        if _HEADER_KEY not in header:
            raise ValueError("it has no beamplan header")
        fields = dict(json.loads(header[_HEADER_KEY]))
        version = fields["format_version"]
        if version not in range(1, FORMAT_VERSION + 1):
            raise InputError(
                f"'{path}' has format version {version}, and this release reads versions "
                f"up to {FORMAT_VERSION}. Upgrade beamplan_ros."
            )
        if version == 1:
            ranges = fields["state_min"], fields["state_max"]
            profile = RobotProfile.of_bins(*ranges, len(fields["action_names"]))
        else:
            profile = RobotProfile(**_as_named(dict(fields.pop("profile"))))
        if version == 2 and not profile.binned_states:  # Its caution was a multiple of this.
            profile = replace(profile, deliberate=float(profile.caution > 0))
        return ModelInfo(**fields, profile=profile)


def checksum(header: Mapping[str, str], tensors: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the SHA-256 [32] of the header's JSON, and of each tensor's name and bytes in turn."""
    digest = hashlib.sha256(header[_HEADER_KEY].encode())
    for name in sorted(tensors):
        digest.update(name.encode() + tensors[name].tobytes())
    return np.array([*digest.digest()], np.uint8)


def read_tensors(path: str | Path) -> dict[str, np.ndarray]:
    """Return a model file's tensors if they are intact. Call it within `reading_model`."""
    with safe_open(path, "numpy") as file:
        header, tensors = file.metadata(), {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    if not all(
        np.isfinite(it).all() for name, it in tensors.items() if name.startswith("weights.")
    ):
        raise ValueError("a weight is not finite")
    stored = tensors.pop(CHECKSUM, None)  # Files of earlier releases have none.
    if stored is not None and not np.array_equal(stored, checksum(header, tensors)):
        raise ValueError("its checksum does not match")
    return _as_named(tensors)


def _check_header_size(path: Path) -> None:
    with reading_model(path), path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
    if MAX_HEADER_BYTES < size < path.stat().st_size:  # Past the file's end, it is damage.
        raise InputError(
            f"'{path}' has a header of {size:,} bytes, and the limit is {MAX_HEADER_BYTES:,}. "
            "Give a file made by `beamplan train`."
        )
