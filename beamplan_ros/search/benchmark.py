"""How long plans take, how exact the fast path is, and the largest search for a control rate."""

import resource
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch

from beamplan_ros.models.model import Model
from beamplan_ros.search.plan import Limits
from beamplan_ros.search.program import SearchProgram
from beamplan_ros.search.request import window_of
from beamplan_ros.search.search import Search, fastest_search
from beamplan_ros.search.settings import SearchSettings
from beamplan_ros.tokens import Transition

_MATMUL_SHAPE = (256, 128, 512)
_MOST_PLANS = 2000
# Beside the nodes and after a sleep, a plan takes up to 1.7 times as long.
SHARE_OF_PERIOD = 0.5
# Each costs more than the last. Depth comes first, since it buys more return than width.
_SIZES = (
    *((8, horizon) for horizon in (1, 2, 3, 4, 5)),
    (16, 5),
    (32, 5),
    (32, 7),
    *((beam_width, 10) for beam_width in (32, 64, 128, 256, 512, 1024, 2560)),
)


class Timing(NamedTuple):
    plan_ms: np.ndarray  # [plans]
    gflops: np.ndarray  # [plans]: the machine's rate, measured right after each plan.


def measure(search: Search, model: Model, seconds: float) -> dict[str, Any]:
    """Return all that `beamplan bench` reports. `model` is the search's, on the CPU."""
    plan_ms, gflops = time_plans(search, seconds)
    on_gpu, layout = search.device.type == "cuda", model.layout
    peak_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak_bytes = torch.cuda.max_memory_reserved(search.device) if on_gpu else 1024 * peak_kib
    return {
        "model": model.info.kind,
        "state_dim": layout.state_dim,
        "action_dim": layout.action_dim,
        **asdict(search.settings),
        "device": torch.cuda.get_device_name(search.device) if on_gpu else "cpu",
        "backend": search.backend.name,
        "threads": torch.get_num_threads(),
        "plans": len(plan_ms),
        "plan_ms_p50": float(np.median(plan_ms)),
        "plan_ms_p99": float(np.percentile(plan_ms, 99)),
        "matmul_gflops": float(np.median(gflops)),
        "plan_gflop": float(np.median(plan_ms * gflops)) / 1e3,
        "peak_memory_mib": peak_bytes / 2**20,
        "baseline_ms": plain_search_ms(search),
        "log_prob_error": log_prob_error(search, model),
        "search_error": search_error(search, model),
    }


class Verified(NamedTuple):
    model: str
    objective: str
    backend: str
    plan_ms_p50: float
    plan_ms_p99: float
    search_error: float
    log_prob_error: float


def verify(model: Model, settings: SearchSettings, device: str, seconds: float) -> Verified:
    """Time a search for `seconds`, and compare it with the plain search on the CPU."""
    search = Search(model, settings, device)
    p50, p99 = np.percentile(time_plans(search, seconds, yardstick=False).plan_ms, [50, 99])
    errors = search_error(search, model), log_prob_error(search, model)
    return Verified(model.info.kind, settings.objective, search.backend.name, p50, p99, *errors)


def time_plans(search: Search, seconds: float, yardstick: bool = True) -> Timing:
    """Plan for about `seconds`, and three times at least."""
    plan_ms, gflops, stop = [], [], time.monotonic() + seconds
    for ms in _predicted_run(search):
        plan_ms.append(ms)
        gflops.append(matmul_gflops(search.device, ms / 5e3) if yardstick else np.nan)
        if len(plan_ms) >= (3 if time.monotonic() > stop else _MOST_PLANS):
            break
    return Timing(np.array(plan_ms), np.array(gflops))


