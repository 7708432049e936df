"""Keras models are explained by their logits, with one attribution for each feature.

The Makefile runs these tests twice: with Keras on TensorFlow, and with Keras on JAX.
"""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import skewlight
from harness.running import environment
from skewlight import SkewlightError
from skewlight.models.backend import load_keras
from tests.models.network_checks import ROW, TABLE, explain_and_check
from tests.support.models import dense_network
from tests.support.oracles import brute_force_shapley, logits, random_weights


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_confident_binary_model_is_explained_before_its_sigmoid(tmp_path, suffix):
    weights = random_weights([4, 8, 1])
    # With this bias, the sigmoid rounds every probability to 1.
    weights[-1] += 40
    dense_network(weights, "sigmoid").save(tmp_path / f"model{suffix}")
    skewlight.register(tmp_path / f"model{suffix}", TABLE, tmp_path / "bundle")
    bundle = skewlight.load(tmp_path / "bundle")
    explanation = explain_and_check(bundle, lambda rows: logits(weights, rows))
    assert explanation["scale"] == "logit"
    assert explanation["class"] == 1


def test_two_softmax_outputs_are_one_logit(tmp_path):
    weights = random_weights([4, 8, 2])
    bundle = skewlight.register(dense_network(weights, "softmax"), TABLE, tmp_path / "bundle")
    explain_and_check(bundle, lambda rows: logits(weights, rows) @ [-1, 1])
    explanation = explain_and_check(bundle, lambda rows: logits(weights, rows) @ [1, -1], target=0)
    assert explanation["class"] == 0


def test_the_top_class_is_explained_or_one_class_against_another(tmp_path):
    weights = random_weights([4, 8, 3], seed=3)
    classes = np.array(["zebra", "ant", "mole"])
    labelled = TABLE.assign(y=classes[logits(weights, TABLE.to_numpy()).argmax(axis=1)])
    labelled.loc[:2, "y"] = classes
    model = dense_network(weights, "softmax")
    bundle = skewlight.register(model, labelled, tmp_path / "bundle", label="y")
    assert bundle.output.classes == ("zebra", "ant", "mole")

    top_class_minus_mean = np.eye(3)[logits(weights, ROW).argmax()] - 1 / 3
    explanation = explain_and_check(
        bundle, lambda rows: logits(weights, rows) @ top_class_minus_mean
    )
    assert explanation["class"] == labelled.y[3]
    explain_and_check(
        bundle, lambda rows: logits(weights, rows) @ [0, -1, 1], target="mole", against="ant"
    )


def test_a_linear_output_is_a_logit_if_the_labels_are_binary(tmp_path):
    model = dense_network(random_weights([4, 8, 1]))
    classifier = skewlight.register(model, TABLE.assign(y=TABLE.a > 0), tmp_path / "one", label="y")
    assert classifier.output.task == "binary"
    regressor = skewlight.register(model, TABLE.assign(y=TABLE.a), tmp_path / "two", label="y")
    assert regressor.output.task == "regression"


def test_nested_models_shared_layers_and_pooling(tmp_path):
    keras = load_keras()
    keras.utils.set_random_seed(0)
    layers = keras.layers
    inputs = keras.Input((4,))
    shared = keras.Sequential(
        [
            keras.Input((4,)),
            layers.Dense(4, "tanh"),
            layers.BatchNormalization(),
            layers.Dropout(0.5),
        ]
    )
    sequence = layers.Reshape((4, 1))(shared(shared(inputs)))
    pooled = layers.Flatten()(layers.MaxPooling1D(2)(sequence))
    score = layers.Dense(1)(pooled)
    bundle = skewlight.register(
        keras.Model(inputs, layers.Activation("sigmoid")(score)), TABLE, tmp_path / "bundle"
    )
    explain_and_check(bundle, lambda rows: np.asarray(keras.Model(inputs, score)(rows)))


def test_a_value_that_the_model_cannot_take_is_substituted_and_named(tmp_path):
    bundle = skewlight.register(
        dense_network(random_weights([4, 8, 1])), TABLE, tmp_path / "bundle"
    )
    explanation = bundle.explain({"a": None, "b": 1.0, "c": 2.0, "d": 3.0})[0]
    assert explanation["substituted"] == ["a"]
    assert explanation["attributions"]["a"] == 0


def test_a_one_hot_block_gets_one_attribution_and_a_real_baseline(tmp_path):
    weights = random_weights([4, 8, 1])
    colours = np.resize(["red", "red", "blue", "green", "blue", "red", "green"], 600)
    table = pd.get_dummies(pd.DataFrame({"size": TABLE.a, "colour": colours}), dtype=float)
    bundle = skewlight.register(dense_network(weights), table, tmp_path / "bundle")
    explanation = bundle.explain(table[2:3], method="shapley")[0]
    # The most common colour is red, whose column is the last.
    baseline = np.array([TABLE.a.median(), 0, 0, 1])
    expected = brute_force_shapley(
        lambda rows: logits(weights, rows), table.to_numpy()[2], baseline, groups=[[0], [1, 2, 3]]
    )
    assert explanation["attributions"] == pytest.approx(
        {"size": expected[0], "colour": expected[1]}, abs=1e-5
    )


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.assign(y=1), "takes 4 columns.*'y'"),
        (TABLE.assign(c="high"), "Column 'c' must hold numbers.*'high'"),
    ],
)
def test_a_table_that_does_not_fit_names_the_column(tmp_path, table, message):
    with pytest.raises(SkewlightError, match=message):
        skewlight.register(dense_network(random_weights([4, 8, 1])), table, tmp_path / "bundle")
    assert not (tmp_path / "bundle").exists()


