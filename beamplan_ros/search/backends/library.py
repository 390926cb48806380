"""The C library of c/, where there was a compiler, and how arrays and layers are handed to it."""

import ctypes
import math
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
from torch import Tensor, nn

from beamplan_ros.search.backends.layers import Affine

BF16 = "avx512bf16"
_BLOCK = 8
_CACHE_LINE = 64  # Bytes.


def record(*groups: tuple[Any, str]) -> type[ctypes.Structure]:
    """Declare a struct of c/records.h."""
    members = [(name, kind) for kind, names in groups for name in names.split()]
    return type("Record", (ctypes.Structure,), {"_fields_": members})


Layer = record(
    (ctypes.c_int, "inputs outputs"),
    (ctypes.c_void_p, "weights bias low high"),
    (ctypes.c_float, "input_scale"),
)
Network = record((ctypes.c_int, "count"), (ctypes.POINTER(Layer), "layers"))


@cache
def _library() -> ctypes.CDLL | None:
    built = find_spec(f"{__package__}._native")
    return ctypes.CDLL(built.origin) if built else None


def instruction_sets(precision: str = "fp32") -> list[str]:
    """Those that this processor runs, the fastest first; none if there was no compiler."""
    library = _library()
    if precision == "bf16":  # It has only `gpt`.
        return [BF16] if library and library.has_bf16() else []
    return ["baseline", "avx2", "avx512"][: library.instruction_sets() if library else 0][::-1]


def has_spare_adders(instruction_set: str) -> bool:
    """Whether c/winograd.h is the faster way to multiply. It needs AVX-512's 32 registers, and
    Intel's processors add those vectors in the units that multiply them."""
    return instruction_set == "avx512" and bool(shared_function("is_amd")())


def entry_point(name: str, instruction_set: str) -> Any:
    if instruction_set not in instruction_sets() + instruction_sets("bf16"):
        raise ValueError(f"This processor has no {instruction_set}.")
    return getattr(_library(), f"{name}_{instruction_set}")


def shared_function(name: str) -> Any:
    """Return one that is the same for every instruction set."""
    return getattr(_library(), name)


def check_memory(returned: int) -> None:
    """Raise if a function has returned zero, as each does when it runs out."""
    if not returned:
        raise MemoryError("The search ran out of memory. Choose a narrower beam.")


class Arrays:
    """Copies of what C reads, each checked for its shape, and kept for as long as C may."""

    def __init__(self) -> None:
        self._kept: list[np.ndarray] = []
        self.widest = 0  # Of any layer so far.

    def __call__(self, values: Any, *shape: int, dtype: type = np.float32) -> int:
        copy = self.zeros(*shape, dtype=dtype)
        copy[...] = np.reshape(
            values.detach().numpy() if isinstance(values, Tensor) else values, shape
        )
        return copy.ctypes.data

    def zeros(self, *shape: int, dtype: type = np.float32) -> np.ndarray:
        """Return an array that begins on a cache line, as C's vectors must."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        self._kept.append(memory := np.zeros(size + _CACHE_LINE, np.uint8))
        return memory[-memory.ctypes.data % _CACHE_LINE :][:size].view(dtype).reshape(shape)

    def network(self, inputs: int, layers: Sequence[Affine], outputs: int) -> Any:
        sizes = [inputs, *(len(layer.bias) for layer in layers)]
        if sizes[-1] != outputs:
            raise ValueError("A network has other outputs than the search's.")
        records = list(map(self.layer, sizes, layers))
        return Network(len(records), (Layer * len(records))(*records))

    def layer(self, inputs: int, layer: Affine) -> Any:
        padded = -(-len(layer.bias) // _BLOCK) * _BLOCK
        self.widest = max(self.widest, inputs, padded)
        weight, *rest = (nn.functional.pad(it, (0, padded - len(layer.bias))) for it in layer)
        blocks = weight.reshape(inputs, -1, _BLOCK).transpose(0, 1)
        outputs = -(-len(layer.bias) // 4) * 4
        return Layer(
            inputs, outputs, self(blocks, padded * inputs), *(self(it, padded) for it in rest)
        )
