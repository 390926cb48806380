"""A three-joint arm under position control, and demonstrations of one pick and place."""

from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

HOME = np.array([0.0, -1.2, 1.4])  # Pan, lift and elbow, in radians.
# Above the part, on it, lifted, above the tray, and in it.
WAYPOINTS = np.array(
    [[-0.7, -0.8, 1.1], [-0.7, -0.5, 1.0], [-0.5, -1.0, 1.15], [0.6, -0.9, 1.3], [0.7, -0.55, 1.25]]
)
_GRASP = 1
_FREQUENCY, _DAMPING = 20.0, 0.9  # Of the servos, in rad/s and as a ratio.
_NOISE = np.repeat([1e-4, 3e-3], 3)
_SUBSTEPS = 10
_NEAR, _RESTING_TICKS = 0.05, 10
_BRAKED_TICKS = 3  # After a reset, while commands for the old pose may still be on their way.


class Arm(gymnasium.Env):
    """Observes the joints' positions and speeds. It earns 1 by visiting the part, then the tray."""

    dt = 0.05
    most_ticks = 500
    held_command: np.ndarray  # What its controller holds until it is told otherwise.

    def __init__(self) -> None:
        self.action_space = gymnasium.spaces.Box(-np.pi, np.pi, (3,), np.float64)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (6,), np.float64)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.joints = HOME + self.np_random.uniform(-0.15, 0.15, 3)
        self._speeds = np.zeros(3)
        self.held_command = self.joints.copy()
        self._ticks = 0
        self._resting_ticks = 0
        self._has_grasped = False
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        self._ticks = self._ticks + 1
        dt = self.dt / _SUBSTEPS
        if self._ticks > _BRAKED_TICKS:
            self.held_command = np.array(action)
        for _ in range(_SUBSTEPS):
            pull = _FREQUENCY * (self.held_command - self.joints) - 2 * _DAMPING * self._speeds
            self._speeds += dt * _FREQUENCY * pull
            self.joints += dt * self._speeds
        is_near = np.abs(WAYPOINTS - self.joints).max(axis=1) < _NEAR
        self._has_grasped |= is_near[_GRASP]
        rests = is_near[-1] and np.abs(self._speeds).max() < 0.02
        self._resting_ticks = rests * (self._resting_ticks + 1)
        done = bool(self._resting_ticks >= _RESTING_TICKS)
        reward = float(done and self._has_grasped)
        return self._observe(), reward, done, self._ticks >= self.most_ticks, {}

    def _observe(self) -> np.ndarray:
        return np.append(self.joints, self._speeds) + self.np_random.normal(0, _NOISE)


def demonstration(arm: Arm, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Move through the waypoints, with a person's pauses. Yield observations and commands."""
    random, (observation, _) = np.random.default_rng(seed), arm.reset(seed=seed)
    commands, top_speed = [arm.held_command] * random.integers(5, 15), random.uniform(0.35, 0.45)
    for index, waypoint in enumerate(WAYPOINTS):
        exact = index in (_GRASP, len(WAYPOINTS) - 1)
        start, end = commands[-1], waypoint + random.normal(0, 0.005 if exact else 0.03, 3)
        seconds = max(0.8, np.pi / 2 * np.abs(end - start).max() / top_speed)
        shares = (1 - np.cos(np.linspace(0, np.pi, round(seconds / arm.dt))[1:])) / 2
        commands += [
            *(start + shares[:, None] * (end - start)),
            *[end] * exact * random.integers(10, 25),
        ]
    for command in commands:
        yield observation, command
        observation, *_ = arm.step(command)
