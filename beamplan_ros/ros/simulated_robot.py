"""A Gymnasium task as a robot: endless episodes, and observations as the mapping's messages."""

import math
import re
from typing import Any

import numpy as np

from beamplan_ros.config.fields import Field
from beamplan_ros.config.mapping import Mapping
from beamplan_ros.config.parameters.nodes import SimulatorParameters
from beamplan_ros.errors import InputError
from beamplan_ros.ros.node_utils import message_class
from beamplan_ros.sim import register_robots


class Task:
    """An episode that ends is followed by the next at once."""

    observation: np.ndarray
    action: np.ndarray  # Applied at every step until it is replaced.
    earned: float  # So far in this episode.

    def __init__(self, parameters: SimulatorParameters) -> None:
        self._env = _make_env(parameters.env)
        self._seed = parameters.seed
        self.robot = self._env.unwrapped
        if hasattr(self.robot, "laser_mount") and not isinstance(parameters.scan_mount, str):
            if len(parameters.scan_mount) != 3:
                raise InputError("scan_mount must be three finite numbers: x, y and yaw.")
            self.robot.laser_mount = parameters.scan_mount
        time_step = getattr(self.robot, "dt", 0.0)
        if not (parameters.control_rate or time_step):
            raise InputError(f"{parameters.env} states no time step. Set control_rate.")
        self.period_ns = round(1e9 / (parameters.control_rate or 1 / time_step))
        self.action_dim: int = self._env.action_space.shape[0]
        self.returns: list[float] = []
        self._begin_episode()

    def step(self) -> tuple[float, bool]:
        """Apply `action`. Return the reward, and whether a new episode has begun."""
        space = self._env.action_space
        action = np.clip(self.action, space.low, space.high).astype(space.dtype)
        self.observation, reward, terminated, truncated, _ = self._env.step(action)
        self.earned += float(reward)
        if terminated or truncated:
            self.returns.append(self.earned)
            self._begin_episode()
        return float(reward), terminated or truncated

    def _begin_episode(self) -> None:
        self.observation, _ = self._env.reset(seed=self._seed + len(self.returns))
        self.action = getattr(self.robot, "held_command", np.zeros(self.action_dim))
        self.earned = 0.0


def _make_env(name: str) -> Any:
    try:
        import gymnasium
    except ImportError:
        raise InputError("The simulator needs Gymnasium: pip install gymnasium") from None
    register_robots()
    try:
        env = gymnasium.make(name, disable_env_checker=True)
    except (gymnasium.error.Error, ImportError) as error:
        raise InputError(f"Cannot make the task '{name}': {error}") from None
    for space in (env.observation_space, env.action_space):
        if not (isinstance(space, gymnasium.spaces.Box) and len(space.shape) == 1):
            raise InputError(f"{name} has the space {space}. It must be a continuous vector.")
    return env


def _quaternion(path: Field) -> str | None:
    """The field whose yaw this is."""
    return path.text[4:-1].strip() if path.text.startswith("yaw(") else None


class Sensors:
    """The mapping run backwards: value i of an observation is value i of `state`."""

    def __init__(self, mapping: Mapping, observation: np.ndarray) -> None:
        self._inputs = [(source, message_class(source.type)) for source in mapping.inputs]
        self._names = mapping.formulas.state_names(len(observation))
        if len(self._names) != len(observation):
            raise InputError(f"`state` must list the task's {len(observation)} observed values.")
        sines = (re.fullmatch(r"sin\((\w+)\)", name) for name in self._names)
        self._angles = [sine[1] for sine in sines if sine and f"cos({sine[1]})" in self._names]
        for source in mapping.inputs:
            for name, path in source.signals.items():
                if name not in self._names + self._angles or not (
                    path.is_settable or _quaternion(path)
                ):
                    raise InputError(
                        f"The simulator cannot produce the signal '{name}'. It must be a plain "
                        "field, a joint's or a yaw, and stand in `state` alone or as cos and sin."
                    )
        self.messages(observation, None)

    def messages(self, observation: np.ndarray, stamp: Any) -> list[Any]:
        """One message for each of the mapping's inputs."""
        values = dict(zip(self._names, observation.tolist(), strict=True))
        for name in self._angles:
            values[name] = math.atan2(values[f"sin({name})"], values[f"cos({name})"])
        messages = []
        for source, kind in self._inputs:
            message = kind()
            if stamp is not None and hasattr(message, "header"):
                message.header.stamp = stamp
            if hasattr(message, "child_frame_id"):
                message.header.frame_id = "odom"
                message.child_frame_id = "base_link"
            if not source.signals:
                message.data = observation.tolist()
            # By path, so that position and velocity name their joints in the same order.
            for name, path in sorted(source.signals.items(), key=lambda item: item[1].text):
                if quaternion := _quaternion(path):
                    Field(f"{quaternion}.z").write(message, math.sin(values[name] / 2))
                    Field(f"{quaternion}.w").write(message, math.cos(values[name] / 2))
                else:
                    path.write(message, values[name])
            messages.append(message)
        return messages
