"""How long plans take, how fast the machine is, and how exact the fast path is."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np
import torch

from beamplan_ros.models.model import Model
from beamplan_ros.search.search import Search
from beamplan_ros.search.settings import SearchSettings
from beamplan_ros.tokens.window import Transition

_MATMUL_SHAPE = (256, 128, 512)
_MOST_PLANS = 2000


class Timing(NamedTuple):
    plan_ms: np.ndarray  # [plans]
    gflops: np.ndarray  # [plans]: the machine's rate, measured right after each plan.


def time_plans(search: Search, seconds: float, yardstick: bool = True) -> Timing:
    """Plan for about `seconds`, and three times at least."""
    plan_ms, gflops, stop = [], [], time.monotonic() + seconds
    for ms in _imagined_run(search):
        plan_ms.append(ms)
        gflops.append(matmul_gflops(search.device, ms / 5e3) if yardstick else np.nan)
        if len(plan_ms) >= (3 if time.monotonic() > stop else _MOST_PLANS):
            break
    return Timing(np.array(plan_ms), np.array(gflops))


def _imagined_run(search: Search) -> Iterator[float]:
    """Yield plan times in ms, along the model's own predictions, which stand in for a robot."""
    for seed in count():
        situation = search.example(search.settings.context_size - 1, seed)
        for _ in range(50):
            began = time.perf_counter()
            plan = search.plan(situation)
            yield 1e3 * (time.perf_counter() - began)
            last = Transition(situation.state, plan.action, plan.rewards[0])
            history = [*situation.history, last][1:]
            situation = replace(situation, state=plan.states[:2][-1], history=history)


def matmul_gflops(device: torch.device, seconds: float) -> float:
    """Return the rate of fp32 matrix multiplies with the present threads: the yardstick."""
    rows, inner, columns = _MATMUL_SHAPE
    left, right = torch.ones(rows, inner, device=device), torch.ones(inner, columns, device=device)
    product = left @ right

    def multiply_ten_times() -> object:
        for _ in range(10):
            torch.mm(left, right, out=product)
        return product[0, 0].item()  # Waits for a GPU.

    return 20 * rows * inner * columns / _median_seconds(multiply_ten_times, seconds) / 1e9


@torch.inference_mode()
def plain_search_ms(model: Model, settings: SearchSettings) -> float:
    """Estimate a plan that recomputes every window for every token, from a sample of its calls."""
    layout, beams = model.layout, settings.beam_width
    proposals = beams if settings.objective == "likelihood" else 2 * beams
    past = (settings.context_size - 1) * layout.size

    def call_seconds(rows: int, slot: int) -> float:
        tokens = torch.zeros(rows, past + slot, dtype=torch.long, device=model.device)
        return _median_seconds(lambda: model.next_log_probs(tokens)[0, 0].item(), 0.3)

    state_calls = (settings.horizon - 1) * layout.state_dim
    other_calls = settings.horizon * (layout.action_dim + 2)
    state = call_seconds(beams, layout.state_dim // 2 + 1)
    other = call_seconds(proposals, layout.state_dim + layout.action_dim // 2)
    return 1e3 * (state_calls * state + other_calls * other)


@torch.inference_mode()
def log_prob_error(search: Search, reference: Model) -> float:
    """Return how far the search's decoder strays from `reference`'s plain forward on the CPU.

    The largest difference in any token's log-probability above -20, over three transitions.
    """
    settings, generator = search.settings, torch.Generator().manual_seed(0)
    fast = search.new_decoder(4)
    plain = reference.plain_decoder(settings.context_size)
    context = torch.from_numpy(search.context(search.example(settings.context_size - 1))).long()
    plain.start(context)
    fast.start(context.to(search.device))
    error = 0.0
    for _ in range(3 * reference.layout.size):
        expected = plain.log_probs()
        rows = torch.randint(len(expected), (4,), generator=generator)
        tokens = torch.multinomial(expected[rows].exp(), 1, generator=generator)[:, 0]
        plain.select(rows)
        plain.append(tokens)
        difference = (fast.log_probs().cpu() - expected)[expected > -20]
        fast.select(rows.to(search.device))
        fast.append(tokens.to(search.device))
        error = max(error, float(difference.abs().max()))
    return error


def _median_seconds(work: Callable[[], object], seconds: float) -> float:
    times: list[float] = []
    stop = time.perf_counter() + seconds
    while not times or time.perf_counter() < stop:
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return float(np.median(times))
