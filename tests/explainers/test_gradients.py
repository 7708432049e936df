"""Integrated Gradients on tables, against closed forms and a fine integral made by hand."""

import numpy as np
import pytest

from skewlight import SkewlightError
from skewlight.explainers.explainer import ExplainConfig
from tests.explainers.networks import functional_network
from tests.support.models import dense_network, function_explainer, network_explainer, numeric_rows
from tests.support.oracles import path_integral, random_weights, relative_error

GRADIENTS = "integrated-gradients"


@pytest.mark.parametrize("bound", [0.05, 0.01])
def test_against_a_fine_integral_by_hand(tmp_path, bound):
    weights = random_weights([20, 32, 16, 1])
    rows = np.random.default_rng(0).normal(size=(150, 20))
    baseline = np.zeros(20)
    explainer = network_explainer(dense_network(weights), baseline, tmp_path)
    explanations = explainer.explain(numeric_rows(rows), ExplainConfig(GRADIENTS, bound))

    truth = np.array([path_integral(weights, row, baseline) for row in rows])
    errors = relative_error(explanations.attributions, truth)
    assert (errors < 1.5 * bound).mean() >= 0.95
    assert (errors < np.maximum(2 * explanations.error, 1e-3)).mean() >= 0.95
    evaluations = explanations.evaluations
    assert evaluations.min() < evaluations.max(), "only the rows that need it are refined"
    change = explanations.output - explanations.baseline_output
    gap = np.abs(change - explanations.attributions.sum(axis=1))
    assert explanations.approximation_error == pytest.approx(gap / np.abs(change), abs=1e-6)


def test_for_a_minimum_shapley_credits_both_and_gradients_the_smaller(tmp_path):
    def minimum(inputs, keras):
        return keras.ops.min(inputs, axis=1, keepdims=True)

    explainer = network_explainer(functional_network(2, minimum), [0, 0], tmp_path)
    by_shapley = explainer.explain(numeric_rows([1, 3]), ExplainConfig())
    by_gradients = explainer.explain(numeric_rows([1, 3]), ExplainConfig(GRADIENTS))
    assert by_shapley.attributions[0] == pytest.approx([0.5, 0.5])
    assert by_gradients.attributions[0] == pytest.approx([1, 0], abs=1e-6)


def test_a_missing_value_is_credited_with_its_step(tmp_path):
    def product_with_five_for_missing(inputs, keras):
        filled = keras.ops.where(keras.ops.isnan(inputs), 5.0, inputs)
        return keras.ops.prod(filled, axis=1, keepdims=True)

    network = functional_network(2, product_with_five_for_missing)
    explainer = network_explainer(network, [1, 1], tmp_path)
    explanations = explainer.explain(numeric_rows([3, np.nan]), ExplainConfig(GRADIENTS))
    # The path takes the output from 1 to 3, and the jump to the missing value takes it to 15.
    assert explanations.attributions[0] == pytest.approx([3 - 1, 15 - 3], abs=1e-4)


def test_a_step_that_gradients_cannot_see_shows_in_the_error(tmp_path):
    def step_plus_slope(inputs, keras):
        return keras.ops.cast(inputs[:, :1] > 0.5, "float32") + inputs[:, 1:]

    explainer = network_explainer(functional_network(2, step_plus_slope), [0, 0], tmp_path)
    explanations = explainer.explain(numeric_rows([1, 1]), ExplainConfig(GRADIENTS, budget=512))
    assert not explanations.converged[0]
    assert explanations.approximation_error[0] == pytest.approx(0.5)


def test_a_black_box_has_no_gradients():
    explainer = function_explainer(lambda rows: rows[:, 0], [0])
    with pytest.raises(SkewlightError, match="needs gradients"):
        explainer.explain(numeric_rows([1]), ExplainConfig(GRADIENTS))
