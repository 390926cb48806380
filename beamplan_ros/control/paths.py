"""A serialized nav_msgs/Path, read without making an object of each pose.

rclpy takes seconds to do that for a long one, and holds the interpreter meanwhile.
"""

import struct

import numpy as np

from beamplan_ros.control.geometry import Transform
from beamplan_ros.errors import InputError
from beamplan_ros.names import listed
from beamplan_ros.search.costs.scene import MAX_POINTS, checked_points

# In bytes, as CDR lays them out.
_ENCAPSULATION = 4
_STAMP = 8
_POSE = 56


def read_path(serialized: bytes, dimensions: int = 2) -> tuple[str, np.ndarray, float | None]:
    """Return its frame, its points [K, dimensions], and the last pose's heading if it has any."""
    data = memoryview(serialized)[_ENCAPSULATION:]
    order = "><"[serialized[1] & 1]
    whole_number = struct.Struct(f"{order}I")

    def frame_at(header: int, alignment: int) -> tuple[bytes, int]:
        """Return a header's frame, and where the next field begins."""
        start = header + _STAMP + whole_number.size
        end = start + whole_number.unpack_from(data, header + _STAMP)[0]
        return bytes(data[start:end]), end + -end % alignment

    try:
        own_frame, at = frame_at(0, whole_number.size)
        (count,) = whole_number.unpack_from(data, at)
        at = at + whole_number.size
        if count > MAX_POINTS["path"]:
            raise InputError(f"A path may have {MAX_POINTS['path']:,} poses, not {count:,}.")
        frames = {own_frame}
        places: list[int] = []  # Of each pose's x.
        while len(places) < count:
            frame, place = frame_at(at, 8)
            frames.add(frame)
            stride = place + _POSE - at
            # From the second pose on, all lie evenly if their frames are equal, as is usual.
            if len(places) == 1 and _repeats(data, at + _STAMP, 4 + len(frame), stride, count - 1):
                places += range(place, place + stride * (count - 1), stride)
            else:
                places.append(place)
                at += stride
        numbers = np.frombuffer(data, f"{order}f8", len(data) // 8)
        points = numbers[np.array(places, int)[:, None] // 8 + np.arange(dimensions)]
        quaternions = numbers[np.array(places, int)[:, None] // 8 + np.arange(3, 7)]
    except (IndexError, struct.error):
        raise InputError("A path's message is cut short.") from None
    names = sorted({it.decode(errors="replace").strip("/\0") for it in frames} - {""})
    if len(names) > 1:
        raise InputError(f"A path must be in one frame, and this one names {listed(names)}.")
    heading = _last_heading(quaternions) if dimensions == 2 else None
    return "".join(names), checked_points(points, "path", dimensions), heading


def _last_heading(quaternions: np.ndarray) -> float | None:
    """quaternions: [K, 4]. A path that leaves them all at their default only means its points."""
    if not quaternions[:, :3].any():
        return None
    if not np.isfinite(quaternions[-1]).all():
        raise InputError("The orientation of a path's last pose must be finite.")
    return Transform.of_numbers(0, 0, 0, *quaternions[-1].tolist()).yaw


def _repeats(data: memoryview, start: int, size: int, stride: int, count: int) -> bool:
    """Whether the `size` bytes at `start` come `count` times, `stride` apart."""
    if start + stride * (count - 1) + size > len(data):
        return False
    parts = np.ndarray(count, f"S{size}", data, start, (stride,))
    return bool((parts == parts[0]).all())
