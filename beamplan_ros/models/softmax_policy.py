"""The policy of a `compact` model in format 2."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from beamplan_ros.models.bin_table import BinHeads
from beamplan_ros.models.policy import ACTION_WIDTH, ActionDecoder, Policy
from beamplan_ros.models.window import WindowLayout
from beamplan_ros.tokens import Tokenizer


class SoftmaxPolicy(Policy):
    """Each token given those before it: a softmax, or one peak for a relative command."""

    scaled_actions: Tensor  # [M, V]: each token's action, at unit scale.

    def __init__(
        self,
        window: WindowLayout,
        width: int,
        tokenizer: Tokenizer,
        slots: slice,
        relative: Sequence[bool],
    ) -> None:
        super().__init__(window, width, tokenizer, slots, truncated=True)
        self.register_buffer("whitening", self.whitening, persistent=False)  # The file has none.
        self.relative = relative
        self.token_inputs = nn.Parameter(torch.randn(window.action_dim, ACTION_WIDTH) * 0.1)
        self.heads = BinHeads(tokenizer.in_use[slots], ACTION_WIDTH)
        self.peaks = nn.Linear(ACTION_WIDTH, window.action_dim)
        centred = torch.from_numpy(tokenizer.centres[slots]) - self.action_mean[:, None]
        self.register_buffer("scaled_actions", centred / self.action_scale[:, None], False)

    def forward(
        self, hidden: Tensor, actions: Tensor, tokens: Tensor, asked: Tensor
    ) -> tuple[Tensor, Tensor]:
        inputs = self.scaled_actions.gather(1, tokens.T)[..., None] * self.token_inputs[:, None]
        hidden = (hidden + inputs.cumsum(dim=0) - inputs).relu()  # [M, rows, 64]
        peaks = torch.baddbmm(self.peaks.bias[:, None, None], hidden, self.peaks.weight[..., None])
        peaks = peaks[..., 0].T * self.action_scale
        absolute = self.heads(hidden).gather(2, asked.transpose(0, 2)).transpose(0, 2)
        relative = torch.tensor(self.relative, device=hidden.device)
        log_probs = self.bins.log_prob(peaks, asked).where(relative, absolute)
        return log_probs, (peaks - actions).abs() / self.action_scale * relative

    def decoder(self) -> ActionDecoder:
        return SoftmaxDecoder(self)


class SoftmaxDecoder(ActionDecoder):
    """A context is the hidden state, with the inputs of the tokens so far added."""

    def __init__(self, policy: SoftmaxPolicy) -> None:
        self._policy = policy
        self._tables = policy.bins.tables().detach()
        self.token_inputs = policy.scaled_actions[..., None] * policy.token_inputs.detach()[:, None]
        # For each action token, the weight and the bias of its logits, or of a relative one's peak.
        self.layers = policy.heads.frozen()
        for index in np.flatnonzero(policy.relative):
            weight, bias = (
                it.detach()[index, None] * policy.action_scale[index]
                for it in policy.peaks.parameters()
            )
            self.layers[index] = weight, bias

    def begin(self, hidden: Tensor) -> Tensor:
        return hidden

    def log_probs(self, context: Tensor, index: int) -> Tensor:
        outputs = functional.linear(context.relu(), *self.layers[index])
        if not self._policy.relative[index]:
            return outputs.log_softmax(dim=1)
        peaks = torch.bucketize(outputs[:, 0], self._policy.bins.edges[index], right=True)
        return self._tables[index].index_select(0, peaks)

    def after_token(self, context: Tensor, index: int, tokens: Tensor) -> Tensor:
        return self.token_inputs[index].index_select(0, tokens).add_(context)
