"""SavedModel folders are explained with gradients where they can be, and else as black boxes."""

import pandas as pd
import pytest

import skewlight
from tests.models.network_checks import MEDIANS, ROW, TABLE, explain_and_check
from tests.support.oracles import logits, path_integral, random_weights


@pytest.fixture
def tf():
    return pytest.importorskip("tensorflow")


def test_a_confident_network_is_explained_before_its_sigmoid(tf, tmp_path):
    weights = random_weights([4, 8, 1])
    module = tf.Module()
    module.weights = [tf.Variable(array) for array in weights]

    @tf.function(input_signature=[tf.TensorSpec((None, 4))])
    def serve(x):
        kernel, bias, last_kernel, last_bias = module.weights
        return {"risk": tf.sigmoid(tf.nn.relu(x @ kernel + bias) @ last_kernel + last_bias + 30)}

    tf.saved_model.save(module, tmp_path / "model", serve)
    bundle = skewlight.register(tmp_path / "model", TABLE, tmp_path / "bundle")
    explain_and_check(bundle, lambda rows: logits(weights, rows) + 30)
    # This must hold even when Keras is on JAX, so the Makefile runs this test that way too.
    assert bundle.explainer.device.endswith("(TensorFlow)")
    explanations = bundle.explain(ROW, method="integrated-gradients", max_error=0.001)
    expected = path_integral(weights, ROW, MEDIANS)
    assert explanations.attributions[0] == pytest.approx(expected, abs=0.01)


def test_a_string_input_is_a_category(tf, tmp_path):
    @tf.function(input_signature=[tf.TensorSpec((None,), tf.string), tf.TensorSpec((None,))])
    def serve(word, size):
        return {"price": tf.where(word == "big", 10.0, 1.0) * size}

    tf.saved_model.save(tf.Module(), tmp_path / "model", serve)
    table = pd.DataFrame({"word": ["small", "small", "big"] * 9, "size": [2.0, 2.0, 4.0] * 9})
    bundle = skewlight.register(tmp_path / "model", table, tmp_path / "bundle")
    explanation = bundle.explain(table[2:3])[0]
    assert explanation["attributions"] == pytest.approx({"word": 27, "size": 11})
