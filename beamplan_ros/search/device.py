"""Where the work runs, and whether it fits there."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

from beamplan_ros.errors import InputError


def choose_device(name: str) -> torch.device:
    """Return the device for "auto", "cpu", "cuda" or "cuda:N". `auto` is a GPU that works."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if name == "auto":
        try:  # A GPU that is too old, full or on a wrong driver fails only when it is used.
            torch.ones(2, 2, device="cuda").matrix_power(2).cpu()
        except Exception as error:
            warnings.warn(unusable_gpu(error), RuntimeWarning, stacklevel=2)
            return torch.device("cpu")
    if name in ("auto", "cuda") and gpus:
        return torch.device("cuda", torch.cuda.current_device())
    if name not in gpus:
        choices = ", ".join(["auto", "cpu", *gpus])
        raise InputError(f"There is no device '{name}' here. Choose one of: {choices}.")
    return torch.device(name)


def unusable_gpu(error: Exception) -> str:
    cause = str(error).strip().partition("\n")[0]
    return f"Running on the CPU, since the GPU cannot be used: {cause}"


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    return psutil.virtual_memory().available


def use_threads(count: int | None = None) -> None:
    """By default one core stays free, for a node that may be running on this computer."""
    cores = len(os.sched_getaffinity(0))
    if count is not None and not 0 < count <= cores:
        raise InputError(f"--threads must be from 1 to this computer's {cores} cores, not {count}.")
    torch.set_num_threads(count or max(1, min(torch.get_num_threads(), cores - 1)))


@contextmanager
def without_denormals() -> Iterator[None]:
    """Round numbers below 1e-38 to zero. Unlikely tokens make many, and a CPU crawls on them."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@contextmanager
def one_thread() -> Iterator[None]:
    """torch's threads wait for one another at every operator. On a robot's computer, where one of
    them shares its core with another program, that makes a plan ten times slower."""
    threads = torch.get_num_threads()
    if threads > 1:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        if threads > 1:
            torch.set_num_threads(threads)
