"""From a situation to a plan, with all preparation done beforehand."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor

from beamplan_ros.errors import InputError
from beamplan_ros.models.bf16_decoder import Bf16Decoder
from beamplan_ros.models.decoder import Decoder
from beamplan_ros.models.model import Model
from beamplan_ros.search.device import choose_device, free_bytes, without_denormals
from beamplan_ros.search.plan import Plan, Situation
from beamplan_ros.search.program import ActionRange, SearchProgram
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
        rows = settings.beam_width * (1 if settings.objective == "likelihood" else 2)
        _refuse_unless_it_fits(model, settings, rows, self.device)

        self.model = model.for_planning(self.device)
        decoder = self.new_decoder(rows)
        self.program = SearchProgram(self.model, decoder, settings, action_range, delay_steps)
        self._one_row = self.new_decoder(1)
        self._generator = torch.Generator(self.device)
        shape = (settings.horizon, model.layout.action_dim, 2 * settings.beam_width, 1)
        self.noise = torch.zeros(shape, device=self.device)
        self._replays: dict[int, Program] = {}  # By the length of the request.
        short = settings.horizon * model.layout.size <= _MOST_TRACED_TOKENS
        if self.device.type == "cuda" or (
            model.one_shape and short and settings.precision == "fp32"
        ):
            self._record()
        self.plan(self.example(settings.context_size - 1))
        self.reseed()

    def new_decoder(self, max_rows: int) -> Decoder:
        decoder = self.model.decoder(max_rows, self.settings.context_size)
        return Bf16Decoder(decoder, self.device) if self.settings.precision == "bf16" else decoder

    def reseed(self, seed: int | None = None) -> None:
        """Start the proposals' random numbers again, by default from the first seed."""
        self._generator.manual_seed((self._seed if seed is None else seed) % 2**63)

    @torch.inference_mode()
    def plan(self, situation: Situation) -> Plan:
        request = self.request(situation)
        with self._on_device(), without_denormals():
            if self.settings.objective != "likelihood":
                self.noise.uniform_(generator=self._generator)
            if replay := self._replays.get(len(request)):
                answer = replay(request, self.noise)
            else:
                answer = self.program(request.to(self.device), self.noise)
        return self._read(answer.cpu().numpy(), situation)

    @torch.inference_mode()
    def surprise(self, situation: Situation) -> float | None:
        """Return how unlikely the state was after its history, in nats for each state value."""
        if not situation.history or self.settings.context_size == 1:
            return None
        context = torch.from_numpy(self.context(situation)).to(self.device, torch.long)
        state_dim = self.model.layout.state_dim
        self._one_row.start(context[:-state_dim])
        log_probs = []
        for token in context[-state_dim:, None]:
            log_probs.append(self._one_row.log_probs().take(token))
            self._one_row.append(token)
        return -float(torch.cat(log_probs).mean())

    def example(self, history_length: int, seed: int = 0) -> Situation:
        """Return a made-up situation inside the training range, to warm up or time with."""
        info, random = self.model.info, np.random.default_rng(seed)
        state, goal = random.uniform(info.state_min, info.state_max, (2, len(info.state_min)))
        action = random.uniform(info.action_min, info.action_max)
        history = [Transition(state, action, None)] * history_length
        return Situation(state, history, [action] * self._delay_steps, list(goal))

    def request(self, situation: Situation) -> Tensor:
        """Return the situation as the one tensor that the program reads."""
        layout = self.model.layout
        goal: np.ndarray = np.full(layout.state_dim, np.nan)
        if self.settings.objective == "goal":
            goal = np.array(situation.goal if situation.goal is not None else goal, float)
            if np.isnan(goal).all():
                raise InputError("The objective 'goal' needs a goal for at least one state value.")
            goal = self.model.tokenizer.scaled(goal, layout.state_slots).clip(-1e6, 1e6)
        promised = np.reshape(situation.promised, (self._delay_steps, layout.action_dim))
        tokens = self.model.tokenizer.encode(promised, layout.action_slots).ravel()
        context = self.context(situation)
        absent = self.settings.context_size - 1 - len(context) // layout.size
        blanks = np.full(absent * layout.size * self.model.one_shape, self.model.tokenizer.blank)
        return torch.from_numpy(np.concatenate([goal, tokens, blanks, context], dtype=np.float32))

    def context(self, situation: Situation) -> np.ndarray:
        """Return the window's tokens: the finished transitions that fit, and then the state."""
        layout, tokenizer = self.model.layout, self.model.tokenizer
        present = Transition(situation.state, np.zeros(layout.action_dim), None)
        window = [*situation.history, present][-self.settings.context_size :]
        values = [[*state, *action, reward or 0.0, 0.0] for state, action, reward in window]
        tokens = tokenizer.encode(np.array(values))
        tokens[[reward is None for _, _, reward in window], layout.reward_slot] = tokenizer.blank
        tokens[:, layout.value_slot] = tokenizer.blank
        return tokens.ravel()[: layout.state_dim - layout.size]

    def _read(self, answer: np.ndarray, situation: Situation) -> Plan:
        layout, tokenizer = self.model.layout, self.model.tokenizer
        if not np.isfinite(answer[0]).all():
            raise RuntimeError("The search found no plan with a finite score.")
        live = answer[np.isfinite(answer[:, -1])]
        steps = live[:, :-1].reshape(len(live), self.settings.horizon, -1)
        tokens = steps[..., :-1].astype(int)
        states = tokenizer.decode(tokens[..., layout.state_slots], layout.state_slots)
        actions = tokenizer.decode(tokens[0, :, layout.action_slots], layout.action_slots)
        # What is known exactly is reported exactly, rather than as its bin's centre.
        states[:, 0] = situation.state
        actions[: self._delay_steps] = np.reshape(situation.promised, (-1, layout.action_dim))
        return Plan(states[0], actions, steps[0, :, -1].astype(float), float(live[0, -1]), states)

    def _on_device(self) -> AbstractContextManager[object]:
        return torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext()

    def _record(self) -> None:
        """Record the search for each length of request, and check it on one that it never saw."""
        lengths = [0] if self.model.one_shape else range(self.settings.context_size)
        try:
            with self._on_device(), without_denormals():
                for length in lengths:
                    first = self.request(self.example(length)).to(self.device)
                    replay = record(self.program, first, self.noise)
                    other_length = self.settings.context_size if self.model.one_shape else length
                    second = self.request(self.example(other_length, seed=1)).to(self.device)
                    self.noise.uniform_(generator=self._generator)
                    expected = self.program(second, self.noise)[0]
                    if not torch.allclose(replay(second, self.noise)[0], expected, 1e-3, 1e-3):
                        raise RuntimeError("its plan differs from the plain path's")
                    self._replays[len(first)] = replay
        except RuntimeError as error:
            self._replays.clear()
            self.warnings.append(f"Planning without a recorded graph, which is slower: {error}")


def _refuse_unless_it_fits(
    model: Model, settings: SearchSettings, rows: int, device: torch.device
) -> None:
    tokens = settings.horizon * model.layout.size
    needed = model.decoder_bytes(rows, settings.context_size)
    needed += rows * (32 * tokens + 40 * model.info.bins)
    free = free_bytes(device)
    if needed > free:
        raise InputError(
            f"beam_width {settings.beam_width} with horizon {settings.horizon} needs about "
            f"{needed / 2**30:.1f} GiB, and {free / 2**30:.1f} GiB are free on {device}. "
            "Choose a narrower beam."
        )
