"""The fastest decoder for a model that reads tokens."""

from beamplan_ros.models.bf16 import Bf16Decoder
from beamplan_ros.models.decoder import Decoder
from beamplan_ros.models.gpt import Gpt
from beamplan_ros.models.gpt_decoder import SharedPrefixDecoder
from beamplan_ros.models.gpt_fixed_decoder import FixedShapeDecoder
from beamplan_ros.models.legacy.compact import LegacyCompact
from beamplan_ros.models.legacy.compact_decoder import LegacyCompactDecoder
from beamplan_ros.models.token_model import TokenModel
from beamplan_ros.search.backends.library import instruction_sets
from beamplan_ros.search.backends.native_gpt import NativeGptDecoder, has_native_layers


def fast_decoder(
    model: TokenModel, max_rows: int, context_size: int, precision: str = "fp32"
) -> Decoder:
    """Return one for the model's present weights and device."""
    decoder: Decoder
    if isinstance(model, LegacyCompact):
        decoder = LegacyCompactDecoder(model, context_size)
    elif not isinstance(model, Gpt):
        decoder = model.plain_decoder(context_size)
    elif model.device.type != "cpu":
        decoder = FixedShapeDecoder(model, context_size)
    elif precision == "fp32" and instruction_sets() and has_native_layers(model):
        decoder = NativeGptDecoder(model, max_rows, context_size, instruction_sets()[0])
    else:
        decoder = SharedPrefixDecoder(model, max_rows, context_size)
    return Bf16Decoder(decoder, model.device) if precision == "bf16" else decoder
