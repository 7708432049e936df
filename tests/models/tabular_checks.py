"""Small tables, and a check of a model's attributions against brute force on its own library."""

import numpy as np
import pandas as pd
import pytest

import skewlight
from tests.support.oracles import brute_force_shapley

_random = np.random.default_rng(0)

#: Numbers, missing values, and categories of text and of integers. One name has a space.
MIXED = pd.DataFrame(
    {
        "a": _random.normal(size=800),
        "b": np.where(_random.random(800) < 0.2, np.nan, _random.integers(-2, 3, 800)),
        "kind of": pd.Categorical(_random.choice(list("zxywv"), 800), categories=list("zxywv")),
        "code": pd.Categorical(_random.choice([30, 10, 20], 800)),
    }
)
#: A target for regression, in which the features interact.
SCORE = (
    MIXED.a * MIXED.b.fillna(2)
    + MIXED["kind of"].isin(["x", "w"]) * (1 + MIXED.a)
    + (MIXED.code == 20)
)
#: For models that take neither categories nor missing values.
NUMBERS = pd.DataFrame(
    {"a": MIXED.a, "b": MIXED.b.fillna(2), "c": SCORE + _random.normal(size=800)}
)
TWO_CLASSES = (SCORE > 1).astype(int)
THREE_CLASSES = np.digitize(SCORE, [0, 1.5])


def register_and_check(model, table, predict, folder, *, uses_trees, rows=None, **options):
    """Register the model, assert that it explains `rows` by Shapley values, and return its bundle.

    `predict` gives the library's score for a frame. `uses_trees` says whether Skewlight must have
    read the model's trees.
    """
    skewlight.register(model, table, folder / "bundle", **options)
    bundle = skewlight.load(folder / "bundle")
    assert bool(bundle.explainer.model.forests) == uses_trees
    if rows is None:
        rows = table[:12]
    explanations = bundle.explain(rows, target=1 if bundle.output.classes else None)
    baseline = np.array(list(explanations[0]["baseline"].values()), object)

    def predict_matrix(matrix):
        return predict(pd.DataFrame(matrix, columns=table.columns).astype(rows.dtypes))

    for row, attributions, output in zip(
        rows.to_numpy(object), explanations.attributions, explanations.output, strict=True
    ):
        expected = brute_force_shapley(predict_matrix, row, baseline)
        assert attributions == pytest.approx(expected, abs=2e-4)
        assert output == pytest.approx(np.ravel(predict_matrix(row[None]))[0], abs=2e-4)
    return bundle


def score_of_class_1(margins):
    """With several classes, the score that is explained is a class's margin minus the mean."""
    return margins if margins.ndim == 1 else margins[:, 1] - margins.mean(axis=1)
