"""Robots that do not soon rest under a command of zero, and logs of them."""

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


class Boat:
    """x, y, the heading's cosine and sine, and three speeds, under a thrust and a torque.

    It coasts for a minute.
    """

    dt = 0.1

    def __init__(self):
        self.state = np.array([0, 0, 1, 0, 0, 0, 0], float)

    def step(self, command):
        (thrust, torque), (*_, cos, sin, surge, sway, turn) = np.clip(command, -1, 1), self.state
        changes = 0.4 * thrust - surge / 40 + sway * turn, -sway / 0.7 - surge * turn
        speeds = self.state[4:] + self.dt * np.array([*changes, 1.2 * torque - turn / 0.8])
        heading = complex(cos, sin) * np.exp(1j * self.dt * speeds[2])
        moved = self.dt * complex(*speeds[:2]) * complex(cos, sin)
        place = self.state[:2] + np.array([moved.real, moved.imag])
        self.state = np.r_[place, heading.real, heading.imag, speeds]

    def pilot(self, target):
        ahead = complex(*(3 * target - self.state[:2])) / complex(*self.state[2:4])
        speed = np.clip(ahead.real / 3, -0.2, 0.9)
        return np.clip([2 * (speed - self.state[4]), np.angle(ahead) - self.state[6]], -0.8, 0.8)


class Truck:
    """x, y, the heading's cosine and sine, the speed and the turn rate, under those two.

    Its acceleration is limited, which its pilot seldom meets at speed.
    """

    dt = 0.02
    braking = 0.6

    def __init__(self):
        self.state = np.array([0, 0, 1, 0, 0, 0], float)

    def step(self, command):
        *_, cos, sin, speed, turn = self.state
        acceleration = np.clip((command[0] - speed) / 0.4, -self.braking, self.braking)
        heading = complex(cos, sin) * np.exp(1j * self.dt * turn)
        changes = [speed * cos, speed * sin, 0, 0, acceleration, (command[1] - turn) / 0.3]
        self.state = self.state + self.dt * np.array(changes)
        self.state[2:4] = heading.real, heading.imag

    def pilot(self, target):
        ahead = complex(*(3 * target - self.state[:2])) / complex(*self.state[2:4])
        return np.clip([ahead.real / 1.5, 1.5 * np.angle(ahead)], [-0.3, -1.2], 1.2)


def piloted(robot, ticks, tremor, ticks_a_target=120):
    """Return states and commands, from one random target to the next."""
    random, rows, wobble = np.random.default_rng(0), [], 0.0
    for tick in range(ticks):
        if tick % ticks_a_target == 0:
            target = random.uniform(-2, 2, 2)
        wobble = 0.85 * wobble + random.normal(0, tremor)
        rows.append((robot.state, robot.pilot(target) + wobble))
        robot.step(rows[-1][1])
    return rows
