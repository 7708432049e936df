"""Shapley values of a compiled network, against brute force on the same weights in numpy."""

from functools import partial

import numpy as np
import pytest

from skewlight.explainers.explainer import ExplainConfig
from tests.support.models import dense_network, network_explainer, numeric_rows
from tests.support.oracles import brute_force_shapley, logits, random_weights, relative_error

FEATURES = 12
WEIGHTS = random_weights([FEATURES, 32, 16, 1])
ROWS = numeric_rows(np.random.default_rng(1).normal(size=(150, FEATURES)))


def true_values(row, baseline):
    return brute_force_shapley(partial(logits, WEIGHTS), row, baseline)


@pytest.fixture(scope="module")
def explainer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("network")
    return network_explainer(dense_network(WEIGHTS), np.zeros(FEATURES), folder)


@pytest.fixture(scope="module")
def truth():
    """The Shapley values of `ROWS` from a baseline of zeros."""
    return np.array([true_values(row, np.zeros(FEATURES)) for row in ROWS.values])


def test_exact_values_of_a_compiled_network(explainer, truth):
    explanations = explainer.explain(ROWS, ExplainConfig("exact-shapley"))
    assert relative_error(explanations.attributions, truth).max() < 1e-4
    assert not explanations.error.any()


@pytest.mark.parametrize("method", ["kernel-shap", "sampled-shapley"])
@pytest.mark.parametrize("bound", [0.1, 0.03])
def test_the_error_is_bounded_and_honest(explainer, truth, method, bound):
    explanations = explainer.explain(ROWS, ExplainConfig(method, bound))
    errors = relative_error(explanations.attributions, truth)
    assert explanations.converged.all()
    assert (errors < 1.5 * bound).mean() >= 0.95
    assert (errors < np.maximum(2 * explanations.error, 1e-4)).mean() >= 0.95
    assert errors.mean() > bound / 4, "it spent far more than the bound needs"
    change = explanations.output - explanations.baseline_output
    assert explanations.attributions.sum(axis=1) == pytest.approx(change, abs=1e-5)


def test_errors_average_out_over_seeds(explainer, truth):
    copies_of_one_row = ROWS[np.zeros(2000, int)]
    seeds = np.arange(2000, dtype=np.uint64)
    explanations = explainer.explain(copies_of_one_row, ExplainConfig("kernel-shap", 0.2), seeds)
    error_of_mean = relative_error(explanations.attributions.mean(axis=0), truth[0])
    mean_error = relative_error(explanations.attributions, truth[0]).mean()
    assert error_of_mean < mean_error / 4


def test_a_result_does_not_depend_on_its_batch(explainer):
    together = explainer.explain(ROWS, ExplainConfig()).attributions
    for part in [np.array([7]), np.arange(149, 20, -3)]:
        apart = explainer.explain(ROWS[part], ExplainConfig()).attributions
        assert apart == pytest.approx(together[part], abs=2e-5)


def test_batch_sizes_do_not_recompile(explainer):
    for size in (1, 2, 3, 17, 64, 150, 600, 2_000, 9_000):
        explainer.explain(ROWS[np.arange(size) % len(ROWS)], ExplainConfig())
    max_compilations = 2 if explainer.device.startswith("CPU") else 5
    assert 1 <= explainer.tile_scorer.kernel.compilations <= max_compilations


def test_a_row_out_of_budget_says_so(explainer):
    explanations = explainer.explain(ROWS[:5], ExplainConfig("kernel-shap", 0.001, budget=128))
    assert explanations.evaluations.max() <= 128
    assert [explanation["converged"] for explanation in explanations] == [False] * 5


def test_several_baselines_give_the_mean(explainer):
    baselines = ROWS[5:8]
    explanations = explainer.explain(ROWS[:2], ExplainConfig("exact-shapley", baselines=baselines))
    by_baseline = [true_values(ROWS.values[1], baseline) for baseline in baselines.values]
    assert explanations.attributions[1] == pytest.approx(np.mean(by_baseline, axis=0), abs=1e-5)
    mean_output = logits(WEIGHTS, baselines.values).mean()
    assert explanations.baseline_output[1] == pytest.approx(mean_output, abs=1e-5)
    assert len(explanations[1]["baseline"]) == 3


def test_a_fixed_feature_keeps_its_value_in_the_baseline(explainer):
    row = ROWS.values[0]
    baseline = np.zeros(FEATURES)
    baseline[3] = row[3]
    explanation = explainer.explain(ROWS[:1], ExplainConfig("exact-shapley", fixed=("x3",)))[0]
    expected = true_values(row, baseline)
    assert list(explanation["attributions"].values()) == pytest.approx(expected, abs=1e-5)
    assert explanation["baseline"]["x3"] == row[3]


@pytest.mark.parametrize(
    "method", ["exact-shapley", "shapley", "kernel-shap", "sampled-shapley", "integrated-gradients"]
)
def test_a_row_equal_to_its_baseline(explainer, method):
    explanation = explainer.explain(numeric_rows(np.zeros(FEATURES)), ExplainConfig(method))[0]
    assert set(explanation["attributions"].values()) == {0}
    assert explanation["error"] == 0
    assert explanation["approximation_error"] == 0
