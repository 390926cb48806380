"""The processes that `torchrun` starts to train one model; or just this one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, distributed, nn

from beamplan_ros.search.device import choose_device


@dataclass(frozen=True)
class Processes:
    device: torch.device
    rank: int = 0
    size: int = 1

    def average(self, tensors: list[Tensor]) -> None:
        """Replace each tensor by its mean over the processes, in one exchange."""
        if self.size > 1:
            flat = nn.utils.parameters_to_vector(tensors)
            distributed.all_reduce(flat)
            nn.utils.vector_to_parameters(flat / self.size, tensors)


@contextmanager
def joined_processes(device_name: str) -> Iterator[Processes]:
    device = choose_device(device_name)
    # Jetsons' torch is built without `distributed`, and then has only this function of it.
    if not (distributed.is_available() and distributed.is_torchelastic_launched()):
        yield Processes(device)
        return
    if device.type == "cuda":
        device = choose_device(f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Processes(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
