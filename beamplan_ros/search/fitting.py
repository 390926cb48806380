"""The largest search that a machine holds at a control rate."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from beamplan_ros.models.model import Model
from beamplan_ros.search.search import Search
from beamplan_ros.search.settings import SearchSettings
from beamplan_ros.search.timing import time_plans

SHARE_OF_PERIOD = 0.8  # The rest is for the messages, and for a bad moment.
# Each rung costs more than the last. Depth comes first, since it buys more return than width.
_LADDER = (
    *((8, horizon) for horizon in (1, 2, 3, 4, 5)),
    (16, 5),
    (32, 5),
    (32, 7),
    *((beam_width, 10) for beam_width in (32, 64, 128, 256, 512, 1024, 2560)),
)


class Rung(NamedTuple):
    settings: SearchSettings
    plan_ms_p99: float
    fits: bool


def climb(
    model: Model, settings: SearchSettings, device: str, rate: float, seconds: float
) -> list[Rung]:
    """Time ever larger searches for `seconds` each, up to the first that does not fit."""
    rungs = []
    for beam_width, horizon in _LADDER:
        tried = replace(settings, beam_width=beam_width, horizon=horizon)
        timing = time_plans(Search(model, tried, device), seconds, yardstick=False)
        p99 = float(np.percentile(timing.plan_ms, 99))
        rungs.append(Rung(tried, p99, p99 <= SHARE_OF_PERIOD * 1e3 / rate))
        if not rungs[-1].fits:
            break
    return rungs
