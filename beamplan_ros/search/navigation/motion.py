"""How a base can move, by the model alone. Nothing is assumed of what a command means."""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import permutations
from typing import NamedTuple

import numpy as np
import torch

from beamplan_ros.models.model import Model
from beamplan_ros.models.rollouts import Options
from beamplan_ros.search import constants
from beamplan_ros.search.backends.decoders import fastest_rollouts
from beamplan_ros.search.plan import ActionRange, heading_of

_STARTS = 7  # Random states, from which each action is tried.
_LOGGED = 8  # Logged actions that are tried too, since a car turns only while it drives.
_UNMOVED = 0.002  # Of a value's range. The actions have nothing to do with one that they move less.
_MEASURED_TICKS = 3  # The last of a held action, over which its velocity is taken.
_TRIED_HEADINGS = (0.0, 1.3, 2.6, -2.4, -1.1)
_CREEP_HEADINGS = 64
_MOST_LASTING = 8  # State values among which a heading is looked for, pair by pair.


class Primitives(NamedTuple):
    """Logged actions, each held until the base has got up to speed."""

    heading: list[int]  # Its place in the state: as a cosine and a sine, as an angle, or none.
    actions: np.ndarray  # [P, M]
    twists: np.ndarray  # [P, 3]: x, y and yaw in a tick, in the base's own frame.
    rarity: np.ndarray  # [2, M]: the price in ticks of a unit of each action, below and above zero.

    @property
    def top_speed(self) -> float:
        return float(np.hypot(*self.twists[:, :2].T).max())

    @property
    def pivot(self) -> float:
        """How far behind its position the base turns. A skid-steered one or a car may."""
        _, sideways, turns = self.twists.T
        return float(sideways @ turns / max(turns @ turns, 1e-18))

    @property
    def is_holonomic(self) -> bool:
        """Whether it moves along both of its axes, either way, with no turn."""
        velocities = self.twists[:, :2] - self.twists[:, 2:] * [0, self.pivot]
        slowest = np.min([velocities.max(axis=0), -velocities.min(axis=0)])
        return bool(slowest > constants.SIDEWAYS * self.top_speed)

    @property
    def prices(self) -> np.ndarray:
        """What a tick of each costs [P], in ticks."""
        sizes = np.stack([-self.actions, self.actions], axis=1).clip(min=0)
        return 1 + (sizes * self.rarity).sum(axis=(1, 2))


