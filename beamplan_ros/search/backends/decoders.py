"""The fastest rollouts of a model: its own, but for `gpt`, whose decoder depends on the device."""

from beamplan_ros.models.decoder import Decoder
from beamplan_ros.models.gpt import Gpt
from beamplan_ros.models.gpt_decoder import FixedShapeDecoder
from beamplan_ros.models.model import Model
from beamplan_ros.models.rollouts import Options, Rollouts
from beamplan_ros.models.token_model import TokenRollouts
from beamplan_ros.search.backends.library import instruction_sets
from beamplan_ros.search.backends.native_gpt import HEADS, NativeGptDecoder


def fastest_rollouts(model: Model, options: Options) -> Rollouts:
    if isinstance(model, Gpt):
        return TokenRollouts(model, gpt_decoder(model, options), options)
    return model.rollouts(options)


def gpt_decoder(model: Gpt, options: Options) -> Decoder:
    in_c = model.device.type == "cpu" and options.precision == "fp32" and instruction_sets()
    if in_c and model.head_count == HEADS:
        return NativeGptDecoder(model, options.max_rows, options.context_size, in_c[0])
    return FixedShapeDecoder(model, options.context_size)
