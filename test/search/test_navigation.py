"""The shipped base in closed loop, where a straight-line distance would lead it astray."""

import math

import numpy as np
import pytest
from walls import box, disc, points_on, scan_of

from beamplan_ros import Planner, SearchSettings
from beamplan_ros.models.checkpoint import load_model
from beamplan_ros.search.plan import Situation
from beamplan_ros.search.search import Search
from beamplan_ros.sim.base import RADIUS, Base

POSE = {"path_x": "pos_x", "path_y": "pos_y", "path_heading": "heading"}
DEAD_END = [[0.3, 0.5], [1.0, 0.5], [1.0, -0.5], [0.3, -0.5]]


class Drive:
    def __init__(self, pose=(0, 0, 0), **settings):
        self.planner = Planner.load("turtlebot", SearchSettings(64, **POSE, **settings))
        self.base = Base()
        self.base.pose[:] = pose
        self.state, _ = self.base.reset(seed=0)
        self.poses, self.commands = np.zeros((0, 3)), np.zeros((0, 2))

    def until(self, outcome, seconds, sense=dict, **given):
        for _ in range(10 * seconds):
            plan = self.planner.step(self.state, **given, **sense())
            if getattr(plan, outcome):
                return self
            assert not (plan.stuck or plan.reached), f"at {self.base.pose}"
            self.state, *_ = self.base.step(plan.action)
            self.poses = np.vstack([self.poses, self.base.pose])
            self.commands = np.vstack([self.commands, plan.action])
        pytest.fail(f"It is at {self.base.pose}, and not {outcome}.")

    def laser(self, *lines, degrees=360):
        return lambda: {"scan": scan_of(lines, self.base.pose, degrees)}

    def distances(self, points):
        """[ticks, K]"""
        return np.linalg.norm(self.poses[:, None, :2] - points, axis=2)


def goal(x, y, heading=None):
    turn = [None] * 2 if heading is None else [math.cos(heading), math.sin(heading)]
    return [x, y, *turn, *[None] * 4]


@pytest.mark.parametrize("degrees", [360, 180])
def test_it_leaves_a_dead_end(degrees):
    drive = Drive((0.5, 0, 0), footprint=0.15)
    drive.until("reached", 45, drive.laser(DEAD_END, degrees=degrees), goal=goal(1.5, 0))
    assert drive.distances(points_on(DEAD_END)).min() > RADIUS


def test_it_goes_round_a_box_on_its_path():
    drive, block = Drive(footprint=0.15), box(0.7, -0.2, 1.1, 0.2)
    drive.until("reached", 25, drive.laser(block), path=[[0, 0], [2, 0]])
    assert drive.distances(points_on(block)).min() > RADIUS


def test_it_turns_round_for_a_goal_well_behind_it():
    forward = Drive().until("reached", 25, goal=goal(-2.5, 0)).commands[:, 0]
    assert -forward[forward < 0].sum() < 0.2 * forward[forward > 0].sum()


def test_it_parks_beside_itself():
    drive = Drive().until("reached", 25, goal=goal(0, 0.3, heading=0))
    np.testing.assert_allclose(drive.base.pose[:2], [0, 0.3], atol=0.05)
    assert abs(math.remainder(drive.base.pose[2], math.tau)) < 0.2


def test_it_stays_at_rest_a_little_beside_its_goal():
    drive = Drive()
    for _ in range(10):
        plan = drive.planner.step(drive.state, goal=goal(0, 0.008), applied_action=[0, 0])
    assert plan.reached and (np.abs(plan.commands) < 0.05 * drive.base.top_speeds).all()


@pytest.mark.parametrize("heading", [0, 1, 2.5, -2])
@pytest.mark.parametrize("creep", [0.01, 0.1], ids=["within its error", "beyond it"])
def test_a_plan_leaves_out_only_that_creep_at_rest_which_is_the_models_error(creep, heading):
    model = load_model("turtlebot")
    step, error = model.profile.typical_step[0], model.profile.typical_errors[0]
    model.dynamics.intercept[0] += creep * step
    state = np.array([0, 0, math.cos(heading), math.sin(heading), 0, 0, 0, 0])
    at_rest = Situation(state, goal=goal(0, 0), command_bounds=np.zeros((2, 2)))
    plan = Search(model, SearchSettings(4, objective="goal", stride=5, **POSE)).plan(at_rest)
    found = (plan.states[-1, 0] - plan.states[-2, 0]) / plan.stride / step
    assert found == pytest.approx(max(creep - error, 0), abs=0.003 + 0.1 * creep)


@pytest.mark.parametrize(
    ("heading", "corners"),
    [
        (0, box(0, 0, 0.7, 0.7)),
        (0, [[0, 0], [1, 0], [1, 0.2], [0, 0.2], [0, 0.4], [1, 0.4]]),
        (0, [[0, 0], [1, 0], [0.6, 0.05], [0.2, 0.3]]),
        (2, [[0, 0], [1, 0]]),
    ],
    ids=["loop", "rows", "cusp", "askew"],
)
def test_it_drives_all_of_a_path_in_order(heading, corners):
    drive = Drive((0, 0, heading)).until("reached", 40, path=corners)
    is_near, tick = drive.distances(np.array(corners)) < 0.12, 0
    for corner in is_near.T:
        assert corner[tick:].any()
        tick += corner[tick:].argmax()
    assert drive.distances(points_on(corners)).min(axis=1).max() < 0.15


def test_a_long_base_passes_a_door_that_its_circle_would_not():
    door = points_on([[0, 0.22], [0, 2], [2, 2], [2, -2], [0, -2], [0, -0.22]])
    drive = Drive((-0.8, 0.4, 1.5), footprint=box(-0.3, -0.1, 0.3, 0.1)[:4])
    drive.until("reached", 30, goal=goal(0.8, 0), obstacles=door)
    offsets = (door - drive.poses[:, None, :2]) @ np.array([1, 1j])
    seen = offsets * np.exp(-1j * drive.poses[:, 2:])
    assert not ((abs(seen.real) < 0.3) & (abs(seen.imag) < 0.1)).any()


@pytest.mark.parametrize("by_laser", [False, True])
@pytest.mark.parametrize("velocity", [(0, 0.6), (-0.3, 0)], ids=["crossing", "oncoming"])
def test_it_keeps_clear_of_where_a_person_will_be(velocity, by_laser):
    drive, people = Drive(footprint=0.15), []

    def sense():
        people.append(np.array([1, 0.02]) + np.multiply(velocity, len(people) / 10 - 5))
        outline = disc(people[-1], 0.2)
        return drive.laser(outline)() if by_laser else {"obstacles": outline}

    drive.until("reached", 25, sense, path=[[0, 0], [2, 0]])
    assert np.linalg.norm(drive.poses[:, :2] - people[1:], axis=1).min() > 0.2 + RADIUS


def test_with_no_way_it_stops_clear_of_everything_and_is_stuck():
    drive, room = Drive(footprint=0.15), box(-0.6, -0.6, 0.6, 0.6)
    drive.until("stuck", 30, drive.laser(room), goal=goal(1.5, 0))
    assert drive.distances(points_on(room)).min() > RADIUS
    assert np.ptp(drive.poses[-20:, :2], axis=0).max() < 0.03