@pytest.fixture(scope="module")
def model_and_table():
    """A model with named inputs: two strings, an integer id, a plain number and a binned number."""
    pytest.importorskip("tensorflow")
    keras = load_keras()
    keras.utils.set_random_seed(0)
    layers = keras.layers
    random = np.random.default_rng(0)
    kinds = {
        "city": "string",
        "plan": "string",
        "store": "int32",
        "price": "float32",
        "age": "float32",
    }
    inputs = {name: keras.Input((1,), name=name, dtype=kind) for name, kind in kinds.items()}
    city = layers.StringLookup(vocabulary=["01234", "2.0", "Oslo"])(inputs["city"])
    parts = [
        layers.Flatten()(layers.Embedding(4, 3, embeddings_initializer="glorot_normal")(city)),
        layers.StringLookup(vocabulary=["free", "paid"], output_mode="one_hot")(inputs["plan"]),
        layers.Flatten()(
            layers.Embedding(5, 2, embeddings_initializer="glorot_normal")(inputs["store"])
        ),
        layers.Discretization([30, 50], output_mode="one_hot")(inputs["age"]),
    ]
    parts = [layers.Flatten()(keras.ops.cast(part, "float32")) for part in parts]
    model = keras.Model(
        inputs,
        layers.Dense(1)(layers.Dense(8, "tanh")(layers.Concatenate()([*parts, inputs["price"]]))),
    )
    columns = {
        "city": ["01234", "2.0", "Oslo"],
        "plan": ["free", "paid"],
        "store": range(5),
        "price": TABLE.a,
        "age": range(18, 80),
    }
    return model, pd.DataFrame(
        {name: random.choice(list(values), 500) for name, values in columns.items()}
    )


def call_with_named_inputs(model, table, rows):
    import tensorflow as tf

    inputs = {name: np.array([[value] for value in rows[:, j]]) for j, name in enumerate(table)}
    if load_keras().backend.backend() == "jax":
        # On JAX, a model refuses strings although its layers take them.
        return np.asarray(
            model._run_through_graph(inputs, operation_fn=lambda operation: operation)
        )
    return model({name: tf.constant(values) for name, values in inputs.items()}).numpy()


@pytest.mark.parametrize("city", ["01234", "2.0", "Atlantis"])
def test_named_inputs_get_one_attribution_each(model_and_table, tmp_path, city):
    model, table = model_and_table
    table.to_csv(tmp_path / "table.csv", index=False)
    bundle = skewlight.register(model, tmp_path / "table.csv", tmp_path / "bundle")
    row = {"city": city, "plan": "free", "store": 3, "price": 1.5, "age": 70}
    explanation = bundle.explain(row)[0]
    baseline = np.array([explanation["baseline"][name] for name in table], object)
    expected = brute_force_shapley(
        lambda rows: call_with_named_inputs(model, table, rows),
        np.array(list(row.values()), object),
        baseline,
    )
    assert explanation["attributions"] == pytest.approx(
        dict(zip(table, expected, strict=True)), abs=1e-5
    )
    gradient_explanation = bundle.explain(row, method="integrated-gradients")[0]
    assert sum(gradient_explanation["attributions"].values()) == pytest.approx(
        expected.sum(), abs=1e-3
    )
    assert (gradient_explanation["attributions"]["city"] == 0) == (city == baseline[0])


def test_a_missing_input_is_named(model_and_table, tmp_path):
    model, table = model_and_table
    with pytest.raises(SkewlightError, match="no column 'plan'"):
        skewlight.register(model, table.drop(columns="plan"), tmp_path / "bundle")


WITHOUT_TENSORFLOW = """
import sys

sys.modules["tensorflow"] = None
import numpy
import skewlight

bundle = skewlight.load("bundle")
bundle.reference
assert "keras" not in sys.modules
for method in ("shapley", "integrated-gradients"):
    print(bundle.explain(numpy.ones(4), method=method).output[0])
print(bundle.explainer.device)
"""


def test_the_compiled_path_runs_on_jax_without_tensorflow(tmp_path):
    weights = random_weights([4, 8, 1])
    skewlight.register(dense_network(weights), TABLE, tmp_path / "bundle")
    variables = {name: value for name, value in environment().items() if name != "KERAS_BACKEND"}
    printed = subprocess.check_output(
        [sys.executable, "-c", WITHOUT_TENSORFLOW], cwd=tmp_path, env=variables, text=True
    )
    shapley_output, gradient_output, device = printed.splitlines()
    expected = logits(weights, np.ones(4))[0]
    assert float(shapley_output) == pytest.approx(expected, abs=1e-5)
    assert float(gradient_output) == pytest.approx(expected, abs=1e-5)
    assert device.endswith(" (JAX)")
