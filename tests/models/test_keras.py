import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import skewlight
from harness.running import environment
from skewlight import SkewlightError
from skewlight.models.backend import load_keras
from tests.support.models import dense_network
from tests.support.oracles import brute_force_shapley, logits, path_integral, random_weights

TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 4)), columns=list("abcd"))
ROW, MEDIANS = TABLE.to_numpy()[3], TABLE.median().to_numpy()


def assert_explains(bundle, predict, **question):
    found = bundle.explain(ROW, method="shapley", **question)
    assert found.attributions[0] == pytest.approx(
        brute_force_shapley(predict, ROW, MEDIANS), abs=2e-4
    )
    assert found.output[0] == pytest.approx(np.ravel(predict(ROW[None]))[0], abs=2e-4)
    return found[0]


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_confident_binary_model_is_explained_before_its_sigmoid(tmp_path, suffix):
    weights = random_weights([4, 8, 1])
    weights[-1] += 40
    dense_network(weights, "sigmoid").save(tmp_path / f"model{suffix}")
    skewlight.register(tmp_path / f"model{suffix}", TABLE, tmp_path / "bundle")
    found = assert_explains(skewlight.load(tmp_path / "bundle"), lambda rows: logits(weights, rows))
    assert (found["scale"], found["class"]) == ("logit", 1)


def test_two_softmax_outputs_are_one_logit(tmp_path):
    weights = random_weights([4, 8, 2])
    bundle = skewlight.register(dense_network(weights, "softmax"), TABLE, tmp_path / "bundle")
    assert_explains(bundle, lambda rows: logits(weights, rows) @ [-1, 1])
    assert (
        assert_explains(bundle, lambda rows: logits(weights, rows) @ [1, -1], target=0)["class"]
        == 0
    )


def test_any_class_and_one_against_another(tmp_path):
    weights = random_weights([4, 8, 3], seed=3)
    labelled = TABLE.assign(
        y=np.array(["zebra", "ant", "mole"])[logits(weights, TABLE.to_numpy()).argmax(axis=1)]
    )
    labelled.loc[:2, "y"] = ["zebra", "ant", "mole"]
    bundle = skewlight.register(
        dense_network(weights, "softmax"), labelled, tmp_path / "bundle", label="y"
    )
    assert bundle.output.classes == ("zebra", "ant", "mole")
    top = logits(weights, ROW).argmax()
    assert (
        assert_explains(bundle, lambda rows: logits(weights, rows) @ (np.eye(3)[top] - 1 / 3))[
            "class"
        ]
        == labelled.y[3]
    )
    assert_explains(
        bundle, lambda rows: logits(weights, rows) @ [0, -1, 1], target="mole", against="ant"
    )


def test_a_linear_output_is_a_logit_if_the_labels_are_binary(tmp_path):
    model = dense_network(random_weights([4, 8, 1]))
    assert (
        skewlight.register(
            model, TABLE.assign(y=TABLE.a > 0), tmp_path / "one", label="y"
        ).output.task
        == "binary"
    )
    assert (
        skewlight.register(model, TABLE.assign(y=TABLE.a), tmp_path / "two", label="y").output.task
        == "regression"
    )


def test_nested_models_shared_layers_and_pooling(tmp_path):
    keras = load_keras()
    layers, inputs = keras.layers, keras.Input((4,))
    shared = keras.Sequential(
        [
            keras.Input((4,)),
            layers.Dense(4, "tanh"),
            layers.BatchNormalization(),
            layers.Dropout(0.5),
        ]
    )
    pooled = layers.Flatten()(
        layers.MaxPooling1D(2)(layers.Reshape((4, 1))(shared(shared(inputs))))
    )
    score = layers.Dense(1)(pooled)
    bundle = skewlight.register(
        keras.Model(inputs, layers.Activation("sigmoid")(score)), TABLE, tmp_path / "bundle"
    )
    assert_explains(bundle, lambda rows: np.asarray(keras.Model(inputs, score)(rows)))


def test_a_value_that_the_model_cannot_take_is_substituted_and_named(tmp_path):
    bundle = skewlight.register(
        dense_network(random_weights([4, 8, 1])), TABLE, tmp_path / "bundle"
    )
    found = bundle.explain({"a": None, "b": 1.0, "c": 2.0, "d": 3.0})[0]
    assert (found["substituted"], found["attributions"]["a"]) == (["a"], 0)


