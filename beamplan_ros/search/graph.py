"""A whole search as one CUDA graph."""

from collections.abc import Callable

import torch
from torch import Tensor

Program = Callable[[Tensor], Tensor]


class Graph:
    """Replays `program` for requests of one length: one copy in, one launch, one copy out."""

    def __init__(self, program: Program, example: Tensor, pool: tuple[int, int]) -> None:
        """`example` lies on the GPU. Graphs that never run at once may share a memory `pool`."""
        self._request = example.clone()
        self._graph = torch.cuda.CUDAGraph()
        # Libraries set themselves up at their first call, which a capture does not allow.
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            program(self._request)
        torch.cuda.current_stream().wait_stream(side)
        # Thread-local, so that an older search can keep planning in another thread.
        with torch.cuda.graph(self._graph, pool, side, capture_error_mode="thread_local"):  # type: ignore[arg-type]
            self._answer = program(self._request)

    def __call__(self, request: Tensor) -> Tensor:
        self._request.copy_(request)
        self._graph.replay()
        return self._answer
