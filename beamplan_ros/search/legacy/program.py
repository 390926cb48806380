"""A search as a function from one flat tensor to another, which can be recorded and replayed."""

import numpy as np
import torch
from torch import Tensor

from beamplan_ros.errors import InputError
from beamplan_ros.models.decoder import Decoder
from beamplan_ros.models.token_model import TokenModel
from beamplan_ros.search.beam import likeliest_sequences
from beamplan_ros.search.legacy.decoders import fast_decoder
from beamplan_ros.search.legacy.objectives import GoalObjective, Objective, RewardObjective
from beamplan_ros.search.legacy.rollout import Beams, best_rollouts
from beamplan_ros.search.plan import ActionRange, Limits, Plan, Situation, goal_vector
from beamplan_ros.search.ranking import spread_of_rows
from beamplan_ros.search.settings import SearchSettings
from beamplan_ros.tokens import Transition


class LegacyProgram:
    """On a GPU it reads no value back, and its shapes follow from the settings and the context."""

    def __init__(
        self,
        model: TokenModel,
        settings: SearchSettings,
        limits: Limits,
    ) -> None:
        self._settings, self._delay_steps = settings, limits.delay_steps
        self._model, self._layout = model, model.layout
        self._masks = _action_masks(model, limits.action_range).to(model.device)
        self._decoder, self._one_row = self.new_decoder(settings.rows), self.new_decoder(1)
        self.instruction_set: str | None = getattr(self._decoder, "instruction_set", None)
        self.one_shape = model.one_shape
        self.noise_shape = (settings.horizon, model.layout.action_dim, 2 * settings.beam_width, 1)

    def new_decoder(self, max_rows: int) -> Decoder:
        settings = self._settings
        return fast_decoder(self._model, max_rows, settings.context_size, settings.precision)

    def start_of(self, situation: Situation) -> Tensor:
        return torch.from_numpy(self.context(situation)).long()

    def started_decoder(self, start: Tensor, max_rows: int) -> Decoder:
        decoder = self.new_decoder(max_rows)
        decoder.start(start)
        return decoder

    def __call__(self, request: Tensor, noise: Tensor) -> Tensor:
        """Map a request to some of the beams [shown, horizon * (N + M + 1) + 1], best first.

        The request holds the scaled goal [N], the committed actions' tokens [delay, M] and the
        context's tokens. A beam holds each step's state and action tokens and reward, then a score.
        noise: [horizon, M, 2 * B, 1], uniform in [0, 1).
        """
        layout, settings = self._layout, self._settings
        goal, tokens = request[: layout.state_dim], request[layout.state_dim :].long()
        committed, context = tokens.tensor_split([self._delay_steps * layout.action_dim])
        masks = self._masks.repeat(settings.horizon, 1, 1)  # [horizon, M, V]
        forced = masks[: self._delay_steps].flatten(0, 1)
        forced.fill_(-torch.inf).scatter_(1, committed[:, None], 0.0)

        state = context[-layout.state_dim :]
        self._decoder.start(context)
        if settings.objective == "likelihood":
            beams = self._by_likelihood(state, masks)
        else:
            objective: Objective = RewardObjective(self._model)
            if settings.objective == "goal":
                objective = GoalObjective(self._model, goal)
            beams = best_rollouts(self._decoder, objective, state, masks, 1 - noise)

        shown = spread_of_rows(len(beams.scores))
        steps = torch.cat([beams.tokens[shown], beams.rewards[shown, :, None]], dim=2)
        return torch.cat([steps.flatten(1), beams.scores[shown, None]], dim=1)

    def request(self, situation: Situation) -> Tensor:
        """Return the situation as the one tensor that the program reads."""
        layout = self._model.layout
        goal: np.ndarray = np.full(layout.state_dim, np.nan)
        if self._settings.objective == "goal":
            goal = goal_vector(situation.goal, layout.state_dim)
            goal = self._model.tokenizer.scaled(goal, layout.state_slots).clip(-1e6, 1e6)
        committed = np.reshape(situation.committed, (self._delay_steps, layout.action_dim))
        tokens = self._model.tokenizer.encode(committed, layout.action_slots).ravel()
        context = self.context(situation)
        absent = self._settings.context_size - 1 - len(context) // layout.size
        blanks = np.full(absent * layout.size * self._model.one_shape, self._model.tokenizer.blank)
        return torch.from_numpy(np.concatenate([goal, tokens, blanks, context], dtype=np.float32))

    def context(self, situation: Situation) -> np.ndarray:
        """Return the window's tokens: the finished transitions that fit, and then the state."""
        layout, tokenizer = self._model.layout, self._model.tokenizer
        present = Transition(situation.state, np.zeros(layout.action_dim), None)
        window = [*situation.history, present][-self._settings.context_size :]
        values = [[*state, *action, reward or 0.0, 0.0] for state, action, reward in window]
        tokens = tokenizer.encode(np.array(values))
        tokens[[reward is None for _, _, reward in window], layout.reward_slot] = tokenizer.blank
        tokens[:, layout.value_slot] = tokenizer.blank
        return tokens.ravel()[: layout.state_dim - layout.size]

    def read(self, live: np.ndarray, situation: Situation) -> Plan:
        layout, tokenizer = self._model.layout, self._model.tokenizer
        steps = live[:, :-1].reshape(len(live), self._settings.horizon, -1)
        tokens = steps[..., :-1].astype(int)
        states = tokenizer.decode(tokens[..., layout.state_slots], layout.state_slots)
        actions = tokenizer.decode(tokens[0, :, layout.action_slots], layout.action_slots)
        # What is known exactly is reported exactly, rather than as its bin's centre.
        states[:, 0] = situation.state
        actions[: self._delay_steps] = np.reshape(situation.committed, (-1, layout.action_dim))
        rewards = steps[0, :, -1].astype(float)
        return Plan(states[0], actions, rewards, float(live[0, -1]), states, actions)

    def surprise(self, situation: Situation) -> float:
        """Return the mean negative log-probability of the state's tokens, after its history."""
        context = self.start_of(situation).to(self._model.device)
        state_dim = self._model.layout.state_dim
        self._one_row.start(context[:-state_dim])
        log_probs = []
        for token in context[-state_dim:, None]:
            log_probs.append(self._one_row.log_probs().take(token))
            self._one_row.append(token)
        return -float(torch.cat(log_probs).mean())

    def _by_likelihood(self, state: Tensor, masks: Tensor) -> Beams:
        layout, settings = self._layout, self._settings
        by_step = {
            step * layout.size + index: mask
            for step, action in enumerate(masks)
            for index, mask in enumerate(action)
        }
        length = settings.horizon * layout.size - layout.state_dim
        made, scores = likeliest_sequences(self._decoder, length, settings.beam_width, by_step)
        tokens = torch.cat([state.expand(len(made), -1), made], dim=1).unflatten(
            1, (-1, layout.size)
        )
        rewards = self._model.centres[layout.reward_slot].take(tokens[..., layout.reward_slot])
        return Beams(tokens[..., : layout.reward_slot], rewards, scores)


def _action_masks(model: TokenModel, action_range: ActionRange | None) -> Tensor:
    """Return [M, V]: -inf at spare bins and at those outside the range, else 0."""
    slots = model.layout.action_slots
    allowed, centres = model.tokenizer.in_use[slots], model.tokenizer.centres[slots]
    if action_range is not None:
        with np.errstate(over="ignore"):  # A huge limit becomes infinite, as it was meant.
            low, high = np.asarray(action_range, np.float32)[..., None]
        allowed = allowed & (low <= centres) & (centres <= high)
        for index in np.flatnonzero(~allowed.any(axis=1)):
            raise InputError(
                f"The model knows no value of '{model.info.action_names[index]}' between "
                f"{low[index, 0]:g} and {high[index, 0]:g}; its logs ran from "
                f"{model.info.action_min[index]:g} to {model.info.action_max[index]:g}. "
                "Widen the limits."
            )
    return torch.where(torch.from_numpy(allowed), 0.0, -torch.inf)
