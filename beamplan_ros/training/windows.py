"""Training windows, cut from tokenized steps."""

import numpy as np
import torch

from beamplan_ros.models.token_model import Batch, TokenModel
from beamplan_ros.training.steps import Steps


class Windows:
    def __init__(
        self, model: TokenModel, steps: Steps, rewards_to_go: np.ndarray, imitation: np.ndarray
    ) -> None:
        """rewards_to_go, imitation: [S]."""
        self._model, self._steps, self._imitation = model, steps, imitation
        layout, tokenizer = model.layout, model.tokenizer
        outcomes = np.column_stack([steps.rewards, rewards_to_go])
        self._tokens = np.hstack(
            [
                tokenizer.encode(steps.states, layout.state_slots),
                tokenizer.encode(steps.actions, layout.action_slots),
                tokenizer.encode(outcomes, slice(layout.reward_slot, None)),
            ]
        )

    def batch(self, drawn: np.ndarray, random: np.random.Generator) -> Batch:
        """Return the windows around the steps `drawn` [rows], on the model's device."""
        layout, blank = self._model.layout, self._model.tokenizer.blank
        offsets = range(self._model.info.context_size + 1)
        rows, inside = self._steps.around(drawn, offsets)  # [rows, k]
        targets = self._tokens[rows].astype(np.int64)
        inputs = np.where(inside[..., None], targets, blank)
        inputs[..., layout.value_slot] = blank
        # Some windows have every reward, some have none, and the rest lack a few.
        unsent = random.random(rows.shape) < random.uniform(-0.5, 1.5, (len(drawn), 1))
        inputs[unsent, layout.reward_slot] = blank

        ends = self._steps.ends[rows] & inside
        weights = np.repeat(inside[..., None], layout.size, axis=2).astype(np.float32)
        imitation = self._imitation[rows, None]
        weights[..., layout.action_slots] *= imitation / (imitation.mean() or 1)
        # The search weighs the reward-to-go by the chance of going on, so it is learned given that.
        weights[..., layout.value_slot] *= ~ends
        arrays = (inputs, targets, weights, ends.astype(np.float32))
        return Batch(*(torch.from_numpy(array).to(self._model.device) for array in arrays))