def _predicted_run(search: Search) -> Iterator[float]:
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
def plain_search_ms(search: Search) -> float:
    """Estimate a plan that recomputes every window for every token, from a sample of its calls."""
    model, settings = search.model, search.settings
    layout, beams, context_size = model.layout, settings.beam_width, settings.context_size
    window = model.centres.new_tensor(window_of(model, search.example(context_size), context_size))

    def call_seconds(rows: int, slot: int) -> float:
        decoder = model.plain_decoder(window, context_size)
        decoder.select(torch.zeros(rows, dtype=torch.long, device=model.device))
        for _ in range((slot - layout.state_dim) % layout.size):
            decoder.append(torch.zeros(rows, dtype=torch.long, device=model.device))
        return _median_seconds(lambda: decoder.log_probs()[0, 0].item(), 0.3)

    ticks = settings.horizon * settings.stride_for(model.info)
    state = call_seconds(beams, layout.state_dim // 2)
    other = call_seconds(settings.rows, layout.state_dim + layout.action_dim // 2)
    other_calls = settings.horizon * (layout.action_dim + 2)
    return 1e3 * ((ticks - 1) * layout.state_dim * state + other_calls * other)


@torch.inference_mode()
def log_prob_error(search: Search, reference: Model) -> float:
    """Return how far the search's decoder strays from `reference`'s plain forward on the CPU.

    The largest difference in any token's log-probability above -20, over three transitions.
    """
    context_size, generator = search.settings.context_size, torch.Generator().manual_seed(0)
    window = torch.tensor(window_of(reference, search.example(context_size), context_size)).float()
    rollouts = search.program.rollouts
    rollouts.start(window.to(search.device), search.model.unlimited)
    fast = rollouts.decoder(rollouts.commands[:0], None)
    plain = reference.plain_decoder(window, context_size)
    kept = min(4, search.settings.rows)
    error = 0.0
    for _ in range(3 * reference.layout.size):
        expected = plain.log_probs()
        rows = torch.randint(len(expected), (kept,), generator=generator)
        tokens = torch.multinomial(expected[rows].exp(), 1, generator=generator)[:, 0]
        plain.select(rows)
        plain.append(tokens)
        difference = (fast.log_probs().cpu() - expected)[expected > -20]
        fast.select(rows.to(search.device))
        fast.append(tokens.to(search.device))
        error = max(error, float(difference.abs().max()))
    return error


@torch.inference_mode()
def search_error(search: Search, reference: Model) -> float:
    """Return how far the back end's best plan strays from the plain search's on the CPU.

    It is relative, for the score and each value of the plan. Rounding can break a near tie the
    other way, so the search is narrow and this is the median of five.
    """
    settings = replace(search.settings, beam_width=4, horizon=min(search.settings.horizon, 3))
    narrow = Search(reference, settings, str(search.device))
    exact = replace(settings, precision="fp32")
    plain = SearchProgram(reference.for_planning(torch.device("cpu")), exact, Limits())
    # Tokens on either side of a peak tie exactly, so `likelihood` has only its score compared.
    compared, errors = slice(-1 if settings.objective == "likelihood" else 0, None), []
    for seed in range(5):
        request = plain.request(narrow.example(settings.context_size, seed))
        noise = torch.rand(plain.noise_shape, generator=torch.Generator().manual_seed(seed))
        found = narrow.backend(request, noise.to(search.device))[0, compared]
        expected = plain(request, noise)[0, compared].numpy()
        errors.append(np.max(np.abs(found - expected) / (1 + np.abs(expected))))
    return float(np.median(errors))


def _median_seconds(work: Callable[[], object], seconds: float) -> float:
    times: list[float] = []
    stop = time.perf_counter() + seconds
    while not times or time.perf_counter() < stop:
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return float(np.median(times))


class TimedSize(NamedTuple):
    settings: SearchSettings
    plan_ms_p99: float
    fits: bool


def time_sizes(
    model: Model, settings: SearchSettings, device: str, rate: float, seconds: float
) -> list[TimedSize]:
    """Time ever larger searches for `seconds` each, up to the first that does not fit."""
    sizes = []
    for size in _SIZES:
        sizes.append(_time_size(model, settings, size, device, rate, seconds))
        if not sizes[-1].fits:
            break
    return sizes


def largest_up_to(
    model: Model, settings: SearchSettings, device: str, rate: float, seconds: float
) -> TimedSize:
    """Time ever smaller searches from `settings` on. Return the first that fits, or the last."""
    largest = settings.beam_width, settings.horizon
    for size in [largest, *(it for it in _SIZES[::-1] if it < largest)]:
        if (timed := _time_size(model, settings, size, device, rate, seconds)).fits:
            break
    return timed


def _time_size(
    model: Model,
    settings: SearchSettings,
    size: tuple[int, int],
    device: str,
    rate: float,
    seconds: float,
) -> TimedSize:
    settings = replace(settings, beam_width=size[0], horizon=size[1])
    timing = time_plans(fastest_search(model, settings, device), seconds, yardstick=False)
    p99 = float(np.percentile(timing.plan_ms, 99))
    return TimedSize(settings, p99, p99 <= SHARE_OF_PERIOD * 1e3 / rate)
