"""Rigid transforms between frames."""

import math
from typing import Any, NamedTuple

import numpy as np


class Transform(NamedTuple):
    """From one frame to another."""

    rotation: np.ndarray  # [3, 3]
    translation: np.ndarray  # [3]

    @staticmethod
    def planar(x: float = 0.0, y: float = 0.0, yaw: float = 0.0) -> "Transform":
        cos = math.cos(yaw)
        sin = math.sin(yaw)
        return Transform(np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]), np.array([x, y, 0]))

    @staticmethod
    def of(position: Any, orientation: Any) -> "Transform":
        """From a message's point and quaternion."""
        return Transform.of_numbers(*pose_numbers(position, orientation))

    @staticmethod
    def of_numbers(*pose: float) -> "Transform":
        """From x, y, z and a quaternion's x, y, z, w. A quaternion of zeros turns nothing."""
        x, y, z, w = pose[3:]
        turn = [
            [-y * y - z * z, x * y - z * w, x * z + y * w],
            [x * y + z * w, -x * x - z * z, y * z - x * w],
            [x * z - y * w, y * z + x * w, -x * x - y * y],
        ]
        scale = 2 / (x * x + y * y + z * z + w * w or math.inf)
        return Transform(np.eye(3) + scale * np.array(turn), np.array(pose[:3]))

    @property
    def yaw(self) -> float:
        return math.atan2(self.rotation[1, 0], self.rotation[0, 0])

    @property
    def inverse(self) -> "Transform":
        return Transform(self.rotation.T, -self.translation @ self.rotation)

    def apply(self, points: np.ndarray) -> np.ndarray:
        """Map points [..., 3], or points [..., 2] on the floor, to as many values each."""
        size = points.shape[-1]
        return points @ self.rotation[:size, :size].T + self.translation[:size]

    def after(self, first: "Transform") -> "Transform":
        return Transform(self.rotation @ first.rotation, self.apply(first.translation))


def pose_numbers(position: Any, q: Any) -> tuple[float, ...]:
    return position.x, position.y, position.z, q.x, q.y, q.z, q.w
