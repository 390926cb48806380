"""Scans, the rolling grid, and the velocities of obstacles."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from walls import box, disc, scan_of

from beamplan_ros import Planner, Scan, SearchSettings
from beamplan_ros.search.navigation.memory import CELL, FREE, OCCUPIED, UNSEEN, Memory
from beamplan_ros.search.navigation.tracking import Tracker

WALL = [[1.02, -0.5], [1.02, 0.5]]


def memory_of(*scans):
    memory = None
    for scan in scans:
        memory = Memory.after(memory, scan, scan.hits)
    return memory


def cell_at(memory, *point):
    return memory.cells()[tuple(np.floor(np.array(point) / CELL).astype(int) - memory.corner)]


def test_ranges_mean_what_rep_117_says():
    ranges = [1, np.inf, -np.inf, np.nan, 0, 0.05, 9]
    scan = Scan((1, 2), np.zeros(7), ranges, range_max=3, range_min=0.1)
    np.testing.assert_allclose(scan.hits[:, :2], [[2, 2], [1.1, 2]])
    assert scan.is_valid.tolist() == [True, True, True, False, False, False, True]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"ranges": [np.nan, 0]}, "no valid range"),
        ({"ranges": [1]}, "one angle for each range"),
        ({"angles": [0, np.nan]}, "must be finite"),
        ({"origin": (np.nan, 0)}, "origin"),
        ({"range_max": 0}, "range_max"),
        ({"ranges": ["near", "far"]}, "numbers"),
    ],
)
def test_a_bad_scan_is_refused_with_its_cause(change, cause):
    with pytest.raises(ValueError, match=cause):
        Scan(**{"origin": (0, 0), "angles": [0, 1], "ranges": [1, 1], "range_max": 3} | change)


def test_space_is_free_up_to_a_hit_and_unseen_behind_it():
    memory = memory_of(scan_of([WALL], degrees=180))
    found = [cell_at(memory, x, 0.01) for x in (0.5, 1.02, 1.5, -0.5)]
    assert found == [FREE, OCCUPIED, UNSEEN, UNSEEN]


def test_a_hit_is_kept_until_a_ray_passes_it():
    seen, turned_away = scan_of([WALL]), scan_of([], (0, 0, np.pi), degrees=180)
    assert cell_at(memory_of(seen, turned_away), 1.02, 0.01) == OCCUPIED
    assert cell_at(memory_of(seen, turned_away, scan_of([])), 1.02, 0.01) == FREE


def test_a_wall_that_passes_out_of_range_is_kept():
    scans = [scan_of([WALL], (-x, 0, 0)) for x in np.arange(0, 4, 0.02)]
    assert cell_at(memory_of(*scans), 1.02, 0.01) == OCCUPIED


def test_the_memory_does_not_grow_with_the_distance_driven():
    corridor = [[[-9, y], [99, y]] for y in (-1, 1)]
    scans = [scan_of(corridor, (x, 0, 0), degrees=180) for x in np.arange(0, 40, 0.5)]
    assert len(memory_of(*scans).hits) < 1.1 * len(memory_of(*scans[:40]).hits)


def test_a_reset_forgets_the_scene():
    planner = Planner.load("turtlebot", SearchSettings(8, footprint=0.15))
    state, goal = [0, 0, 1, 0, 0, 0, 0, 0], [2, 0, *[None] * 6]
    round_the_wall = planner.step(state, goal=goal, scan=scan_of([WALL])).cost_to_go.cells
    assert planner.step(state, goal=goal).cost_to_go.cells == round_the_wall
    planner.reset()
    assert planner.step(state, goal=goal).cost_to_go.cells < round_the_wall


@settings(max_examples=40)
@given(st.floats(0.2, 1.5), st.floats(-3, 3))
def test_a_person_moves_and_the_room_stands_while_the_laser_drives(speed, direction):
    velocity, tracker = speed * np.array([np.cos(direction), np.sin(direction)]), Tracker()
    for seconds in np.arange(8) / 10:
        person, pose = [1.5, 0] + velocity * (seconds - 0.4), (0.3 * seconds, 0, seconds)
        scan = scan_of([box(-1, -2, 3, 2), disc(person, 0.2)], pose)
        points = scan.hits[:, :2]
        tracker, velocities = tracker.after(points, scan.origin[:2], seconds, scan)
    is_person = np.linalg.norm(points - person, axis=1) < 0.25
    assert not velocities[~is_person].any()
    assert np.linalg.norm(velocities[is_person] - velocity, axis=1).max() < 0.25 * speed + 0.05
