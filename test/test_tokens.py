import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from beamplan_ros.errors import InputError
from beamplan_ros.tokens import SPACINGS, Tokenizer, window_start

spacings = pytest.mark.parametrize("spacing", SPACINGS)
finite = st.floats(allow_nan=False, allow_infinity=False, width=32)


def fit(column, spacing="quantile", bins=100):
    return Tokenizer.fit([np.float32(column)], bins, spacing)


def encode(tokenizer, values):
    return tokenizer.encode(np.array(values)[:, None])[:, 0]


def round_trip(tokenizer, values):
    return tokenizer.decode(encode(tokenizer, values)[:, None])[:, 0]


@spacings
@given(column=arrays(np.float32, st.integers(1, 200), elements=finite), bins=st.integers(2, 20))
def test_bins_keep_order_and_none_is_empty(spacing, column, bins):
    tokenizer = fit(column, spacing, bins)
    tokens = encode(tokenizer, np.sort(column))
    assert (np.diff(tokens) >= 0).all()
    assert set(tokens) == set(np.flatnonzero(tokenizer.in_use[0]))
    assert (encode(tokenizer, round_trip(tokenizer, column)) == encode(tokenizer, column)).all()


@spacings
def test_a_constant_decodes_as_itself(spacing):
    assert round_trip(fit(np.zeros(1000), spacing), [0.0, 5.0]).tolist() == [0.0, 0.0]


@spacings
def test_a_small_data_set_keeps_every_value(spacing):
    values = np.float32(np.random.default_rng(0).normal(size=60))
    assert (round_trip(fit(values, spacing), values) == values).all()


@pytest.mark.parametrize("spacing", ["quantile", "blended"])
def test_tied_quantiles_lose_no_bin_and_the_tied_value_decodes_exactly(spacing):
    values = np.r_[np.zeros(9000), np.random.default_rng(0).normal(size=1000)]
    tokenizer = fit(values, spacing)
    assert len(set(encode(tokenizer, values))) == 100
    assert round_trip(tokenizer, [0.0]) == 0


def test_quantile_bins_hold_equal_shares():
    values = np.random.default_rng(0).uniform(size=10_000) ** 2
    assert set(np.bincount(encode(fit(values), np.float32(values)))) == {100}


def test_blended_bins_are_fine_where_values_crowd_and_nowhere_coarse():
    random = np.random.default_rng(0)
    values = np.r_[random.normal(0, 0.01, 95_000), random.uniform(-1, 1, 5000)]
    widths = np.diff(fit(values, "blended").edges[0])
    assert np.percentile(widths, 30) < 0.002 and widths.max() < 0.045


def test_uniform_bins_have_equal_widths():
    edges = fit(np.linspace(0, 1, 100_000) ** 2, "uniform").edges[0]
    np.testing.assert_allclose(np.diff(edges), 0.01, atol=1e-4)


@spacings
def test_a_rare_penalty_gets_a_bin_of_its_own(spacing):
    rewards = np.r_[np.random.default_rng(0).uniform(0, 5, 10_000), [-100.0] * 3]
    assert round_trip(fit(rewards, spacing), [-100.0]) == -100


def test_a_value_beyond_the_logs_lands_in_an_end_bin():
    assert encode(fit([1, 2, 3]), [-1e300, 1e300]).tolist() == [0, 2]


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_has_no_bin(value):
    with pytest.raises(InputError, match="finite"):
        encode(fit([1, 2, 3]), [value])
    with pytest.raises(InputError, match="finite"):
        fit([1, value])


@given(length=st.integers(0, 500), size=st.integers(1, 20), context_size=st.integers(1, 6))
def test_the_window_drops_the_fewest_whole_transitions_that_make_it_fit(length, size, context_size):
    start = 0
    while length - start > context_size * size:
        start += size
    assert window_start(length, size, context_size) == start
