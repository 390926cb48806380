"""Walls as lines with corners, and what a laser sees of them."""

import math
from itertools import pairwise

import numpy as np

from beamplan_ros import Scan


def box(x0, y0, x1, y1):
    return [[x0, y0], [x1, y0], [x1, y1], [x0, y1], [x0, y0]]


def disc(centre, radius):
    angles = np.linspace(0, math.tau, 25)
    return centre + radius * np.column_stack([np.cos(angles), np.sin(angles)])


def points_on(*lines):
    """Return points [K, 2] that are 2 cm apart."""
    pieces = [ends for line in lines for ends in pairwise(line)]
    return np.vstack([np.linspace(*it, math.ceil(math.dist(*it) / 0.02) + 1) for it in pieces])


def scan_of(lines, pose=(0, 0, 0), degrees=360, range_max=3.5):
    angles = pose[2] + np.radians(np.arange(degrees) - (degrees - 1) / 2)
    ranges = np.full(degrees, np.inf)
    for line in lines:
        # As each ray sees them, so that a wall is hit where it crosses the real axis.
        corners = (np.subtract(line, pose[:2]) @ np.array([1, 1j]))[:, None] / np.exp(1j * angles)
        for start, end in pairwise(corners):
            crosses = start.imag * end.imag < 0
            along = (start + (end - start) * start.imag / (start.imag - end.imag + 1e-30)).real
            ranges = np.where(crosses & (along > 0), np.minimum(ranges, along), ranges)
    return Scan(pose[:2], angles, ranges, range_max)
