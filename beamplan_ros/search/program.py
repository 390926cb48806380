"""A search as a function from one flat tensor to another, which can be recorded and replayed."""

import numpy as np
import torch
from torch import Tensor

from beamplan_ros.errors import InputError
from beamplan_ros.models.decoder import Decoder
from beamplan_ros.models.model import Model
from beamplan_ros.search.beam import likeliest_sequences
from beamplan_ros.search.objectives import GoalObjective, Objective, RewardObjective
from beamplan_ros.search.rollout import Beams, best_rollouts
from beamplan_ros.search.settings import SearchSettings

ActionRange = tuple[np.ndarray, np.ndarray]
SHOWN_BEAMS = 16


class SearchProgram:
    """Never reads a value back from the device, and has shapes that the settings alone decide."""

    def __init__(
        self,
        model: Model,
        decoder: Decoder,
        settings: SearchSettings,
        action_range: ActionRange | None,
        delay_steps: int,
    ) -> None:
        self._decoder, self._settings, self._delay_steps = decoder, settings, delay_steps
        self._model, self._layout = model, model.layout
        self._barred = _barred_actions(model, action_range).to(model.device)

    def __call__(self, request: Tensor, noise: Tensor) -> Tensor:
        """Map a request to some of the beams [shown, horizon * (N + M + 1) + 1], best first.

        The request holds the scaled goal [N], the promised actions' tokens [delay, M] and the
        context's tokens. A beam holds each step's state and action tokens and reward, then a score.
        noise: [horizon, M, 2 * B, 1], uniform in [0, 1).
        """
        layout, settings = self._layout, self._settings
        goal, tokens = request[: layout.state_dim], request[layout.state_dim :].long()
        promised, context = tokens.tensor_split([self._delay_steps * layout.action_dim])
        barred = self._barred.repeat(settings.horizon, 1, 1)  # [horizon, M, V]
        forced = barred[: self._delay_steps].flatten(0, 1)
        forced.fill_(-torch.inf).scatter_(1, promised[:, None], 0.0)

        state = context[-layout.state_dim :]
        self._decoder.start(context)
        if settings.objective == "likelihood":
            beams = self._by_likelihood(state, barred)
        else:
            objective: Objective = RewardObjective(self._model)
            if settings.objective == "goal":
                objective = GoalObjective(self._model, goal)
            beams = best_rollouts(self._decoder, objective, state, barred, 1 - noise)

        shown = slice(None, None, -(-len(beams.scores) // SHOWN_BEAMS))
        steps = torch.cat([beams.tokens[shown], beams.rewards[shown, :, None]], dim=2)
        return torch.cat([steps.flatten(1), beams.scores[shown, None]], dim=1)

    def _by_likelihood(self, state: Tensor, barred: Tensor) -> Beams:
        layout, settings = self._layout, self._settings
        bars = {
            step * layout.size + index: bars
            for step, action in enumerate(barred)
            for index, bars in enumerate(action)
        }
        length = settings.horizon * layout.size - layout.state_dim
        made, scores = likeliest_sequences(self._decoder, length, settings.beam_width, bars)
        tokens = torch.cat([state.expand(len(made), -1), made], dim=1).unflatten(
            1, (-1, layout.size)
        )
        rewards = self._model.centres[layout.reward_slot].take(tokens[..., layout.reward_slot])
        return Beams(tokens[..., : layout.reward_slot], rewards, scores)


def _barred_actions(model: Model, action_range: ActionRange | None) -> Tensor:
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
