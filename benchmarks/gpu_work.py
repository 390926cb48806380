"""Count a plan's operators and memory traffic on torch's meta device, which needs no GPU.

    python benchmarks/gpu_work.py

Views and allocations cost a GPU nothing, and are left out. An operator reads each input and writes
each output once, but one that picks rows reads only those. A Triton kernel is one operator, and is
compiled for an H100 on the way. Attention counts every key and value of the window once, though
beams that were pruned leave many unread, and beams with one ancestor read the same.
"""

import argparse
from functools import cache
from unittest.mock import patch

import torch
import triton
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import mangle_type

from beamplan_ros import SearchSettings
from beamplan_ros.models.synthetic import random_model
from beamplan_ros.search.backends import decoders, triton_gpt
from beamplan_ros.search.plan import Limits
from beamplan_ros.search.program import SearchProgram
from beamplan_ros.search.search import Search

PICKS_ROWS = ("index_select", "embedding", "gather", "take", "index")
H100 = GPUTarget("cuda", 90, 32)


class Work(TorchDispatchMode):
    operators = bytes = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result, name = operator(*args, **kwargs or {}), operator.overloadpacket.__name__
        if not operator.is_view and name not in ("_unsafe_view", "new_empty", "empty_like"):
            self.add((result, args[1:]) if name in PICKS_ROWS else args, result)
        return result

    def add(self, *read_or_written):
        self.operators += 1
        self.bytes += sum(it.nbytes for it in tree_leaves(read_or_written) if torch.is_tensor(it))


class CountedKernel:
    def __init__(self, kernel, work):
        self.kernel = kernel
        self.work = work

    def __getitem__(self, grid):
        return self.launch

    def launch(self, *arguments):
        given = dict(zip(self.kernel.arg_names, arguments, strict=True))
        constants = {name: it for name, it in given.items() if name.isupper() or it is None}
        types = {k: "constexpr" if k in constants else mangle_type(it) for k, it in given.items()}
        compiled(self.kernel, tuple(types.items()), tuple(constants.items()))
        hidden = given["hidden"]  # It is read and written.
        if "places" in given:  # Of the pool's queries, attention reads one for each hidden state.
            given["pool"] = hidden, given["pool"][:, hidden.shape[1] :]
        self.work.add(given, hidden)


@cache
def compiled(kernel, types, constants):
    return triton.compile(triton.compiler.ASTSource(kernel, dict(types), dict(constants)), H100)


@torch.no_grad()
def count(kind, objective, precision):
    model, work = random_model(kind, 11, 3), Work()
    settings = SearchSettings(objective=objective, precision=precision)
    small = Search(model, SearchSettings(1, settings.horizon, objective), "cpu")
    request = small.program.request(small.example(4)).to("meta")
    kernels = {
        name: CountedKernel(getattr(triton_gpt, name), work)
        for name in ("feed_forward_kernel", "attention_kernel")
    }
    with (
        patch.multiple(triton_gpt, **kernels),
        patch.object(decoders, "FixedShapeDecoder", triton_gpt.TritonDecoder),
    ):
        program = SearchProgram(model.for_planning(torch.device("meta")), settings, Limits())
        noise = torch.empty(program.noise_shape, device="meta")
        work.operators = work.bytes = 0
        with work:
            program(request, noise)
    return work


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", nargs="+", default=["compact", "gpt"])
    parser.add_argument("--objective", nargs="+", default=["reward", "likelihood"])
    parser.add_argument("--precision", default="fp32")
    given = parser.parse_args()
    for kind in given.model:
        for objective in given.objective:
            work = count(kind, objective, given.precision)
            print(f"{kind}, {objective}: {work.operators:,} operators, {work.bytes / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
