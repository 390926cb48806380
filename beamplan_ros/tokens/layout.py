"""The one place that knows the token order."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TransitionLayout:
    """Token order in one transition: state, action, reward, reward-to-go."""

    state_dim: int
    action_dim: int

    @property
    def size(self) -> int:
        return self.state_dim + self.action_dim + 2

    @property
    def state_slots(self) -> slice:
        return slice(0, self.state_dim)

    @property
    def action_slots(self) -> slice:
        return slice(self.state_dim, self.reward_slot)

    @property
    def reward_slot(self) -> int:
        return self.state_dim + self.action_dim

    @property
    def value_slot(self) -> int:
        """Where the reward-to-go stands."""
        return self.reward_slot + 1


def window_start(length: int, transition_size: int, context_size: int) -> int:
    """Return where the window begins in `length` tokens: the oldest whole transitions leave."""
    begun = -(-length // transition_size)
    return max(begun - context_size, 0) * transition_size
