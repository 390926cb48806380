"""The GPU's kernels. Where there is no GPU, Triton's interpreter runs them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from toys import random_tokens, token_model

from beamplan_ros.search.backends.decoders import checked_triton_decoder

kernels = pytest.importorskip("beamplan_ros.search.backends.triton_gpt")
DEVICE = "cpu" if os.environ["TRITON_INTERPRET"] == "1" else "cuda"
pytestmark = pytest.mark.skipif(
    DEVICE == "cuda" and not torch.cuda.is_available(), reason="this torch cannot use the GPU"
)


def gpt(context_size, **sizes):
    return token_model("gpt", 1, 1, bins=7, context_size=context_size, layers=2, **sizes).to(DEVICE)


@pytest.mark.parametrize(("width", "heads"), [(16, 4), (72, 3)])
@torch.no_grad()
def test_the_kernels_give_the_plain_log_probabilities(monkeypatch, width, heads):
    """Across a slide, with reordered rows, expected blanks, both tiles, and softmaxes in parts."""
    monkeypatch.setattr(kernels, "_MANY_ROWS", 6)
    monkeypatch.setattr(kernels, "_ELEMENTS_AT_ONCE", 512 if heads == 3 else 64)
    model = gpt(3, width=width, heads=heads)
    fast, plain = kernels.TritonDecoder(model, 3, 3), model.new_plain_decoder(3)
    blanks = [model.tokenizer.blank] * 3
    for decoder in (fast, plain):
        decoder.start(random_tokens(model, 9).to(DEVICE))
    for step, tokens in enumerate([[1, 5, 2], blanks, blanks, [0, 6, 3], [4, 4, 1]]):
        for decoder in (fast, plain):
            decoder.select(torch.tensor([2, 0, 1] if step else [0, 0, 0], device=DEVICE))
            decoder.append(torch.tensor(tokens, device=DEVICE))
        if step == 0:
            fast.expect_blanks(2)
        torch.testing.assert_close(fast.log_probs(), plain.log_probs(), atol=1e-4, rtol=0)


@torch.no_grad()
def test_kernels_that_disagree_with_torch_are_left_with_a_warning(monkeypatch):
    model = gpt(1, width=16)
    assert type(checked_triton_decoder(model, 2, 1, torch.float32)) is kernels.TritonDecoder
    monkeypatch.setattr(kernels, "NORM_EPSILON", 1.0)
    with pytest.warns(RuntimeWarning, match="without Triton's kernels"):
        assert checked_triton_decoder(model, 2, 1, torch.float32) is None


def test_the_kernels_compile_for_an_h100_and_a_plan_stays_within_its_budget(tmp_path):
    script = Path(__file__).parents[2] / "benchmarks/gpu_work.py"
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, script, "--model", "gpt", "--objective", "reward"]
    printed = subprocess.check_output(command, env=environment, text=True).replace(",", "").split()
    assert 1000 < int(printed[printed.index("operators") - 1]) <= 3500
    assert 1 < float(printed[printed.index("GB") - 1]) <= 10
