"""The numeric tables and the plain networks on which explainers are compared."""

from typing import NamedTuple

import numpy as np
import pandas as pd

import skewlight
from benchmarks import datasets
from skewlight.models.backend import load_keras

TABLES = ("flights", "adult", "spambase", "synthetic-30", "synthetic-200")


class DenseNetwork(NamedTuple):
    bundle: object
    #: Each layer's kernel and bias in turn, from which a peer builds the same network.
    weights: list[np.ndarray]
    #: Rows to explain, drawn from the table with replacement.
    rows: np.ndarray


def _synthetic_table(feature_count):
    """Make correlated features of unequal importance, and a label that is not linear in them."""
    random = np.random.default_rng(0)
    factors = random.normal(size=(20_000, 8))
    loadings = random.normal(size=(8, feature_count))
    values = factors @ loadings / 3 + random.normal(size=(20_000, feature_count))
    kernel = random.normal(size=(feature_count, 12)) * random.exponential(size=(feature_count, 1))
    scores = np.maximum(values @ kernel, 0) @ random.normal(size=12)
    return pd.DataFrame(values).add_prefix("x"), (scores > np.median(scores)).astype(int)


def numeric_table(name, data_folder):
    """Return standardised features and a binary label. A category becomes its mean label."""
    if name.startswith("synthetic-"):
        return _synthetic_table(int(name.removeprefix("synthetic-")))
    table = datasets.load_table(name, data_folder)
    table = table.take(np.random.default_rng(0).permutation(len(table))[:40_000])
    labels = pd.factorize(table.labels, sort=True)[0]
    features = table.features
    for column in table.categorical_names:
        features[column] = pd.Series(labels).groupby(features[column].fillna("")).transform("mean")
    features = features.fillna(features.median())
    return (features - features.mean()) / features.std(), labels


def dense_network(name, data_folder, work, row_count=10_000):
    """Train and register a network with ReLU layers of 128 and 64 units, or load it."""
    keras = load_keras()
    features, labels = numeric_table(name, data_folder)
    features = features.astype(np.float32)
    folder = work / f"dense-{name}"
    model_path = work / f"dense-{name}.keras"
    if not folder.exists():
        keras.utils.set_random_seed(0)
        model = keras.Sequential(
            [
                keras.Input((features.shape[1],)),
                keras.layers.Dense(128, "relu"),
                keras.layers.Dense(64, "relu"),
                keras.layers.Dense(1, "sigmoid"),
            ]
        )
        model.compile("adam", "binary_crossentropy")
        model.fit(features.to_numpy(), labels, batch_size=256, epochs=5, verbose=0)
        model.save(model_path)
        skewlight.register(model_path, features[:4_000], folder, method="shapley")
    weights = keras.saving.load_model(model_path, compile=False).get_weights()
    positions = np.random.default_rng(1).integers(len(features), size=row_count)
    return DenseNetwork(skewlight.load(folder), weights, features.to_numpy(float)[positions])
