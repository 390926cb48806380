"""Robots that do not rest under a command of zero, and logs of them."""

import numpy as np

GRAVITY = 9.81
HOVER = 0.5


class Drone:
    """In a vertical plane: x, z, their speeds and the pitch, under a pitch and a thrust."""

    dt = 0.05

    def __init__(self):
        self.state = np.zeros(5)

    def step(self, command):
        *_, vx, vz, pitch = self.state
        lift = GRAVITY * command[1] / HOVER * np.array([np.sin(pitch), np.cos(pitch)])
        acceleration = lift - [0, GRAVITY] - 0.25 * np.array([vx, vz])
        self.state = self.state + self.dt * np.r_[vx, vz, acceleration, (command[0] - pitch) / 0.15]

    def pilot(self, target):
        forward, up = 1.8 * ((target - self.state[:2]).clip(-1.5, 1.5) - self.state[2:4]) / GRAVITY
        return np.array([forward, HOVER * (1 + up)])


class Balancer:
    """A pole on wheels: the position, the speed, the tilt and its rate, under an acceleration."""

    dt = 0.02

    def __init__(self):
        self.state = np.zeros(4)

    def step(self, command):
        _, speed, tilt, rate = self.state
        falling = (GRAVITY * np.sin(tilt) - command[0] * np.cos(tilt)) / 0.6
        self.state = self.state + self.dt * np.array([speed, command[0], rate, falling])

    def pilot(self, target):
        error = np.clip(self.state[0] - target[0], -1.5, 1.5)
        return np.array([np.r_[error, self.state[1:]] @ [2, 3.2, 32, 7]])


def piloted(robot, ticks, tremor):
    """Return states and commands, from one random target to the next."""
    random, rows, wobble = np.random.default_rng(0), [], 0.0
    for tick in range(ticks):
        if tick % 120 == 0:
            target = random.uniform(-2, 2, 2)
        wobble = 0.85 * wobble + random.normal(0, tremor)
        rows.append((robot.state, robot.pilot(target) + wobble))
        robot.step(rows[-1][1])
    return rows
