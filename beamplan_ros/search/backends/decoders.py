"""The fastest rollouts of a model: its own, but for `gpt`, whose decoder depends on the device."""

from beamplan_ros.models.gpt import Gpt
from beamplan_ros.models.gpt_decoder import FixedShapeDecoder
from beamplan_ros.models.model import Model
from beamplan_ros.models.rollouts import Options, Rollouts
from beamplan_ros.models.token_model import TokenRollouts
from beamplan_ros.search.backends.library import instruction_sets
from beamplan_ros.search.backends.native_gpt import HEADS, NativeGptDecoder


def fastest_rollouts(model: Model, options: Options) -> Rollouts:
    if not isinstance(model, Gpt):
        return model.rollouts(options)
    in_c = instruction_sets(options.precision)
    if in_c and model.device.type == "cpu" and model.head_count == HEADS:
        decoder = NativeGptDecoder(model, options.max_rows, options.context_size, in_c[0])
        return TokenRollouts(model, decoder, options._replace(precision="fp32"))  # C does its own.
    return TokenRollouts(model, FixedShapeDecoder(model, options.context_size), options)
