"""Costs, constraints, obstacles and paths."""

import math

import numpy as np
import pytest
import torch
from toys import random_model

from beamplan_ros import Planner, SearchSettings
from beamplan_ros.errors import InputError
from beamplan_ros.expressions import NUMPY_OPERATIONS, Expression, Formula
from beamplan_ros.search.costs.path import Path
from beamplan_ros.search.costs.scene import nearest_obstacles
from beamplan_ros.search.search import Searches

SPEED = 0.1  # In a tick, at the greatest command.
CLEAR = "clearance(state_0, state_1) > 0.3"
FOLLOW = "path_remaining(state_0, state_1) + 10 * path_distance(state_0, state_1)"


@torch.no_grad()
def point_planner(size=2, **settings):
    """For a point with `size` coordinates, whose commands are its velocity. Its model is exact."""
    model = random_model(state_dim=size, action_dim=size, width=4, has_reward=False)
    dynamics = model.dynamics
    dynamics.features.weight.copy_(torch.eye(len(dynamics.line)))
    dynamics.features.bias.zero_()
    dynamics.features.low.fill_(-9)
    dynamics.features.high.fill_(9)
    dynamics.line.zero_()[-size:] = SPEED * torch.eye(size)
    dynamics.factors.zero_()
    dynamics.residual_scale.zero_()
    objective = "cost" if "cost" in settings else "goal"
    chosen = {"beam_width": 64, "objective": objective, "stride": 2, **settings}
    return Planner(Searches(model, SearchSettings(**chosen), "cpu"))


def drive(planner, start, ticks, **given):
    places, plans = [np.array(start, float)], []
    for _ in range(ticks):
        plans.append(planner.step(places[-1], **given))
        places.append(places[-1] + SPEED * plans[-1].action)
    return np.array(places), plans


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "a + b * 2 - a / b % 0.3 + abs(a) ** b - -a",
            lambda a, b: a + b * 2 - a / b % 0.3 + abs(a) ** b + a,
        ),
        (
            "hypot(a, b) + atan2(a, b) + wrap(7 * a)",
            lambda a, b: math.hypot(a, b) + math.atan2(a, b) + math.remainder(7 * a, math.tau),
        ),
        (
            "clip(a, -0.1, 0.2) + min(a, b, 0) * max(a, b)",
            lambda a, b: sorted([-0.1, a, 0.2])[1] + min(a, b, 0) * max(a, b),
        ),
        (
            "exp(a) + log(abs(b)) + sqrt(abs(a)) + pi",
            lambda a, b: math.exp(a) + math.log(abs(b)) + math.sqrt(abs(a)) + math.pi,
        ),
        (
            "sin(a) * cos(b) + tan(a) + tanh(b)",
            lambda a, b: math.sin(a) * math.cos(b) + math.tan(a) + math.tanh(b),
        ),
        (
            "(a if a > b else 2) + (a <= b < 0.5) + (not a > 0)",
            lambda a, b: (a if a > b else 2) + (a <= b < 0.5) + (not a > 0),
        ),
        ("(a > 0 and b > 0) + (a > 0 or b > 0)", lambda a, b: (a > 0) + (b > 0)),
    ],
)
def test_a_cost_and_the_mappings_expression_mean_what_python_does(text, expected):
    values = np.random.default_rng(0).uniform(-1, 1, (2, 50))
    wanted = pytest.approx([expected(a, b) for a, b in values.T.tolist()])
    formula = Formula(["a", "b"], [], text, [])
    assert formula.evaluate(values, formula.scalars({}), NUMPY_OPERATIONS)[formula.cost] == wanted
    assert Expression(text)(dict(zip("ab", values, strict=True))) == wanted


def test_an_angle_is_recovered_from_its_cosine_and_sine():
    formula = Formula(["cos(yaw)", "sin(yaw)"], [], "yaw + 10 * cos(yaw)", [])
    assert formula.evaluate([0, 1], [10], NUMPY_OPERATIONS)[formula.cost] == pytest.approx(
        np.pi / 2
    )


def test_a_variable_changes_with_each_step():
    planner = point_planner(cost="hypot(state_0 - target, state_1)", variables={"target": 1.0})
    assert drive(planner, [0, 0], 30)[0][-1] == pytest.approx([1, 0], abs=0.03)
    places, _ = drive(planner, [0, 0], 30, variables={"target": -0.5})
    assert places[-1] == pytest.approx([-0.5, 0], abs=0.03)


def test_it_drives_round_an_obstacle_and_keeps_clear_at_every_tick():
    planner = point_planner(constraints=[CLEAR], stride=4)
    places, plans = drive(planner, [-1, 0], 60, goal=[1, 0], obstacles=[[0, 0]])
    assert np.hypot(*places.T).min() > 0.3 and plans[-1].reached
    for place, plan in zip(places, plans, strict=False):
        assert (
            plan.feasible and np.hypot(*(place + SPEED * plan.commands.cumsum(0)).T).min() > 0.299
        )


@pytest.mark.parametrize("objective", ["goal", "likelihood"])
@pytest.mark.filterwarnings("ignore:The goal is not followed")
def test_a_robot_inside_a_keep_out_zone_is_led_out(objective):
    planner = point_planner(constraints=["state_0 < -0.4 or state_0 > 3"], objective=objective)
    places, plans = drive(planner, [0, 0], 20, goal=[0, 0])
    assert not plans[0].feasible and plans[-1].feasible and (places[10:, 0] < -0.39).all()


