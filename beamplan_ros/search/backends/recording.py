"""A whole search, recorded once and then replayed with no Python between its operations."""

import gc
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

Program = Callable[[Tensor, Tensor], Tensor]  # From a request and noise to an answer.
_KEPT: list[object] = []


def record(program: Program, request: Tensor, noise: Tensor) -> Program:
    """Return a replay of `program` for arguments of these shapes."""
    return (_cuda_graph if request.is_cuda else _trace)(program, request, noise)


@cache
def _capture_place(device: torch.device) -> tuple[Any, Any, Any]:
    """Return a stream to warm up on, and the stream and the memory pool that all graphs share.

    So tuning adds no memory. That is safe because an answer is copied out before the next replay.
    A pool ends with its last graph, so a small one is kept in it for good.

    Dropping a graph frees its stream's cuBLAS workspace, which others still use (pytorch#193402).
    Nothing but a capture runs on that stream, so the workspace lies in the pool, and stays there.
    """
    warm_up, capture = torch.cuda.Stream(device), torch.cuda.Stream(device)
    keeper, counter = torch.cuda.CUDAGraph(), torch.zeros(1, device=device)
    with torch.cuda.graph(keeper, stream=capture, capture_error_mode="thread_local"):
        counter.add_(1)
    _KEPT.append((keeper, counter))
    return warm_up, capture, keeper.pool()


def _cuda_graph(program: Program, example: Tensor, captured_noise: Tensor) -> Program:
    graph, captured_request = torch.cuda.CUDAGraph(), example.clone()
    # Libraries set themselves up at their first call, which a capture does not allow.
    warm_up, capture, pool = _capture_place(example.device)
    usual = torch.cuda.current_stream()
    warm_up.wait_stream(usual)
    with torch.cuda.stream(warm_up):
        program(captured_request, captured_noise)
    usual.wait_stream(warm_up)
    gc.collect()  # Destroying an old graph in mid-capture would spoil this one.
    # A capture that fails leaves its own stream current, unless one is restored round it.
    # Thread-local, so that an older search can keep planning in another thread.
    with (
        torch.cuda.stream(usual),
        torch.cuda.graph(graph, pool, capture, capture_error_mode="thread_local"),
    ):
        answer = program(captured_request, captured_noise)

    def replay(request: Tensor, noise: Tensor) -> Tensor:
        captured_request.copy_(request)
        captured_noise.copy_(noise)  # Nothing moves when the two are one tensor.
        graph.replay()
        return answer

    return replay


def _trace(program: Program, example: Tensor, example_noise: Tensor) -> Program:
    """Unlike `torch.compile`, a trace needs no C++ compiler on the robot."""
    # The two halves of `torch.jit.trace`, which itself keeps every trace until the process ends:
    # each change of a parameter would cost tens of MiB for good.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They say that shapes become constants, as intended.
        graph, _ = torch._C._create_graph_by_tracing(
            lambda *given: program(*given), (example, example_noise), lambda _: "", False, False
        )
    trace = torch._C._create_function_from_graph("search", graph)

    def replay(request: Tensor, noise: Tensor) -> Tensor:
        with torch.jit.optimized_execution(False):  # Or it would stop to recompile at a later tick.
            return trace(request, noise)

    return replay
