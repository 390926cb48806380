"""The rolling window as `compact` carries it: one row of numbers."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

REMEMBERED_COMMANDS = 3  # Enough to learn a motor's lag and a command's delay.


@dataclass(frozen=True)
class WindowLayout:
    """A row [W] holds the state, its last `memory` changes and the last commands, newest first.

    Where the past is shorter than that, its oldest entry is repeated.
    """

    state_dim: int
    action_dim: int
    memory: int
    context_size: int

    @property
    def commands(self) -> int:
        return min(REMEMBERED_COMMANDS, self.context_size - 1)

    @property
    def past(self) -> int:
        """How many finished transitions a whole row draws on."""
        return max(self.memory, self.commands)

    @property
    def observed(self) -> int:
        """The length of the state and its changes, with which a row begins."""
        return self.state_dim * (1 + self.memory)

    @property
    def size(self) -> int:
        return self.observed + self.commands * self.action_dim

    def state(self, rows: Tensor) -> Tensor:
        return rows[..., : self.state_dim]

    def last_command(self, rows: Tensor) -> Tensor:
        return rows[..., self.observed : self.observed + self.action_dim]

    def build(self, states: np.ndarray, commands: np.ndarray, known: np.ndarray) -> np.ndarray:
        """Return rows [n, W] from states [n, past + 1, N] and the commands [n, past, M] between.

        Both run from the newest back. `known` [n] counts the finished transitions that are real.
        With none, the state is taken to be steady and the first command to have held all along.
        """
        back = np.minimum(np.arange(self.past), np.maximum(known - 1, 0)[:, None])
        rows = np.arange(len(known))[:, None]
        changes = (states[:, :-1] - states[:, 1:]) * (known > 0)[:, None, None]
        parts = [
            states[:, :1],
            changes[rows, back[:, : self.memory]],
            commands[rows, back[:, : self.commands]],
        ]
        return np.hstack([part.reshape(len(known), -1) for part in parts], dtype=np.float32)

    def row(self, states: list[np.ndarray], commands: list[np.ndarray]) -> np.ndarray:
        """As `build`, but quicker for one row [W], whose past is all real."""
        ages = [min(age, len(commands) - 1) for age in range(self.past)]
        changes = [states[age] - states[age + 1] for age in ages[: self.memory]]
        return np.concatenate(
            [states[0], *changes, *(commands[it] for it in ages[: self.commands])]
        )

    def slide(self, rows: Tensor, command: Tensor, change: Tensor, context_size: int) -> Tensor:
        """Return rows [n, W] a tick later, after a command [n, M] and a change [n, N] of state."""
        parts = [self.state(rows) + change]
        for newest, start, count in (
            (change, self.state_dim, self.memory),
            (command, self.observed, self.commands),
        ):
            size, seen = newest.shape[1], min(count, context_size - 1)
            entries = [newest, rows[:, start : start + (seen - 1) * size]][:seen]
            parts += entries + [entries[-1][:, -size:] for _ in range(count - seen)]
        return torch.cat(parts, dim=1)
