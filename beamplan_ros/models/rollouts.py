"""All that a search knows of a model.

No shape here depends on a tensor's values, so a search can be a CUDA graph. An *action* is what the
model chooses: the command itself or, for a position command, its increment.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from beamplan_ros.models.decoder import Continuations

# From states [rows, N], the last commands [rows, M] and actions [rows, M] to the commands sent.
Limit = Callable[[Tensor, Tensor, Tensor], Tensor]
# From states [rows, N] and the commands [rows, M] that led to them, to those [rows] that violate.
Violates = Callable[[Tensor, Tensor], Tensor]


class Caution(NamedTuple):
    """What `reward` pays at each step for leaving the logs, in the reward's unit."""

    action: float = 0.0  # For an action's negative log-probability, less that of the likeliest.
    std: float = 0.0  # For the log of the policy's standard deviation, beyond its typical value.
    error: float = 0.0  # For the dynamics' expected error, beyond its typical value.


class Options(NamedTuple):
    """What stays the same from one plan to the next."""

    max_rows: int
    context_size: int
    precision: str = "fp32"
    caution: Caution = Caution()
    limits_rate: bool = False  # If not, every row may take the same commands.


class Outcome(NamedTuple):
    """What follows from one command in each row [rows]."""

    reward: Tensor
    value: Tensor  # The reward-to-go, if the episode goes on.
    ending: Tensor  # The probability that it does not.
    penalty: Tensor | float = 0.0  # By `Caution.error`.


class Tick(NamedTuple):
    states: Tensor  # [rows, N], before the command.
    commands: Tensor  # [rows, M]
    context: Tensor  # [rows, k]: whatever else the model's `outcome` needs.

    def select(self, rows: Tensor) -> "Tick":
        return Tick(*(part.index_select(0, rows) for part in self))


class PlanDecoder(Continuations):
    """A plan token by token, from its first action on: all that `likelihood` needs."""

    @abstractmethod
    def ticks(self, rows: Tensor, tokens: Tensor) -> list[Tick]:
        """Return the ticks of the finished `rows` [kept], whose tokens are [kept, steps, D].

        The first state's tokens are zeros. Afterwards the rollouts hold those rows' last states.
        """


class Rollouts(ABC):
    """A batch of futures under one model. A tick is `act` and then `advance`."""

    states: Tensor  # [rows, N]: the newest.
    commands: Tensor  # [rows, M]: the last.

    @abstractmethod
    def start(self, window: Tensor, limit: Limit) -> None:
        """Become one row, at the end of a window from `Model.window_of`."""

    def correct(self, correction: Tensor) -> None:
        """Add weights [Model.correction_size, N] to the dynamics, until the next `start`."""
        return

    @abstractmethod
    def select(self, rows: Tensor) -> None:
        """Keep `rows` [kept], in that order, at any moment. A row may be named many times."""

    @abstractmethod
    def propose(self, parents: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Select `parents` [rows], and draw for each an action [rows, M] as the logs would.

        noise: [rows, M], uniform in [0, 1). Row 0 takes the behaviour policy's own choice. Also
        return each action's penalty [rows] by `Caution`. `act` follows, with those actions.
        """

    @abstractmethod
    def act(self, commands: Tensor) -> Tick:
        """Send commands [rows, M]."""

    @abstractmethod
    def outcome(self, tick: Tick) -> Outcome:
        """Return that of any rows of earlier ticks. Few ticks need one, so `act` leaves it out."""

    @abstractmethod
    def advance(self) -> None:
        """Move `states` on to the likeliest that follow those commands."""

    @abstractmethod
    def decoder(self, forced: Tensor, violates: Violates | None) -> PlanDecoder:
        """Go on from the one row by tokens. A hypothesis ends where it violates, unless all do.

        forced: [ticks, M], the first commands. Only a model whose states are binned is given any.
        """
