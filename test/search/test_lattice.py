import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from beamplan_ros.search.backends.library import instruction_sets
from beamplan_ros.search.constants import DESCENT
from beamplan_ros.search.navigation.cost_to_go import CostToGo, Target
from beamplan_ros.search.navigation.lattice import edges_of, fill, fill_plainly
from beamplan_ros.search.navigation.margins import Margins
from beamplan_ros.search.navigation.motion import Primitives

# Twists in cells and radians a tick.
CAR = np.array([[1, 0, 0], [1, 0, 0.15], [1, 0, -0.15]])
DIFFERENTIAL = np.vstack([CAR, [[0, 0, 0.3], [0, 0, -0.3]]])
OMNIDIRECTIONAL = np.vstack([DIFFERENTIAL, [[0, 1, 0], [0, -1, 0], [-1, 0, 0]]])
BASES = CAR, DIFFERENTIAL, OMNIDIRECTIONAL


def edges_for(twists):
    return edges_of(twists, np.ones(len(twists)), 16)


@pytest.mark.skipif(not instruction_sets(), reason="there was no C compiler")
@settings(max_examples=10)
@given(st.integers(0, 1000), st.sampled_from(BASES))
def test_dijkstra_in_c_equals_value_iteration(seed, twists):
    random, shape = np.random.default_rng(seed), (16, 14, 14)
    ends = np.where(random.random(shape) < 0.01, random.uniform(0, 9, shape), np.inf).astype("f")
    floor, weights = random.uniform(0, 5, shape), random.choice([1, 1.2, 300], shape)
    given = floor.astype("f"), weights.astype("f"), edges_for(twists)
    expected = fill_plainly(np.maximum(ends, given[0]), *given)
    np.testing.assert_allclose(fill(ends, *given), expected, rtol=1e-5)


def test_each_kind_of_base_pays_its_own_way_to_park_beside_itself():
    ends = np.full((16, 41, 41), np.inf)
    ends[0, 20, 20] = 0
    car, differential, omnidirectional = (
        fill(ends, np.zeros_like(ends), np.ones_like(ends), edges_for(it))[0, 20, 23]
        for it in BASES
    )
    assert omnidirectional == pytest.approx(3)
    assert 3 < differential <= 3.01 + np.pi / 0.3  # Two right angles on the spot.
    assert 0.9 * 2 * np.pi / 0.15 < car < np.inf  # A whole loop.


@pytest.mark.parametrize("wall", range(8, 20))
def test_no_wide_arc_jumps_over_a_thin_wall(wall):
    ends, weights = np.full((16, 30, 30), np.inf), np.ones((16, 30, 30))
    ends[:, -1] = 0
    weights[:, wall] = 300
    wide_arcs = edges_for(CAR * [1, 1, 0.3])
    assert np.abs(wide_arcs.steps[:, 1]).max() > 8
    assert fill(ends, np.zeros_like(ends), weights, wide_arcs)[:, :wall].min() > 300


@pytest.mark.parametrize("pivot", [0.0, 0.25, -0.15])
def test_a_turn_on_the_spot_costs_the_same_wherever_the_base_has_its_pivot(pivot):
    """Its position then swings sideways, as that of a skid-steered base does."""
    twists = np.vstack([DIFFERENTIAL, [[-1, 0, 0]]]) * [0.05, 0.05, 0.3]
    twists[:, 1] = pivot * twists[:, 2]
    primitives = Primitives([2], np.zeros((len(twists), 2)), twists, np.zeros((2, 2)))
    assert primitives.pivot == pytest.approx(pivot)
    end, yaw, bounds = 1 + 2j, 0.7, np.outer([-1, 1], [1.0, 1.0])
    table = CostToGo(primitives, Margins(None, [0, 1], [2]), 1).table(
        end, Target(end, yaw), np.zeros((0, 2)), bounds, {}
    )
    turns = np.pi / 8 * np.arange(-3, 4)
    places = end + pivot * (np.exp(1j * (yaw + turns)) - np.exp(1j * yaw))
    found = [table.at(place, yaw + turn) for place, turn in zip(places, turns, strict=True)]
    expected = np.abs(turns) / twists[:, 2].max() * DESCENT * primitives.top_speed
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_only_a_base_that_slides_both_ways_without_turning_is_holonomic():
    def is_holonomic(twists):
        return Primitives([2], twists, np.array(twists, float), twists).is_holonomic

    skid_steered = np.vstack([DIFFERENTIAL, [[-1, 0, 0]]])
    skid_steered[:, 1] = 3 * skid_steered[:, 2]
    assert [*map(is_holonomic, (*BASES, skid_steered))] == [False, False, True, False]