def test_a_one_hot_block_gets_one_attribution_and_a_real_baseline(tmp_path):
    weights, colours = (
        random_weights([4, 8, 1]),
        np.resize(["red", "red", "blue", "green", "blue", "red", "green"], 600),
    )
    table = pd.get_dummies(pd.DataFrame({"size": TABLE.a, "colour": colours}), dtype=float)
    found = skewlight.register(dense_network(weights), table, tmp_path / "bundle").explain(
        table[2:3], method="shapley"
    )[0]
    foil = np.array([TABLE.a.median(), 0, 0, 1])
    expected = brute_force_shapley(
        lambda rows: logits(weights, rows), table.to_numpy()[2], foil, [[0], [1, 2, 3]]
    )
    assert found["attributions"] == pytest.approx(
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
def named():
    """Strings through an embedding and a one-hot, an integer id, and a binned number."""
    pytest.importorskip("tensorflow")
    keras = load_keras()
    keras.utils.set_random_seed(0)
    layers, random = keras.layers, np.random.default_rng(0)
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


def call_named(model, table, rows):
    import tensorflow as tf

    given = {name: np.array([[value] for value in rows[:, j]]) for j, name in enumerate(table)}
    if load_keras().backend.backend() == "jax":
        # JAX takes no strings at a model's door, but each layer takes its own.
        return np.asarray(model._run_through_graph(given, operation_fn=lambda operation: operation))
    return model({name: tf.constant(values) for name, values in given.items()}).numpy()


@pytest.mark.parametrize("city", ["01234", "2.0", "Atlantis"])
def test_named_inputs_get_one_attribution_each(named, tmp_path, city):
    model, table = named
    table.to_csv(tmp_path / "table.csv", index=False)
    bundle = skewlight.register(model, tmp_path / "table.csv", tmp_path / "bundle")
    row = {"city": city, "plan": "free", "store": 3, "price": 1.5, "age": 70}
    found = bundle.explain(row)[0]
    foil = np.array([found["baseline"][name] for name in table], object)
    expected = brute_force_shapley(
        lambda rows: call_named(model, table, rows), np.array(list(row.values()), object), foil
    )
    assert found["attributions"] == pytest.approx(dict(zip(table, expected, strict=True)), abs=1e-5)
    gradients = bundle.explain(row, method="integrated-gradients")[0]
    assert sum(gradients["attributions"].values()) == pytest.approx(expected.sum(), abs=1e-3)
    assert (gradients["attributions"]["city"] == 0) == (city == foil[0])


def test_a_missing_input_is_named(named, tmp_path):
    with pytest.raises(SkewlightError, match="no column 'plan'"):
        skewlight.register(named[0], named[1].drop(columns="plan"), tmp_path / "bundle")


def test_saved_models(tmp_path):
    tf, weights = pytest.importorskip("tensorflow"), random_weights([4, 8, 1])
    module = tf.Module()
    module.weights = [tf.Variable(array) for array in weights]

    def dense(x):
        kernel, bias, last, offset = module.weights
        return {"risk": tf.sigmoid(tf.nn.relu(x @ kernel + bias) @ last + offset + 30)}

    def worded(word, size):
        return {"price": tf.where(word == "big", 10.0, 1.0) * size}

    specs = {
        dense: [tf.TensorSpec((None, 4))],
        worded: [tf.TensorSpec((None,), tf.string), tf.TensorSpec((None,))],
    }
    for function, signature in specs.items():
        tf.saved_model.save(
            module, tmp_path / function.__name__, tf.function(function, input_signature=signature)
        )
    bundle = skewlight.register(tmp_path / "dense", TABLE, tmp_path / "one")
    assert_explains(bundle, lambda rows: logits(weights, rows) + 30)
    # The Makefile also runs this test with Keras on JAX.
    assert bundle.explainer.device.endswith("(TensorFlow)")
    gradients = bundle.explain(ROW, method="integrated-gradients", max_error=0.001)
    assert gradients.attributions[0] == pytest.approx(
        path_integral(weights, ROW, MEDIANS), abs=0.01
    )
    table = pd.DataFrame({"word": ["small", "small", "big"] * 9, "size": [2.0, 2.0, 4.0] * 9})
    found = skewlight.register(tmp_path / "worded", table, tmp_path / "two").explain(table[2:3])[0]
    assert found["attributions"] == pytest.approx({"word": 27, "size": 11})


def test_the_compiled_path_runs_on_jax_without_tensorflow(tmp_path):
    weights = random_weights([4, 8, 1])
    skewlight.register(dense_network(weights), TABLE, tmp_path / "bundle")
    script = (
        "import sys; sys.modules['tensorflow'] = None; import numpy, skewlight;"
        "bundle = skewlight.load('bundle'); bundle.reference; assert 'keras' not in sys.modules;"
        "print(*(bundle.explain(numpy.ones(4), method=m).output[0] for m in ('shapley', "
        "'integrated-gradients')), bundle.explainer.device)"
    )
    variables = {name: value for name, value in environment().items() if name != "KERAS_BACKEND"}
    words = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, env=variables, text=True
    ).split()
    assert [float(word) for word in words[:2]] == pytest.approx(
        [logits(weights, np.ones(4))[0]] * 2, abs=1e-5
    )
    assert words[-1] == "(JAX)"
