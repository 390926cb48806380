"""A differential-drive base of a TurtleBot3 Burger's size, and a driver to record it with."""

import math
from collections import deque
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import gymnasium
import numpy as np

TOP_SPEEDS = np.array([0.22, 1.5])  # Forward in m/s, and turning in rad/s.
RADIUS = 0.105
_WHEEL_RADIUS, _TRACK = 0.033, 0.16
_NOISE = np.array([3e-4, 3e-4, 1e-3, 0.03, 0.03])  # Of x, y, the heading and the wheels' speeds.
_SUBSTEPS = 5
_ARRIVED, _ARRIVED_TURN, _RESTING_TICKS = 0.05, 0.15, 10


class Base(gymnasium.Env):
    """Observes x, y, the heading's cosine and sine, the speed, the turn rate and both wheels'.

    lag: the motors' time constant in seconds. delay: ticks before they get a command.
    weak_wheel: the share of its commanded speed that the left wheel lacks.
    """

    dt = 0.1

    def __init__(
        self, lag: float = 0.2, delay: int = 0, weak_wheel: float = 0.02, pace: float = 1.0
    ) -> None:
        self.lag = lag
        self.strengths = np.array([1 - weak_wheel, 1])  # Of the left wheel and the right.
        self.top_speeds = TOP_SPEEDS * [pace, 1]
        self.action_space = gymnasium.spaces.Box(
            -self.top_speeds, self.top_speeds, dtype=np.float64
        )
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (8,), np.float64)
        self.pose = np.zeros(3)
        self._wheels = np.zeros(2)
        self._commands = deque([np.zeros(2)] * delay)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        self._commands.append(np.clip(action, -self.top_speeds, self.top_speeds))
        forward, turn = self._commands.popleft()
        wanted = (forward + np.array([-1, 1]) * turn * _TRACK / 2) / _WHEEL_RADIUS * self.strengths
        dt = self.dt / _SUBSTEPS
        for _ in range(_SUBSTEPS):
            self._wheels += (wanted - self._wheels) * -math.expm1(-dt / self.lag)
            speed, turn_rate = _twist(self._wheels)
            heading = self.pose[2] + turn_rate * dt / 2
            self.pose += dt * np.array(
                [speed * math.cos(heading), speed * math.sin(heading), turn_rate]
            )
        return self._observe(), 0.0, False, False, {}

    def _observe(self) -> np.ndarray:
        sensed = np.append(self.pose, self._wheels) + self.np_random.normal(0, _NOISE)
        (x, y, heading), wheels = np.split(sensed, [3])
        return np.array([x, y, math.cos(heading), math.sin(heading), *_twist(wheels), *wheels])


def _twist(wheels: np.ndarray) -> tuple[float, float]:
    left, right = wheels * _WHEEL_RADIUS
    return (left + right) / 2, (right - left) / _TRACK


class Turtlebot(Base):
    """An episode is a goal, which earns 1 once the base rests there. The next starts from there."""

    most_ticks = 400
    goal: tuple[float, ...]  # x, y and perhaps a heading.

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        observation, info = super().reset(seed=seed)
        self._ticks = self._resting_ticks = 0
        self.goal = self._next_goal()
        return observation, info

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        observation, *_ = super().step(action)
        errors = self.pose[: len(self.goal)] - self.goal
        turned = all(abs(math.remainder(it, math.tau)) < _ARRIVED_TURN for it in errors[2:])
        arrived = turned and math.hypot(*errors[:2]) < _ARRIVED
        rests = arrived and abs(_twist(self._wheels)[0]) < 0.02
        self._ticks = self._ticks + 1
        self._resting_ticks = rests * (self._resting_ticks + 1)
        done = bool(self._resting_ticks >= _RESTING_TICKS)
        return observation, float(done), done, self._ticks >= self.most_ticks, {}

    def _next_goal(self) -> tuple[float, ...]:
        distance, direction = self.np_random.uniform([1, -math.pi], [2, math.pi])
        x, y, _ = self.pose
        return x + distance * math.cos(direction), y + distance * math.sin(direction)


