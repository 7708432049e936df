"""Which method `auto` chooses for a network."""

import numpy as np
import pytest

from skewlight.explainers.explainer import ExplainConfig
from skewlight.explainers.method_choice import choose_method
from tests.explainers.networks import functional_network
from tests.support.models import network_explainer, numeric_rows


@pytest.mark.parametrize(
    ("activation", "expected"), [("tanh", "integrated-gradients"), ("relu", "shapley")]
)
def test_auto_takes_gradients_only_where_they_add_up(tmp_path, activation, expected):
    def one_hidden_layer(inputs, keras):
        keras.utils.set_random_seed(0)
        output_layer = keras.layers.Dense(1)
        hidden_layer = keras.layers.Dense(16, activation, bias_initializer="random_normal")
        return output_layer(hidden_layer(inputs))

    explainer = network_explainer(functional_network(20, one_hidden_layer), np.zeros(20), tmp_path)
    rows = numeric_rows(np.random.default_rng(0).normal(size=(48, 20)))
    assert choose_method(explainer, rows, ExplainConfig()) == expected
