"""A program run by torch, and recorded where that is possible."""

import threading
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor

from beamplan_ros.search.backends.recording import Program, record

# CUDA graphs share their memory, so one must be read out before a search in another thread replays.
_GRAPH_MEMORY = threading.Lock()


class TorchBackend:
    def __init__(self, program: Program, device: torch.device) -> None:
        self.name = "torch"
        self._program = program
        self._device = device
        self._replays: dict[int, Program] = {}  # By the length of the request.

    def __call__(self, request: Tensor, noise: Tensor) -> np.ndarray:
        with self._on_device():
            if replay := self._replays.get(len(request)):
                with self._turn():
                    return replay(request, noise).cpu().numpy()
            return self._program(request.to(self._device), noise).cpu().numpy()

    def record(self, examples: Iterable[tuple[Tensor, Tensor]], noise: Tensor) -> None:
        """Record on the first request of each pair, and check on the second, which it never saw."""
        replays = {}
        with self._on_device():
            for pair in examples:
                first, second = (request.to(self._device) for request in pair)
                replays[len(first)] = replay = record(self._program, first, noise)
                expected = self._program(second, noise)[0]
                with self._turn():
                    agrees = torch.allclose(replay(second, noise)[0], expected, 1e-3, 1e-3)
                if not agrees:
                    raise RuntimeError("its plan differs from the plain path's")
        self._replays = replays
        self.name = "CUDA graph" if self._device.type == "cuda" else "torch trace"

    def _turn(self) -> AbstractContextManager[object]:
        return _GRAPH_MEMORY if self._device.type == "cuda" else nullcontext()

    def _on_device(self) -> AbstractContextManager[object]:
        return torch.cuda.device(self._device) if self._device.type == "cuda" else nullcontext()