def _wall(*corners: tuple[float, float]) -> np.ndarray:
    """Return overlapping posts [K, 3] along a line with these corners."""
    pieces = [np.linspace(*ends, round(math.dist(*ends) / 0.03)) for ends in pairwise(corners)]
    return np.insert(np.vstack(pieces), 2, 0.04, axis=1)


class Navigation(Turtlebot):
    """The goals lie on either side of a room, with a dead end between. Touching anything fails."""

    most_ticks = 600
    laser_mount = (-0.032, 0.0, 0.0)  # x, y and yaw on the base.
    laser_range = (0.08, 3.5)
    walls = np.array([2.0, 1.4])  # From the room's centre, along x and y.
    posts = np.vstack(  # x, y and radius.
        [
            _wall((-0.4, 0.6), (0.5, 0.6), (0.5, -0.6), (-0.4, -0.6)),
            [[-1.0, -0.95, 0.12], [1.05, 0.95, 0.12]],
        ]
    )

    def __init__(self) -> None:
        super().__init__()
        self.pose[0] = -1.5

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        outcome = super().step(action)
        to_posts = np.hypot(*(self.posts[:, :2] - self.pose[:2]).T) - self.posts[:, 2]
        if min(*to_posts, *(self.walls - np.abs(self.pose[:2]))) < RADIUS:
            self.pose[:], self._wheels[:] = (-1.5, 0, 0), 0
            return outcome[0], 0.0, True, False, {}
        return outcome

    def ranges(self, beams: int = 360) -> np.ndarray:
        """Return the laser's ranges [beams] over a turn from its own x axis, as in REP 117."""
        (x, y, heading), (mount_x, mount_y, mount_yaw) = self.pose, self.laser_mount
        origin = complex(x, y) + complex(mount_x, mount_y) * np.exp(1j * heading)
        rays = np.exp(1j * (heading + mount_yaw + math.tau * np.arange(beams) / beams))
        # Each post's centre as seen along each ray: how far ahead, and how far to the side.
        seen = (self.posts[:, :1] + 1j * self.posts[:, 1:2] - origin) / rays
        half_chords = np.square(self.posts[:, 2:]) - np.square(seen.imag)
        hits = np.where(
            (half_chords > 0) & (seen.real > 0), seen.real - np.sqrt(half_chords.clip(0)), np.inf
        )
        along = np.array([rays.real, rays.imag]) + 1e-12
        to_walls = (np.sign(along) * self.walls[:, None] - [[origin.real], [origin.imag]]) / along
        ranges = np.vstack([hits, to_walls]).min(axis=0) + self.np_random.normal(0, 0.003, beams)
        return np.select(
            [ranges < self.laser_range[0], ranges > self.laser_range[1]], [-np.inf, np.inf], ranges
        )

    def _next_goal(self) -> tuple[float, ...]:
        side = -np.sign(self.pose[0])
        return 1.5 * side, self.np_random.uniform(-0.8, 0.8), math.pi * (side < 0)


def joystick(base: Base, ticks: int, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Drive with no aim, as a person does to record a base. Yield observations and commands."""
    random, (observation, _) = np.random.default_rng(seed), base.reset(seed=seed)
    stick, wanted, left = np.zeros(2), np.zeros(2), 0
    for _ in range(ticks):
        if left == 0:
            left = int(random.integers(5, 40))
            wanted = random.uniform([-0.6, -1.1], [1.3, 1.1]).clip(-1, 1)
            wanted *= random.random(2) > 0.25
        stick += 0.4 * (wanted - stick) + random.normal(0, 0.02, 2) * (wanted != 0)
        command, left = stick.clip(-1, 1) * base.top_speeds * (np.abs(stick) > 0.02), left - 1
        yield observation, command
        observation, *_ = Base.step(base, command)