class Motion:
    @torch.no_grad()
    def __init__(
        self, model: Model, position: list[int], named_heading: list[int], action_range: ActionRange
    ) -> None:
        """position: the indices of x and y in the state."""
        self._model = model
        self._position = position
        # Here, actions count from the neutral one.
        self._pool = pool = (model.logged_actions - model.neutral).cpu().numpy()
        self._action_range = np.array(action_range) - model.profile.neutral
        info = model.info
        # [2 * M + 1, M]: each action at its least, then each at its greatest, and last none.
        least, greatest = pool.min(axis=0).clip(max=0), pool.max(axis=0).clip(min=0)
        self._extremes = np.vstack([np.diag(least), np.diag(greatest), np.zeros_like(least)])
        tried = np.vstack([pool[:_LOGGED], self._extremes])
        rows = len(tried) if model.profile.binned_states else len(self._held_actions())
        self._rollouts = fastest_rollouts(model, Options(rows, info.context_size))

        # A speed is a value in which an action leaves no lasting difference. A pose keeps one.
        low, high = np.subtract([info.state_min, info.state_max], model.profile.origin)
        starts = np.random.default_rng(0).uniform(low, high, (_STARTS, len(low)))
        driven, resting = constants.PROBING_TICKS, constants.SETTLING_TICKS
        runs = np.array([self._hold(it, tried, driven, resting) for it in starts])
        differences = np.abs(runs - runs[:, :, -1:]).max(axis=2)  # [starts, ticks, N]
        # Medians, since a model may run away from a state that no robot is ever in.
        last, peak = np.median([differences[:, -1], differences.max(axis=1)], axis=1)
        self._settles = (last < constants.SETTLED * peak) | (peak < _UNMOVED * (high - low))
        self._settles[position] = False
        starts = np.where(self._settles, np.clip(0, low, high), starts)
        ends = [self._hold(it, self._extremes[-1:], resting)[-1, 0] for it in starts]
        self._rest = np.median(ends, axis=0)

        steers = np.logical_and(model.profile.dynamics_inputs, ~self._settles)
        lasting = [it for it in np.flatnonzero(steers).tolist() if it not in position]
        self._heading_clues = named_heading, lasting
        self.takes_primitives = not (model.profile.binned_states or any(model.profile.relative))
        # The speeds of a robot that coasts last too. They are all that is not its heading.
        if not model.profile.stop_ticks:
            self._rest[lasting] = np.clip(0, low, high)[lasting]
            if self.takes_primitives and self.primitives:
                self._settles[[it for it in lasting if it not in self.primitives.heading]] = True

    @cached_property
    @torch.no_grad()
    def primitives(self) -> Primitives | None:
        """None unless the robot moves alike whichever way it faces."""
        actions = self._held_actions()
        for heading in self._possible_headings(*self._heading_clues):
            tried = np.array([self._twists(heading, it, actions) for it in _TRIED_HEADINGS])
            found = Primitives(heading, actions, np.median(tried, axis=0), self._rarity())
            differences = np.linalg.norm((tried - found.twists)[..., :2], axis=2)
            fast = np.hypot(*found.twists[:, :2].T) >= found.top_speed / 2
            if differences[:, fast].mean() < constants.MOVES_ALIKE * found.top_speed:
                return found
        return None

    def action_bounds(self, state: np.ndarray, sectors: np.ndarray) -> np.ndarray:
        """Return the least and the greatest action [2, M] that keep out of blind sectors [K, 2].

        They hold for a whole plan from the state [N], since the laser turns with the base. So a
        base may turn round and drive on, and may not reverse. One that coasts may brake.
        """
        # From rest, or a turn would seem to move a driving base sideways.
        start = np.where(self._settles, self._rest, state)
        places = self._places(start, self._extremes)
        moves = places[:, :-1] - places[:, -1:]  # [ticks, 2 * M]
        travels = np.abs(moves[-1]) > constants.TRAVELS * np.abs(moves[-1]).max()
        first, width = sectors.T
        turned = (np.angle(moves[-1])[:, None] + constants.CONE - first) % math.tau
        barred = travels & (turned < width + 2 * constants.CONE).any(axis=1)
        profile, shares = self._model.profile, np.zeros(len(barred))
        if not profile.stop_ticks:  # So much of an action as would take its speed away, at most.
            coasting = np.diff(self._places(state, self._extremes[-1:])[-2:, 0])
            with np.errstate(all="ignore"):
                shares = np.nan_to_num(-(coasting / (moves[-1] - moves[-2])).real).clip(0, 1)
        allowed = profile.neutral + (shares * self._extremes[:-1].sum(axis=1)).reshape(2, -1)
        return np.where(barred.reshape(2, -1), allowed, [[-np.inf], [np.inf]])

    def in_any_direction(self, heading: list[int]) -> Primitives:
        """Return those of a point that slides and turns at the robot's typical speeds.

        They show a robot that has none of its own the way round obstacles, and no manoeuvre.
        """
        steps, size = np.array(self._model.profile.typical_step), self._pool.shape[1]
        angles = np.linspace(0, math.tau, constants.HEADINGS, endpoint=False)
        slides = np.c_[np.cos(angles), np.sin(angles), 0 * angles] * steps[self._position].max()
        turns = np.outer([-1, 1], [0, 0, steps[heading].max(initial=0)])
        twists = np.vstack([slides, turns])
        return Primitives(heading, np.zeros((len(twists), size)), twists, np.zeros((2, size)))

    @torch.no_grad()
    def creep(self, heading: list[int]) -> np.ndarray:
        """Return the change [headings, N] in a tick that the model predicts for a base at rest.

        Only so much of it is returned as lies within the model's error, since more may be real.
        """
        profile, size = self._model.profile, self._pool.shape[1]
        angles = np.linspace(0, math.tau, _CREEP_HEADINGS, endpoint=False)
        starts = np.array([self._at_rest(heading, it) for it in angles])
        states = self._hold(starts, np.zeros((len(starts), size)), 2 * profile.stop_ticks)
        error = np.multiply(profile.typical_errors or 0, profile.typical_step) * ~self._settles
        return (states[-1] - states[-2]).clip(-error, error)

    def _places(self, state: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Return the positions [ticks, rows], as complex numbers, under actions [rows, M]."""
        states = self._hold(state, actions, constants.PROBING_TICKS)
        return states[..., self._position] @ np.array([1, 1j])

    def _possible_headings(self, named: list[int], lasting: list[int]) -> Iterator[list[int]]:
        """Yield where in the state it may be, given the values that actions leave changed."""
        profile = self._model.profile
        if profile.stop_ticks:
            yield from (it for it in (named or lasting, lasting[::-1]) if len(it) <= 2)
        elif named:
            yield named
        elif len(lasting) <= _MOST_LASTING:
            still = constants.MOVES_ALIKE * np.take(profile.typical_step, self._position).max()
            # A velocity or a tilt moves the robot by itself, and a heading does not.
            for heading in map(list, [*permutations(lasting, 1), *permutations(lasting, 2)]):
                if np.hypot(*self._twists(heading, 1.0, self._extremes[-1:])[0, :2]) < still:
                    yield heading

    def _at_rest(self, heading: list[int], angle: float) -> np.ndarray:
        state = self._rest + self._model.profile.origin
        state[heading] = ([], [angle], [math.cos(angle), math.sin(angle)])[len(heading)]
        return state - self._model.profile.origin

    def _held_actions(self) -> np.ndarray:
        """The logged ones [P, M], and each of them with one value at zero or with one alone."""
        unit = np.eye(self._pool.shape[1])
        kept = np.unique(np.vstack([unit.sum(axis=0), unit, 1 - unit]), axis=0)
        actions = (kept[:, None] * self._pool).reshape(-1, len(unit))
        return actions.clip(*self._action_range)

    def _twists(self, heading: list[int], angle: float, actions: np.ndarray) -> np.ndarray:
        profile = self._model.profile
        ticks = int(np.clip(profile.stop_ticks, *constants.HELD_TICKS))
        states = self._hold(self._at_rest(heading, angle), actions, ticks)
        states = states[-_MEASURED_TICKS - 1 :] + np.array(profile.origin)
        angles = np.unwrap(heading_of(states, heading), axis=0)
        steps = np.diff(states[..., self._position] @ np.array([1, 1j]), axis=0)
        own = (steps * np.exp(-0.5j * (angles[1:] + angles[:-1]))).mean(axis=0)
        return np.column_stack([own.real, own.imag, np.diff(angles, axis=0).mean(axis=0)])

    def _rarity(self) -> np.ndarray:
        """An action's sign is priced by the logarithm of how much less often the logs used it."""
        sizes = np.array([-self._pool, self._pool]).clip(min=0)
        largest = sizes.max(axis=1).clip(min=1e-9)
        shares = (sizes > constants.IN_USE * largest.max(axis=0)).mean(axis=1).clip(min=1e-9)
        logs = np.log(np.maximum(shares[::-1], constants.USUAL_SHARE) / shares)
        return (logs - constants.AS_USUAL).clip(0, constants.RAREST) / largest

    def _hold(
        self, state: np.ndarray, actions: np.ndarray, ticks: int, resting: int = 0
    ) -> np.ndarray:
        """Return the states [ticks + resting, rows, N] as actions [rows, M] are held, then not.

        state: [N]. `compact` also takes one for each row.
        """
        model, rollouts, profile = self._model, self._rollouts, self._model.profile
        starts = np.atleast_2d(state)
        rests = profile.paired_command(starts + profile.origin) * profile.relative + profile.neutral
        windows = [
            model.window_of(start, (), rest, model.info.context_size)
            for start, rest in zip(starts, rests, strict=True)
        ]
        held = model.logged_actions.new_tensor(actions)
        rollouts.start(held.new_tensor(np.squeeze(windows)), model.unlimited)
        rollouts.select(torch.arange(len(held), device=held.device) % len(starts))
        states = []
        for tick in range(ticks + resting):
            rollouts.act(
                model.commands_of(rollouts.commands, model.neutral + held * (tick < ticks))
            )
            rollouts.advance()
            states.append(rollouts.states)
        return torch.stack(states).cpu().numpy()
