"""Count a plan's operators and memory traffic on torch's meta device, which needs no GPU.

python benchmarks/gpu_work.py

Views and allocations cost a GPU nothing, and are left out. An operator reads each input and writes
each output once, but one that picks rows reads only those.
"""

from unittest.mock import patch

import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from beamplan_ros import SearchSettings
from beamplan_ros.models.synthetic import random_model
from beamplan_ros.search.plan import Limits
from beamplan_ros.search.program import SearchProgram
from beamplan_ros.search.search import Search

PICKS_ROWS = ("index_select", "embedding", "gather", "take", "index")


class Work(TorchDispatchMode):
    operators = bytes = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result, name = operator(*args, **kwargs or {}), operator.overloadpacket.__name__
        if not operator.is_view and name not in ("_unsafe_view", "new_empty", "empty_like"):
            read = (result, args[1:]) if name in PICKS_ROWS else args
            tensors = filter(torch.is_tensor, tree_leaves((read, result)))
            self.operators += 1
            self.bytes += sum(it.numel() * it.element_size() for it in tensors)
        return result


def fused_attention(query, key, value, mask=None, is_causal=False, scale=None):
    """The kernel that CUDA takes for fp32. The meta device would count a plain one's steps."""
    fused = torch.ops.aten._scaled_dot_product_efficient_attention
    return fused(query, key, value, None if mask is None else mask.float(), False, 0.0, is_causal)[
        0
    ]


@torch.no_grad()
def count(kind, objective):
    model, settings = random_model(kind, 11, 3), SearchSettings(objective=objective)
    small = Search(model, SearchSettings(1, settings.horizon, objective), "cpu")
    request = small.program.request(small.example(4)).to("meta")
    program = SearchProgram(model.for_planning(torch.device("meta")), settings, Limits())
    noise = torch.empty(program.noise_shape, device="meta")
    with patch.object(functional, "scaled_dot_product_attention", fused_attention), Work() as work:
        program(request, noise)
    return work


def main():
    for kind in ("compact", "gpt"):
        for objective in ("reward", "likelihood"):
            work = count(kind, objective)
            print(f"{kind}, {objective}: {work.operators:,} operators, {work.bytes / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
