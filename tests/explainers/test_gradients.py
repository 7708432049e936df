import numpy as np
import pytest

from skewlight import SkewlightError
from skewlight.explainers.explainer import ExplainConfig
from skewlight.explainers.method_choice import choose_method
from skewlight.models import backend
from skewlight.models.keras.framework import keras_framework
from skewlight.models.kernel import Kernel
from tests.support.models import dense_network, function_explainer, network_explainer, numeric_rows
from tests.support.oracles import path_integral, random_weights, relative_error

GRADIENTS = "integrated-gradients"


def functional(width, body):
    keras = backend.load_keras()
    inputs = keras.Input((width,))
    return keras.Model(inputs, body(inputs, keras))


@pytest.mark.parametrize("bound", [0.05, 0.01])
def test_against_a_fine_integral_by_hand(tmp_path, bound):
    weights, rows = random_weights([20, 32, 16, 1]), np.random.default_rng(0).normal(size=(150, 20))
    found = network_explainer(dense_network(weights), np.zeros(20), tmp_path).explain(
        numeric_rows(rows), ExplainConfig(GRADIENTS, bound)
    )
    errors = relative_error(
        found.attributions, np.array([path_integral(weights, row, np.zeros(20)) for row in rows])
    )
    assert (errors < 1.5 * bound).mean() >= 0.95
    assert (errors < np.maximum(2 * found.error, 1e-3)).mean() >= 0.95
    assert found.evaluations.min() < found.evaluations.max(), (
        "only the rows that need it are refined"
    )
    change = found.output - found.baseline_output
    assert found.approximation_error == pytest.approx(
        np.abs(change - found.attributions.sum(axis=1)) / np.abs(change), abs=1e-6
    )


def test_for_a_minimum_shapley_credits_both_and_gradients_the_smaller(tmp_path):
    explainer = network_explainer(
        functional(2, lambda x, keras: keras.ops.min(x, axis=1, keepdims=True)), [0, 0], tmp_path
    )
    assert explainer.explain(numeric_rows([1, 3]), ExplainConfig()).attributions[
        0
    ] == pytest.approx([0.5, 0.5])
    assert explainer.explain(numeric_rows([1, 3]), ExplainConfig(GRADIENTS)).attributions[
        0
    ] == pytest.approx([1, 0], abs=1e-6)


def test_a_missing_value_is_credited_with_its_step(tmp_path):
    def body(x, keras):
        return keras.ops.prod(keras.ops.where(keras.ops.isnan(x), 5.0, x), axis=1, keepdims=True)

    found = network_explainer(functional(2, body), [1, 1], tmp_path).explain(
        numeric_rows([3, np.nan]), ExplainConfig(GRADIENTS)
    )
    assert found.attributions[0] == pytest.approx([3 - 1, 15 - 3], abs=1e-4)


def test_a_step_that_gradients_cannot_see_shows_in_the_error(tmp_path):
    def body(x, keras):
        return keras.ops.cast(x[:, :1] > 0.5, "float32") + x[:, 1:]

    found = network_explainer(functional(2, body), [0, 0], tmp_path).explain(
        numeric_rows([1, 1]), ExplainConfig(GRADIENTS, budget=512)
    )
    assert not found.converged[0]
    assert found.approximation_error[0] == pytest.approx(0.5)


def test_a_black_box_has_no_gradients():
    with pytest.raises(SkewlightError, match="needs gradients"):
        function_explainer(lambda rows: rows[:, 0], [0]).explain(
            numeric_rows([1]), ExplainConfig(GRADIENTS)
        )


@pytest.mark.parametrize(("activation", "chosen"), [("tanh", GRADIENTS), ("relu", "shapley")])
def test_auto_takes_gradients_only_where_they_add_up(tmp_path, activation, chosen):
    def body(x, keras):
        keras.utils.set_random_seed(0)
        return keras.layers.Dense(1)(
            keras.layers.Dense(16, activation, bias_initializer="random_normal")(x)
        )

    explainer, rows = (
        network_explainer(functional(20, body), np.zeros(20), tmp_path),
        np.random.default_rng(0).normal(size=(48, 20)),
    )
    assert choose_method(explainer, numeric_rows(rows), ExplainConfig()) == chosen


def test_a_kernel_halves_its_batch_after_running_out_of_memory():
    def double(items):
        if items.shape[0] > 32:
            raise RuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate")
        return items * 2

    items = np.arange(3000, dtype=np.float32).reshape(-1, 2)
    assert (Kernel(double, 1, 2, framework=keras_framework())(items) == 2 * items).all()
