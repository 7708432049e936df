"""The statistical methods, against closed forms and scipy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import ndcg_score

from skewlight.stats import bins, g_test, skew, tolerances

seeds = st.integers(0, 10**6)


@given(
    st.lists(st.floats(-1e30, 1e30) | st.sampled_from([0.0, 1.0, np.nan]), min_size=1, max_size=200)
)
def test_training_values_are_in_range_and_the_edges_ascend(values):
    values = np.array(values)
    edges, _ = bins.numeric_bins(values, np.ones(len(values)))
    binned = bins.bin_numbers(values, edges)
    assert len(edges) == bins.VALUE_BINS - 1
    assert (np.diff(edges) >= 0).all()
    assert not np.isin(binned, bins.OUT_OF_RANGE).any()
    assert ((binned == bins.MISSING) == np.isnan(values)).all()


def test_rounding_to_32_bits_keeps_a_value_in_its_bin():
    values = np.random.default_rng(0).choice([0.1, 0.7, 1013.3], 100)
    edges, _ = bins.numeric_bins(values, np.ones(100))
    assert (
        bins.bin_numbers(values.astype(np.float32), edges) == bins.bin_numbers(values, edges)
    ).all()


@given(st.integers(1, 3000), seeds)
def test_any_number_of_categories_fits_the_bins(count, seed):
    mass, effect = np.random.default_rng(seed).exponential(size=(2, count))
    table, typical = bins.category_bins(mass, effect)
    assert bins.FIRST_VALUE <= table.min() <= table.max() < bins.BINS
    assert typical[table[mass.argmax()]] == mass.argmax()
    assert (table == table[mass.argmax()]).sum() == 1


@given(st.lists(st.integers(1, 10**6), min_size=4, max_size=4))
def test_deviance_is_the_g_statistic(cells):
    a, b, c, d = map(float, cells)
    expected = stats.chi2_contingency(
        [[a, b], [c, d]], correction=False, lambda_="log-likelihood"
    ).statistic
    assert g_test.deviance(*np.array([a, a + b, c, c + d])) == pytest.approx(
        expected, rel=1e-6, abs=1e-6
    )


@given(seeds)
def test_distance_through_a_curve_is_wasserstein(seed):
    random = np.random.default_rng(seed)
    curve = random.normal(size=bins.BINS)
    before = random.dirichlet(np.ones(bins.BINS))
    now = bins.shares(before * np.exp(curve))
    distance = skew.distances(curve[None], (now - before)[None], np.ones(1))[0]
    assert distance == pytest.approx(
        stats.wasserstein_distance(curve, curve, now, before), rel=0.02
    )


def test_the_sample_corrects_a_curve_that_sees_nothing():
    random = np.random.default_rng(0)
    flat = np.zeros((1, bins.BINS))
    unit = np.ones(1)

    def explained(values):
        return skew.correction(values[None], np.zeros((1, len(values))), np.ones(len(values)), unit)

    before = random.normal(size=3000)
    same = random.normal(size=20)
    wider = random.normal(size=3000) * 2
    distance = skew.distances(flat, flat, unit, explained(wider), explained(before))[0]
    assert distance == pytest.approx(stats.wasserstein_distance(wider, before), rel=0.05)
    assert skew.distances(flat, flat, unit, explained(same), explained(before))[0] == 0


def test_ndcg():
    live, trained = np.random.default_rng(0).random((2, 9))
    assert skew.ndcg(live, trained) == pytest.approx(ndcg_score([trained], [live]))


def test_only_rows_that_move_together_get_an_allowance():
    random = np.random.default_rng(0)
    shares = np.r_[0, 0, np.ones(20), np.zeros(bins.BINS - 22)] / 20
    independent = random.multinomial(250, shares, 400)
    weather = random.multinomial(
        250, np.repeat(random.dirichlet(shares * 30 + 1e-9, 100), 4, axis=0)
    )
    assert not tolerances.allowances(independent, np.full(400, 250.0)).any()
    assert (tolerances.allowances(weather, np.full(400, 250.0))[:, 2] > 0.01).all()
