"""A base's outline, as a radius or a polygon. This needs no torch."""

from numbers import Real
from typing import Any

import numpy as np

from beamplan_ros.errors import InputError

Footprint = float | tuple[tuple[float, float], ...]
MAX_CORNERS = 32
_LARGEST = 100.0  # Metres from the robot's centre.


def checked_footprint(given: Any) -> Footprint | None:
    """Take a radius, corners [K, 2] or their numbers in one list. A radius of 0 is none."""
    wanted = f"footprint must be a radius, or from 3 to {MAX_CORNERS} corners [x, y]"
    numbers = np.array(0 if given is None else given, object).ravel()
    if not all(isinstance(it, Real) and not isinstance(it, bool) for it in numbers):
        raise InputError(f"{wanted}, not {given!r}.")
    numbers = numbers.astype(float)
    if not (np.abs(numbers) <= _LARGEST).all():
        raise InputError(f"{wanted}, within {_LARGEST:g} m of the robot's centre.")
    if len(numbers) == 1 and numbers[0] >= 0:
        return float(numbers[0]) or None
    is_flat = np.ndim(given) == 1 and len(numbers) % 2 == 0
    if not ((is_flat or np.shape(given)[1:] == (2,)) and 3 <= len(numbers) // 2 <= MAX_CORNERS):
        raise InputError(f"{wanted}, not {given!r}.")
    corners = numbers.reshape(-1, 2)
    if _crosses_itself(corners @ np.array([1, 1j])):
        raise InputError("footprint must enclose an area, with its corners in order round it.")
    return tuple((x, y) for x, y in corners.tolist())


def _crosses_itself(corners: np.ndarray) -> bool:
    ends = np.roll(corners, -1)
    # Whether the ends of each edge [K] lie on either side of each other edge's line [K].
    left, right = (
        ((it - corners[:, None]) * (ends - corners)[:, None].conj()).imag for it in (corners, ends)
    )
    parts = left * right < -1e-12
    return bool((parts & parts.T).any() or abs((corners.conj() * ends).imag.sum()) < 1e-9)


def signed_distance(corners: Any, x: Any, y: Any) -> Any:
    """Return that of points from a polygon [K, 2], negative inside, for arrays or for tensors."""
    least, crossings = x * 0 + np.inf, 0
    for index in range(len(corners)):
        (x0, y0), (x1, y1) = corners[index - 1], corners[index]
        dx, dy, sx, sy = x - x0, y - y0, x1 - x0, y1 - y0
        share = ((dx * sx + dy * sy) / (sx * sx + sy * sy + 1e-18)).clip(0, 1)
        least = least.clip(max=(dx - share * sx) ** 2 + (dy - share * sy) ** 2)
        crossings += 1 * (((y < y0) != (y < y1)) & ((dx * sy < dy * sx) == (sy > 0)))
    return least**0.5 * (1 - 2 * (crossings % 2))


def covering_circles(corners: np.ndarray, spacing: float) -> np.ndarray:
    """Return circles [C, 3] that nearly fill a polygon [K, 2]: x, y and the radius of each."""
    low, high = corners.min(axis=0), corners.max(axis=0)
    counts = np.ceil((high - low) / spacing).astype(int) // 2 * 2 + 1  # Odd, for one in the middle.
    lines = (np.linspace(low[it], high[it], counts[it] + 2)[1:-1] for it in (0, 1))
    x, y = np.meshgrid(*lines)
    circles = np.column_stack([x.ravel(), y.ravel(), -signed_distance(corners, x, y).ravel()])
    return circles[circles[:, 2] >= min(circles[:, 2].max(), 0)]
