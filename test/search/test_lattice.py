import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from beamplan_ros.search.backends.library import instruction_sets
from beamplan_ros.search.navigation.lattice import edges_of, fill, fill_plainly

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
    floor, weights = random.uniform(0, 5, shape[1:]), random.choice([1, 1.2, 300], shape)
    given = floor.astype("f"), weights.astype("f"), edges_for(twists)
    expected = fill_plainly(np.maximum(ends, given[0]), *given)
    np.testing.assert_allclose(fill(ends, *given), expected, rtol=1e-5)


def test_each_kind_of_base_pays_its_own_way_to_park_beside_itself():
    ends = np.full((16, 41, 41), np.inf)
    ends[0, 20, 20] = 0
    car, differential, omnidirectional = (
        fill(ends, np.zeros((41, 41)), np.ones_like(ends), edges_for(it))[0, 20, 23] for it in BASES
    )
    assert omnidirectional == pytest.approx(3)
    assert 3 < differential <= 3.01 + np.pi / 0.3  # Two right angles on the spot.
    assert 0.9 * 2 * np.pi / 0.15 < car < np.inf  # A whole loop.
