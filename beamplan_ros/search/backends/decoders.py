"""The fastest rollouts of a model: its own, but for `gpt`, whose decoder depends on the device."""

from beamplan_ros.models.decoder import Decoder
from beamplan_ros.models.gpt import Gpt
from beamplan_ros.models.gpt_decoder import SharedPrefixDecoder
from beamplan_ros.models.gpt_fixed_decoder import FixedShapeDecoder
from beamplan_ros.models.model import Model
from beamplan_ros.models.rollouts import Options, Rollouts
from beamplan_ros.models.token_model import TokenRollouts
from beamplan_ros.search.backends.library import instruction_sets
from beamplan_ros.search.backends.native_gpt import NativeGptDecoder, has_native_layers


def fastest_rollouts(model: Model, options: Options) -> Rollouts:
    if isinstance(model, Gpt):
        return TokenRollouts(model, gpt_decoder(model, options), options)
    return model.rollouts(options)


def gpt_decoder(model: Gpt, options: Options) -> Decoder:
    rows, context_size = options.max_rows, options.context_size
    if model.device.type != "cpu":
        return FixedShapeDecoder(model, context_size)
    if options.precision == "fp32" and instruction_sets() and has_native_layers(model):
        return NativeGptDecoder(model, rows, context_size, instruction_sets()[0])
    return SharedPrefixDecoder(model, rows, context_size)
