"""Small models. The functions are registered by their import paths."""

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

SHOPS = {"north": 0.0, "south": 0.9, "east": -0.7, "west": 0.2}
PAYMENTS = "tests.support.models:payment_risk"


def payments(count, seed):
    """`noise` is ignored by the model; north and south are equally common."""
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
    amount, shop = (
        rows["amount"].fillna(20).clip(upper=2000),
        rows["shop"].map(SHOPS).fillna(0).astype(float),
    )
    score = (
        -3
        + amount / 25
        - (rows["age"].fillna(45) - 45) / 40
        + shop
        + rows["speed"].fillna(0) * (0.6 + shop / 4)
    )
    return expit(score.to_numpy(float))


def three_way(rows):
    scores = np.column_stack([rows[:, 0], -rows[:, 0] + rows[:, 1], rows[:, 1] * rows[:, 2] - 3])
    return softmax(scores, axis=1)


def product(rows):
    return rows[:, 0] * rows[:, 1]


def picky(rows):
    """Has no answer for one value that training never had."""
    return np.where(rows[:, 0] == 13.25, np.nan, rows[:, 0] + rows[:, 1])


def deadly(rows):
    if (rows[:, 0] == 13.25).any():
        import os

        os._exit(9)
    return rows[:, 0] + rows[:, 1]


def dense_network(weights, activation=None):
    keras = load_keras()
    hidden = [keras.layers.Dense(len(bias), "relu") for bias in weights[1:-2:2]]
    model = keras.Sequential(
        [keras.Input((len(weights[0]),)), *hidden, keras.layers.Dense(len(weights[-1]), activation)]
    )
    model.set_weights(weights)
    return model


def numeric_rows(values):
    values = np.atleast_2d(np.asarray(values, float))
    return Rows(tuple(Feature(f"x{j}") for j in range(values.shape[1])), values)


def _explainer(model, baselines):
    return Explainer(model, Schema(baselines.features), Output("regression", "identity"), baselines)


def function_explainer(function, baseline):
    baselines = numeric_rows(baseline)
    return _explainer(
        black_box(lambda rows: function(rows.values), baselines.features, "value"), baselines
    )


def network_explainer(model, baseline, folder):
    model.save(folder / "network.keras")
    baselines = numeric_rows(baseline)
    return _explainer(KerasAdapter(folder / "network.keras").bind(baselines, "value"), baselines)
