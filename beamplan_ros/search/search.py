"""From a situation to a plan, with all preparation done beforehand."""

from dataclasses import replace
from functools import partial
from timeit import repeat

import numpy as np
import torch

from beamplan_ros.errors import InputError
from beamplan_ros.models.compact import Compact
from beamplan_ros.models.model import Model
from beamplan_ros.search.angles import unwrapped, wrapped
from beamplan_ros.search.backends.library import instruction_sets
from beamplan_ros.search.backends.native import NativeBackend
from beamplan_ros.search.backends.on_torch import TorchBackend
from beamplan_ros.search.constants import BRAKING_POINTS
from beamplan_ros.search.costs.scene import NEAR_OBSTACLES
from beamplan_ros.search.costs.surroundings import Surroundings
from beamplan_ros.search.device import (
    choose_device,
    free_bytes,
    one_thread,
    unusable_gpu,
    without_denormals,
)
from beamplan_ros.search.plan import Limits, Plan, Situation, goal_vector
from beamplan_ros.search.program import SearchProgram
from beamplan_ros.search.progress import remaining
from beamplan_ros.search.settings import SearchSettings
from beamplan_ros.tokens import Transition

_MOST_TRACED_TOKENS = 2000  # Tracing a longer plan on the CPU would hold up the start.
NO_LIMITS = Limits()


class Search:
    """Plans from any situation, and keeps only a cost-to-go. Building it is the whole warm-up."""

    @torch.no_grad()
    def __init__(
        self,
        model: Model,
        settings: SearchSettings,
        device: str = "auto",
        seed: int = 0,
        limits: Limits = NO_LIMITS,
    ) -> None:
        settings.check_against(model.info, limits.delay_steps)
        settings = settings.for_task(model.info)
        self.device = choose_device(device)
        self.settings = settings
        self._seed = seed
        self._delay_steps = limits.delay_steps
        self.warnings: list[str] = []
        self.model = model.for_planning(self.device)
        _refuse_unless_it_fits(self.model, settings, self.device)
        self.program = SearchProgram(self.model, settings, limits)
        self._generator = torch.Generator(self.device)
        self.noise = torch.zeros(self.program.noise_shape, device=self.device)
        self.backend = self._fastest_backend()
        # What the logs would do may all violate a constraint. A plan that only keeps to the
        # constraints then takes its place, and `on_infeasible` applies if that too fails.
        self._recovery: Search | None = None
        if settings.is_constrained and not self.program.wide:
            least_effort = replace(settings, objective="cost", cost="0", stride=1)
            self._recovery = Search(model, least_effort, str(self.device), seed, limits)
        self.plan(self.example(settings.context_size - 1))
        self.reseed()

    def reseed(self, seed: int | None = None) -> None:
        """Start the random numbers again, by default from the first seed, with nothing cached."""
        self._generator.manual_seed((self._seed if seed is None else seed) % 2**63)
        self.program.requests.forget()
        if self._recovery:
            self._recovery.reseed(seed)

    @torch.inference_mode()
    @one_thread()
    def plan(self, situation: Situation) -> Plan:
        settings = self.settings
        if settings.objective == "goal" and np.isnan(goal_vector(situation.goal, 1)).all():
            raise InputError("The objective 'goal' needs a goal for at least one state value.")
        situation = unwrapped(self.model.info, situation)
        request = self.program.request(situation)
        with without_denormals():
            if settings.objective != "likelihood":
                self.noise.uniform_(generator=self._generator)
            beams = self.backend(request, self.noise)
        if not np.isfinite(beams[0]).all():
            raise RuntimeError("The search found no plan with a finite score.")
        plan = self.program.read(beams[np.isfinite(beams[:, -1])], situation)
        if self._recovery and not plan.feasible:
            plan = self._recovery.plan(situation)
        plan = wrapped(self.model.info, plan)
        left = remaining(self.model.info, settings, situation)
        return replace(plan, reached=True) if left and left.is_reached else plan

    @torch.inference_mode()
    def surprise(self, situation: Situation) -> float | None:
        """Return how unlikely the state was after its history, in nats for each state value."""
        if not situation.history or self.settings.context_size == 1:
            return None
        situation = unwrapped(self.model.info, situation)
        origin = self.model.profile.origin
        history = [it._replace(state=it.state - origin) for it in situation.history]
        return self.model.surprise(situation.state - origin, history, self.settings.context_size)

    def example(self, history_length: int, seed: int = 0) -> Situation:
        """Return a made-up situation inside the training range, to warm up or time with."""
        info, settings, random = self.model.info, self.settings, np.random.default_rng(seed)
        state, goal = random.uniform(info.state_min, info.state_max, (2, len(info.state_min)))
        action = random.uniform(info.action_min, info.action_max)
        history = [Transition(state, action, None)] * history_length
        surroundings = Surroundings()
        surroundings.set_obstacles(
            random.normal(0, 3, (360, settings.dimensions("clearance", info)))
        )
        surroundings.follow(random.normal(0, 1, (4, settings.dimensions("project", info))))
        scene = surroundings.scene(info, settings, state, settings.variables)
        return Situation(state, history, [action] * self._delay_steps, list(goal), scene=scene)

    @one_thread()
    def _fastest_backend(self) -> NativeBackend | TorchBackend:
        program, settings = self.program, self.settings
        on_cpu, exact = self.device.type == "cpu", settings.precision == "fp32"
        if on_cpu and exact and isinstance(self.model, Compact) and instruction_sets():
            return NativeBackend(program, instruction_sets()[0])
        backend = TorchBackend(program, self.device)
        if layers := getattr(getattr(program.rollouts, "tokens", None), "instruction_set", None):
            backend.name = f"torch, with native {layers} layers"
        tokens = settings.horizon * settings.stride_for(self.model.info) * self.model.layout.size
        if on_cpu and not (self.model.one_shape and exact and tokens <= _MOST_TRACED_TOKENS):
            return backend
        whole = settings.context_size
        lengths = [(0, whole)] if self.model.one_shape else [(it, it) for it in range(whole)]
        examples = (
            (program.request(self.example(first)), program.request(self.example(second, seed=1)))
            for first, second in lengths
        )
        try:
            with without_denormals():
                backend.record(examples, self.noise.uniform_(generator=self._generator))
        except RuntimeError as error:
            self.warnings.append(f"Planning without a recorded graph, which is slower: {error}")
        return backend