def test_a_cost_that_is_nan_never_wins():
    places, _ = drive(point_planner(cost="sqrt(state_0)"), [1, 0], 30)
    assert 0 <= places[:, 0].min() < 0.1


def test_a_path_that_crosses_itself_is_followed_to_its_end():
    path = np.array([[0, 0], [2, 0], [2, 1], [1, 1], [1, -1]])
    places, plans = drive(point_planner(cost=FOLLOW), [0, 0], 110, path=path)
    assert np.linalg.norm(places[:, None] - path, axis=2).min(axis=0).max() < 0.2
    assert places[-10:] == pytest.approx(np.tile(path[-1], (10, 1)), abs=0.05)
    assert plans[-1].reached and not plans[0].reached


def test_an_empty_path_stops_the_robot_and_reset_forgets_the_path():
    planner = point_planner(cost=FOLLOW)
    start = drive(planner, [0, 0], 10, path=[[0, 0], [9, 0]])[0][-1]
    planner.step(start, path=[])
    assert drive(planner, start, 20)[0][-1] == pytest.approx(start, abs=0.05)
    planner.reset()
    with pytest.raises(InputError, match="need a path"):
        planner.step(start)


def test_a_new_closed_path_starts_at_its_beginning():
    loop = Path(np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0.0]]))
    assert loop.advance(np.array([-0.001, 0.01]), 0.05) == pytest.approx(4, abs=0.02)


def test_no_obstacle_is_left_out_inside_the_known_circle():
    points = np.random.default_rng(0).uniform(-10, 10, (50_000, 2))
    near, radius = nearest_obstacles(points, np.zeros(2))
    inside = points[np.hypot(*points.T) < radius]
    assert 1 < radius < 3
    assert np.linalg.norm(inside[:, None] - near, axis=2).min(axis=1).max() < 0.03


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"cost": "state_00"}, "Did you mean 'state_0'"),
        ({"cost": "clearence(state_0, state_1)"}, "Did you mean 'clearance'"),
        ({"cost": "clearance(state_0)"}, "takes 2 arguments"),
        ({"cost": "1+" * 1000 + "1"}, "2000 characters"),
        ({"cost": "-" * 200 + "1"}, "nested over 100"),
        ({"cost": "__import__('os').system('true')"}, "not a usable expression"),
        ({"constraints": ["state_0"]}, "must be comparisons"),
        ({"variables": {"state_0": 1}}, "name of a signal"),
        ({"variables": {"pace": float("nan")}}, "finite number"),
    ],
)
def test_a_bad_expression_names_its_cause(settings, cause):
    with pytest.raises(InputError, match=cause):
        point_planner(**settings)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"path": [[0, 0], [np.nan, 1]]}, "Point 1 of the path"),
        ({"obstacles": [1, 2, 3]}, r"points \[K, 2\]"),
        ({"path": [[5, 5]], "variables": {"pace": 1}}, "no variable"),
    ],
)
def test_a_bad_scene_is_refused_and_the_old_one_stays(given, cause):
    planner = point_planner(cost=FOLLOW)
    planner.step([0, 0], path=[[0, 0], [-1, 0]])
    with pytest.raises(InputError, match=cause):
        planner.step([0, 0], **given)
    assert drive(planner, [0, 0], 30)[0][-1] == pytest.approx([-1, 0], abs=0.05)


IN_SPACE = "(state_0, state_1, state_2)"


def test_in_three_dimensions_a_point_passes_over_a_wall_that_it_cannot_pass_beside():
    y, z = np.meshgrid(np.arange(-1.5, 1.5, 0.05), np.arange(-1.0, 0.01, 0.05))
    wall = np.column_stack([0 * y.ravel(), y.ravel(), z.ravel()])
    planner = point_planner(3, constraints=[f"clearance{IN_SPACE} > 0.2"])
    places, plans = drive(planner, [-0.7, 0, -0.1], 40, goal=[0.7, 0, -0.1], obstacles=wall)
    assert plans[-1].reached
    assert np.linalg.norm(places[:, None] - wall, axis=2).min() > 0.2
    assert places[:, 2].max() > 0.2 > np.abs(places[:, 1]).max() / 3


def test_a_path_in_three_dimensions_is_followed_where_it_only_climbs():
    corners = np.array([[0, 0, 0], [0.5, 0, 0], [0.5, 0, 0.8], [0, 0, 0.8]])
    planner = point_planner(3, cost=f"path_remaining{IN_SPACE} + 10 * path_distance{IN_SPACE}")
    places, plans = drive(planner, [0, 0, 0], 40, path=corners)
    assert plans[-1].reached and not plans[0].reached
    assert np.linalg.norm(places[:, None] - corners, axis=2).min(axis=0).max() < 0.1


def test_points_must_have_as_many_coordinates_as_the_expressions():
    planner = point_planner(3, cost=f"path_remaining{IN_SPACE} - clearance{IN_SPACE}")
    for given in ({"path": [[0, 0]]}, {"obstacles": [[0, 0]]}):
        with pytest.raises(InputError, match=r"points \[K, 3\]"):
            planner.step([0, 0, 0], **given)
    with pytest.raises(InputError, match="3 coordinates here, and 2 elsewhere"):
        point_planner(3, constraints=[CLEAR, f"clearance{IN_SPACE} > 1"])
    with pytest.raises(InputError, match="footprint is flat"):
        point_planner(
            3, cost=f"-clearance{IN_SPACE}", footprint=0.1, path_x="state_0", path_y="state_1"
        )
