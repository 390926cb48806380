"""From a situation to a plan, with all preparation done beforehand."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import numpy as np
import torch

from beamplan_ros.errors import InputError
from beamplan_ros.models.bf16 import round_networks
from beamplan_ros.models.compact import Compact
from beamplan_ros.models.model import Model
from beamplan_ros.models.token_model import TokenModel
from beamplan_ros.search.device import choose_device, free_bytes, without_denormals
from beamplan_ros.search.legacy.program import LegacyProgram
from beamplan_ros.search.plan import ActionRange, Plan, Situation, goal_vector, has_reached
from beamplan_ros.search.program import SearchProgram
from beamplan_ros.search.recording import Program, record
from beamplan_ros.search.settings import SearchSettings
from beamplan_ros.tokens.window import Transition

_MOST_TRACED_TOKENS = 2000  # Tracing a longer plan on the CPU would hold up the start.


class Search:
    """Plans from any situation, and remembers none. Building it is the whole warm-up."""

    @torch.no_grad()
    def __init__(
        self,
        model: Model,
        settings: SearchSettings,
        device: str = "auto",
        seed: int = 0,
        action_range: ActionRange | None = None,
        delay_steps: int = 0,
    ) -> None:
        settings.check_against(model.info, delay_steps)
        self.device = choose_device(device)
        self.settings, self._seed, self._delay_steps = settings, seed, delay_steps
        self.warnings: list[str] = []
        self._tolerance = settings.tolerance_for(model.info)
        ticks = settings.horizon * settings.stride_for(model.info)
        _refuse_unless_it_fits(model, settings, ticks, self.device)

        self.model = model.for_planning(self.device)
        self.program = build_program(self.model, settings, action_range, delay_steps)
        self._generator = torch.Generator(self.device)
        self.noise = torch.zeros(self.program.noise_shape, device=self.device)
        self._replays: dict[int, Program] = {}  # By the length of the request.
        short = ticks * model.layout.size <= _MOST_TRACED_TOKENS
        if self.device.type == "cuda" or (
            self.program.one_shape and short and settings.precision == "fp32"
        ):
            self._record()
        self.plan(self.example(settings.context_size - 1))
        self.reseed()

    def reseed(self, seed: int | None = None) -> None:
        """Start the proposals' random numbers again, by default from the first seed."""
        self._generator.manual_seed((self._seed if seed is None else seed) % 2**63)

    @torch.inference_mode()
    def plan(self, situation: Situation) -> Plan:
        aimless = np.isnan(goal_vector(situation.goal, len(situation.state))).all()
        if self.settings.objective == "goal" and aimless:
            raise InputError("The objective 'goal' needs a goal for at least one state value.")
        request = self.program.request(situation)
        with self._on_device(), without_denormals():
            if self.settings.objective != "likelihood":
                self.noise.uniform_(generator=self._generator)
            if replay := self._replays.get(len(request)):
                answer = replay(request, self.noise)
            else:
                answer = self.program(request.to(self.device), self.noise)
        beams = answer.cpu().numpy()
        if not np.isfinite(beams[0]).all():
            raise RuntimeError("The search found no plan with a finite score.")
        plan = self.program.read(beams[np.isfinite(beams[:, -1])], situation)
        return replace(plan, reached=has_reached(situation.state, situation.goal, self._tolerance))

    @torch.inference_mode()
    def surprise(self, situation: Situation) -> float | None:
        """Return how unlikely the state was after its history, in nats for each state value."""
        if not situation.history or self.settings.context_size == 1:
            return None
        return self.program.surprise(situation)

    def example(self, history_length: int, seed: int = 0) -> Situation:
        """Return a made-up situation inside the training range, to warm up or time with."""
        info, random = self.model.info, np.random.default_rng(seed)
        state, goal = random.uniform(info.state_min, info.state_max, (2, len(info.state_min)))
        action = random.uniform(info.action_min, info.action_max)
        history = [Transition(state, action, None)] * history_length
        return Situation(state, history, [action] * self._delay_steps, list(goal))

    def _on_device(self) -> AbstractContextManager[object]:
        return torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext()

    def _record(self) -> None:
        """Record the search for each length of request, and check it on one that it never saw."""
        lengths = [0] if self.program.one_shape else range(self.settings.context_size)
        try:
            with self._on_device(), without_denormals():
                for length in lengths:
                    first = self.program.request(self.example(length)).to(self.device)
                    replay = record(self.program, first, self.noise)
                    other_length = self.settings.context_size if self.program.one_shape else length
                    second = self.program.request(self.example(other_length, seed=1)).to(
                        self.device
                    )
                    self.noise.uniform_(generator=self._generator)
                    expected = self.program(second, self.noise)[0]
                    if not torch.allclose(replay(second, self.noise)[0], expected, 1e-3, 1e-3):
                        raise RuntimeError("its plan differs from the plain path's")
                    self._replays[len(first)] = replay
        except RuntimeError as error:
            self._replays.clear()
            self.warnings.append(f"Planning without a recorded graph, which is slower: {error}")


def build_program(
    model: Model, settings: SearchSettings, action_range: ActionRange | None, delay_steps: int
) -> SearchProgram | LegacyProgram:
    """Return the search of the model's format. It takes `model` for its own."""
    if isinstance(model, TokenModel):
        return LegacyProgram(model, settings, action_range, delay_steps)
    assert isinstance(model, Compact)
    if settings.precision == "bf16":
        round_networks(model)
    return SearchProgram(model, settings, action_range, delay_steps)


def _refuse_unless_it_fits(
    model: Model, settings: SearchSettings, ticks: int, device: torch.device
) -> None:
    rows, tokens = settings.rows, ticks * model.layout.size
    needed = model.decoder_bytes(rows, settings.context_size)
    needed += rows * (32 * tokens + 40 * model.info.bins)
    free = free_bytes(device)
    if needed > free:
        raise InputError(
            f"beam_width {settings.beam_width} with horizon {settings.horizon} needs about "
            f"{needed / 2**30:.1f} GiB, and {free / 2**30:.1f} GiB are free on {device}. "
            "Choose a narrower beam."
        )
