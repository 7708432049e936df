"""Small models for tests, and explainers that need no bundle.

Tests register the model functions by their import paths. The golden bundles also store these
paths, so the functions' names and results must not change.
"""

import os

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from skewlight.explainers.explainer import Explainer
from skewlight.models.backend import load_keras
from skewlight.models.base import black_box
from skewlight.models.keras.adapter import KerasAdapter
from skewlight.schema.features import Feature, Schema
from skewlight.schema.outputs import Output
from skewlight.schema.rows import Rows

#: What each shop adds to the logit of a payment's risk.
SHOPS = {"north": 0.0, "south": 0.9, "east": -0.7, "west": 0.2}
PAYMENTS = "tests.support.models:payment_risk"


def payments(count, seed):
    """A table for `payment_risk`, which ignores `noise`. North and south are equally common."""
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "amount": random.lognormal(3, 0.6, count).round(2),
            "age": random.integers(18, 80, count).astype(float),
            "shop": random.choice(list(SHOPS), count, p=[0.35, 0.35, 0.2, 0.1]),
            "speed": random.normal(size=count),
            "noise": random.normal(size=count),
        }
    )


def payment_risk(rows):
    """The probability of fraud, for a frame like `payments`. Any value may be missing."""
    amount = rows["amount"].fillna(20).clip(upper=2000)
    age = rows["age"].fillna(45)
    shop = rows["shop"].map(SHOPS).fillna(0).astype(float)
    speed = rows["speed"].fillna(0)
    score = -3 + amount / 25 - (age - 45) / 40 + shop + speed * (0.6 + shop / 4)
    return expit(score.to_numpy(float))


def three_way(rows):
    """The probabilities of three classes, for a matrix of three columns. The last class is rare."""
    scores = np.column_stack([rows[:, 0], -rows[:, 0] + rows[:, 1], rows[:, 1] * rows[:, 2] - 3])
    return softmax(scores, axis=1)


def product(rows):
    return rows[:, 0] * rows[:, 1]


def picky(rows):
    """The sum of two columns, but NaN where the first is 13.25, a value that training never had."""
    return np.where(rows[:, 0] == 13.25, np.nan, rows[:, 0] + rows[:, 1])


def deadly(rows):
    """The sum of two columns. If the first holds 13.25, the process ends at once, as in a crash."""
    if (rows[:, 0] == 13.25).any():
        os._exit(9)
    return rows[:, 0] + rows[:, 1]


def dense_network(weights, activation=None):
    """A Keras network with these `random_weights`. `activation` is that of the last layer."""
    keras = load_keras()
    inputs = keras.Input((len(weights[0]),))
    hidden_layers = [keras.layers.Dense(len(bias), "relu") for bias in weights[1:-2:2]]
    output_layer = keras.layers.Dense(len(weights[-1]), activation)
    model = keras.Sequential([inputs, *hidden_layers, output_layer])
    model.set_weights(weights)
    return model


def numeric_rows(values):
    """Rows of the numeric features x0, x1 and so on, from a matrix or from one row."""
    values = np.atleast_2d(np.asarray(values, float))
    return Rows(tuple(Feature(f"x{j}") for j in range(values.shape[1])), values)


def _explainer(model, baselines):
    return Explainer(model, Schema(baselines.features), Output("regression", "identity"), baselines)


def function_explainer(function, baseline):
    """An explainer for a function of a matrix, which it treats as a black box."""
    baselines = numeric_rows(baseline)
    model = black_box(lambda rows: function(rows.values), baselines.features, "value")
    return _explainer(model, baselines)


def network_explainer(model, baseline, folder):
    """An explainer for a Keras model, which is first saved in `folder`."""
    model.save(folder / "network.keras")
    baselines = numeric_rows(baseline)
    return _explainer(KerasAdapter(folder / "network.keras").bind(baselines, "value"), baselines)