def fastest_search(
    model: Model,
    settings: SearchSettings,
    device: str = "auto",
    seed: int = 0,
    limits: Limits = NO_LIMITS,
) -> Search:
    """With `auto` and a GPU, return the faster of the two devices' searches that can be built."""
    build = partial(Search, model, settings, seed=seed, limits=limits)
    if device != "auto" or not torch.cuda.is_available():
        return build(device)
    try:
        on_gpu = build("cuda")
    except Exception as error:  # An error in the settings comes again.
        on_cpu = build("cpu")
        on_cpu.warnings.append(unusable_gpu(error))
        return on_cpu
    # Only the search in C can be faster, and another would take seconds to time.
    return min(on_gpu, build("cpu"), key=_plan_seconds) if isinstance(model, Compact) else on_gpu


def _plan_seconds(search: Search) -> float:
    seconds = min(repeat(partial(search.plan, search.example(0)), number=1, repeat=5))
    search.reseed()
    return seconds


class Searches:
    """One search for each objective that the settings may choose."""

    def __init__(
        self,
        model: Model,
        settings: SearchSettings,
        device: str = "auto",
        seed: int = 0,
        limits: Limits = NO_LIMITS,
    ) -> None:
        settings.check_against(model.info, limits.delay_steps)
        self.settings = settings
        self._searches = {
            it: fastest_search(model, it, device, seed, limits)
            for it in settings.alternatives(model.info)
        }
        self.first = next(iter(self._searches.values()))
        self.warnings = [*{text for it in self._searches.values() for text in it.warnings}]

    def reseed(self, seed: int | None = None) -> None:
        for search in self._searches.values():
            search.reseed(seed)

    def for_situation(self, situation: Situation) -> Search:
        has_goal = not np.isnan(goal_vector(situation.goal, 1)).all()
        has_path = situation.scene.path is not None
        info = self.first.model.info
        search = self._searches[self.settings.for_task(info, has_goal=has_goal, has_path=has_path)]
        requests = search.program.requests
        if search.settings.objective == "goal" and requests.foresight.is_tracking(situation):
            return self._searches[self.settings.for_tracking(info)]
        return search


def _refuse_unless_it_fits(model: Model, settings: SearchSettings, device: torch.device) -> None:
    info, rows, stride = model.info, settings.rows, settings.stride_for(model.info)
    needed = model.decoder_bytes(rows, settings.context_size)
    needed += rows * (32 * settings.horizon * stride * model.layout.size + 40 * info.bins)
    if formula := settings.formula_for(info):
        ticks = max(stride, info.profile.stop_ticks, BRAKING_POINTS)
        needed += 4 * rows * ticks * (len(formula.instructions) + NEAR_OBSTACLES)
    free = free_bytes(device)
    if needed > free:
        raise InputError(
            f"beam_width {settings.beam_width} with horizon {settings.horizon} needs about "
            f"{needed / 2**30:.1f} GiB, and {free / 2**30:.1f} GiB are free on {device}. "
            "Choose a narrower beam."
        )
