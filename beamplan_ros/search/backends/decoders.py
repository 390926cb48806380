"""The fastest rollouts of a model: its own, but for `gpt`, whose decoder depends on the device."""

import warnings

import torch
from torch import Tensor

from beamplan_ros.models.decoder import Decoder
from beamplan_ros.models.gpt import Gpt
from beamplan_ros.models.gpt_decoder import FixedShapeDecoder
from beamplan_ros.models.model import Model
from beamplan_ros.models.rollouts import Options, Rollouts
from beamplan_ros.models.token_model import TokenRollouts
from beamplan_ros.search.backends.library import has_spare_adders, instruction_sets
from beamplan_ros.search.backends.native_gpt import HEADS, NativeGptDecoder

_TOLERANCES = {torch.float32: 1e-3, torch.bfloat16: 0.05}  # Of a probability.


def fastest_rollouts(model: Model, options: Options) -> Rollouts:
    if not isinstance(model, Gpt):
        return model.rollouts(options)
    given, in_c = (
        (model, options.max_rows, options.context_size),
        instruction_sets(options.precision),
    )
    dtype = torch.bfloat16 if options.precision == "bf16" else torch.float32
    decoder: Decoder | None = None
    if model.device.type == "cuda":
        decoder = checked_triton_decoder(*given, dtype)
    elif in_c and model.device.type == "cpu" and model.head_count == HEADS:
        decoder = NativeGptDecoder(*given, in_c[0], has_spare_adders(in_c[0]))
    decoder = decoder or FixedShapeDecoder(*given, dtype)
    return TokenRollouts(model, decoder, options._replace(precision="fp32"))  # They do their own.


def checked_triton_decoder(
    model: Gpt, max_rows: int, context_size: int, dtype: torch.dtype
) -> Decoder | None:
    """Return it if its kernels compile here, and agree with torch's operators."""
    try:
        from beamplan_ros.search.backends.triton_gpt import TritonDecoder

        expected = _probed(FixedShapeDecoder(model, max_rows, context_size, dtype), model, max_rows)
        decoder = TritonDecoder(model, max_rows, context_size, dtype)
        found = _probed(decoder, model, max_rows)
        torch.testing.assert_close(found, expected, rtol=0, atol=_TOLERANCES[dtype])
    except Exception as error:  # Triton is missing, or a compiler is, or the GPU is too old for it.
        message = f"Planning without Triton's kernels, which is slower: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return None
    return decoder


def _probed(decoder: Decoder, model: Gpt, rows: int) -> Tensor:
    """Return the probabilities [2, rows, V] after a whole window of tokens, and after one more."""
    length = model.info.context_size * model.layout.size
    tokens = torch.randint(model.info.bins, (length, rows), generator=torch.Generator())
    tokens, found = tokens.to(model.device), []
    decoder.start(tokens[:1, 0])
    decoder.select(torch.zeros_like(tokens[0]))
    for part in tokens.split(length - 1):
        for column in part:
            decoder.append(column)
        found.append(decoder.log_probs().exp())
    return torch.stack(found)
