"""The `gpt` model of the paper: one position a token, and an output head for each dimension."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from beamplan_ros.models.bin_table import BinHeads, BinTable
from beamplan_ros.models.info import ModelInfo
from beamplan_ros.models.token_model import Batch, TokenModel
from beamplan_ros.tokens import Tokenizer

NORM_EPSILON = 1e-5  # torch's default.
Linear = tuple[Tensor, Tensor]  # A weight [outputs, inputs] and a bias [outputs].


def _after(norm: nn.LayerNorm, weight: Tensor, bias: Tensor) -> Linear:
    """Return the layer with the norm's scale and shift folded in."""
    return weight * norm.weight, bias + weight @ norm.bias


class Block(nn.Module):
    """A transformer layer, with the norms first."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.attention_out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, hidden: Tensor) -> Tensor:
        """hidden: [rows, length, width]."""
        normed = self.attention_norm(hidden)
        query, key, value = (
            part.unflatten(2, (self.heads, -1)).transpose(1, 2)  # [rows, heads, length, head width]
            for part in (self.query(normed), *self.key_value(normed).chunk(2, dim=2))
        )
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        hidden = hidden + self.attention_out(attended.transpose(1, 2).flatten(2))
        return hidden + self.mlp(hidden)

    def folded(self) -> tuple[Linear, Linear, Linear, Linear]:
        """Return its layers for norms without weights: that of the scaled query, the key and the
        value together, the attention's output, and the MLP's two."""
        layers: Any = self.mlp
        (norm, up, _, down), query, out = layers, self.query, self.attention_out
        scale = (self.heads / query.in_features) ** 0.5
        weight = torch.cat([query.weight * scale, self.key_value.weight])
        bias = torch.cat([query.bias * scale, self.key_value.bias])
        return (
            _after(self.attention_norm, weight, bias),
            (out.weight, out.bias),
            _after(norm, up.weight, up.bias),
            (down.weight, down.bias),
        )


class Gpt(TokenModel, kind="gpt"):
    batch_size = 64

    def __init__(
        self, info: ModelInfo, tokenizer: Tokenizer, width: int, layers: int, heads: int
    ) -> None:
        super().__init__(info, tokenizer)
        self.add_drift_net()
        self.width = width
        self.head_count = heads
        self.learning_rate = min(0.25 / width, 8e-3)
        self.bin_embeddings = BinTable(tokenizer.in_use, width, std=0.2)
        self.positions = nn.Parameter(torch.randn(info.context_size * self.layout.size, width) / 4)
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(layers))
        self.norm = nn.LayerNorm(width)
        self.heads = BinHeads(tokenizer.in_use, width)
        self.end_head = nn.Linear(width, 1)
        nn.init.constant_(self.end_head.bias, -6.0)

    def forward(self, tokens: Tensor) -> Tensor:
        """Map tokens [rows, <= c*D] to the hidden states [rows, length, width] that heads read."""
        positions = torch.arange(tokens.shape[1], device=tokens.device)
        hidden = self.embed(self.embeddings(), tokens, positions)
        for block in self.blocks:
            hidden = block(hidden)
        return self.norm(hidden)

    def embeddings(self) -> Tensor:
        """Return each token's vector [D, V + 1, width]; zero for a blank or a reward-to-go."""
        return functional.pad(self.bin_embeddings()[:-1], (0, 0, 0, 1, 0, 1))

    def embed(self, embeddings: Tensor, tokens: Tensor, positions: Tensor) -> Tensor:
        """Map tokens [...] at their positions in the window to [..., width]."""
        index = positions % self.layout.size * embeddings.shape[1] + tokens
        hidden = functional.embedding(index, embeddings.flatten(0, 1))
        return hidden.float().add_(functional.embedding(positions, self.positions))

    def embed_all(self, length: int) -> Tensor:
        """Return every token's embedding at the first positions [length, V + 1, width]."""
        positions, tokens = (
            torch.arange(it, device=self.device) for it in (length, self.info.bins + 1)
        )
        return self.embed(self.embeddings(), tokens, positions[:, None]).detach()

    def folded_heads(self) -> list[Linear]:
        """Return each token's head and then the ending's, for a norm without weights."""
        heads = zip(self.heads.table(), self.heads.bias, strict=True)
        ending = self.end_head.weight, self.end_head.bias
        return [_after(self.norm, *it) for it in (*heads, ending)]

    def losses(self, batch: Batch) -> Tensor:
        size, length = self.layout.size, len(self.positions)
        hidden = self(batch.inputs.flatten(1)[:, :length]).unflatten(1, (-1, size))

        def by_slot(following: Tensor) -> Tensor:
            """Turn [rows, c, D, ...], where place i is about token i + 1, to [D, rows * c, ...]."""
            return following.flatten(0, 1).transpose(0, 1).roll(1, dims=0)

        targets, weights = (
            by_slot(part.flatten(1)[:, 1 : length + 1].unflatten(1, (-1, size)))
            for part in (batch.targets, batch.weights)
        )
        log_probs = self.heads(by_slot(hidden)).gather(2, targets[..., None])[..., 0]
        end = functional.binary_cross_entropy_with_logits(
            self.end_head(hidden[:, :, self.layout.reward_slot - 1])[..., 0].float(),
            batch.ends[:, :-1],
            weight=batch.weights[:, :-1, self.layout.reward_slot],
        )
        return torch.cat([-(log_probs * weights).mean(dim=1), end[None]])

    def next_log_probs(self, tokens: Tensor) -> Tensor:
        slot = tokens.shape[1] % self.layout.size
        logits = functional.linear(self(tokens)[:, -1], self.heads.table()[slot])
        return (logits + self.heads.bias[slot]).float().log_softmax(dim=1)

    def end_probability(self, tokens: Tensor) -> Tensor:
        return self.end_head(self(tokens)[:, -1])[:, 0].float().sigmoid()

    def decoder_bytes(self, max_rows: int, context_size: int) -> int:
        length = context_size * self.layout.size
        # For each token: its queries, keys and values, and one layer's activations.
        floats = self.width * (3 * len(self.blocks) + 12) + self.head_count * length
        tables = 6 * self.width * (self.info.bins + 1)  # Of what a token and its position decide.
        return 4 * length * (max_rows * floats + tables)
