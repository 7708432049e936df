"""Comparisons of slices and of versions against SciPy's t-tests, and their reversals."""

import numpy as np
import pytest
from scipy import stats

import skewlight
from skewlight.stats.intervals import estimate, holm, stretches
from tests.support import formulas


def difference(comparison, measure, feature=None):
    """The comparison's entry for one measure."""
    by_measure = {(entry.measure, entry.feature): entry for entry in comparison.differences}
    return by_measure[measure, feature]


def test_slices_are_compared_by_welchs_test(curved_from_zero):
    table = formulas.uniform(400, 1)
    comparison = skewlight.report(
        curved_from_zero, table, compare=["d<0.3", "d=0.5.."], feature=["a"]
    ).slices
    oracle = stats.ttest_ind(
        table.b[table.d >= 0.5] ** 2, table.b[table.d < 0.3] ** 2, equal_var=False
    )
    influence = difference(comparison, "influence", "b")
    assert influence.p == pytest.approx(oracle.pvalue)
    assert (influence.difference.low, influence.difference.high) == pytest.approx(
        oracle.confidence_interval()
    )
    assert not any(entry.significant for entry in comparison.differences)


def test_simpsons_paradox_is_named(curved_from_zero):
    table = formulas.uniform(4_000, 1)
    # Treated rows mostly have a high a, and within any range of a they have a lower b.
    treated = np.random.default_rng(0).random(4_000) < 0.1 + 0.8 * table.a
    table = table.assign(treated=treated, b=np.where(treated, table.b / 2, table.b))
    report = skewlight.report(curved_from_zero, table, compare=["treated=true"], feature=["a"])
    (reversal,) = [each for each in report.slices.reversals if each.measure == "prediction"]
    assert reversal.by == "a"
    assert len(reversal.slices) == 4
    assert reversal.like_for_like.high < 0 < reversal.overall
    assert "lower at an equal mix of a" in report.to_html()


def test_versions_are_compared_by_paired_tests(curved_from_zero, tmp_path):
    other = formulas.register(tmp_path, "steeper")
    table = formulas.uniform(1_000, 1)
    assert other.manifest.baselines != curved_from_zero.manifest.baselines
    comparison = skewlight.report(curved_from_zero, table, versus=other, feature=["a"]).versions
    oracle = stats.ttest_rel(other.predict(table), curved_from_zero.predict(table))
    interval = difference(comparison, "prediction").difference
    assert (interval.low, interval.high) == pytest.approx(oracle.confidence_interval())
    assert difference(comparison, "influence", "a").difference.value == pytest.approx(0, abs=1e-6)
    assert not difference(comparison, "influence", "a").significant
    assert difference(comparison, "influence", "d").significant
    (reversal,) = comparison.reversals
    assert reversal.by == "b"
    assert [text[:7] for text in reversal.slices] == ["b \u2264 0.2"]


def test_intervals_hold_where_neighbours_in_time_move_together():
    random = np.random.default_rng(0)
    times = np.arange(6_400.0)
    weights = np.ones(6_400)
    values = np.repeat(random.normal(size=(128, 400)), 50, axis=0)
    assert (estimate(values, weights).p < 0.05).mean() > 0.5
    assert (estimate(values, weights, blocks=stretches(times, weights)).p < 0.05).mean() < 0.08
    assert holm(np.array([0.04, 0.01, 0.03])) == pytest.approx([0.06, 0.03, 0.06])
