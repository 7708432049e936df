"""LIME against the `lime` package, and on terms that are noise or unseen."""

import numpy as np
import pandas as pd
import pytest
from lime.lime_tabular import LimeTabularExplainer

import skewlight
from tests.support import formulas


def test_lime_agrees_with_the_lime_package(curved):
    row = np.array([0.9, 0.1, 0.85, 0.4])
    oracle = LimeTabularExplainer(
        formulas.uniform(4_000).to_numpy(), "regression", random_state=0
    ).explain_instance(row, formulas.curved, num_features=2, num_samples=50_000)
    answer = skewlight.lime(curved, row, terms=2)
    expected = {"abcd"[j]: weight for j, weight in oracle.local_exp[1]}
    assert {term.feature: term.weight for term in answer.terms} == pytest.approx(expected, abs=0.04)
    assert answer.fit == pytest.approx(oracle.score, abs=0.02)
    assert answer.local_output == pytest.approx(oracle.local_pred[0], abs=0.04)
    assert answer.terms[0].condition.startswith("a > 0.7")
    assert answer.stability == 1


def test_lime_is_unstable_where_terms_are_noise(plane, tmp_path):
    table = pd.concat([formulas.uniform(2_000, n).add_suffix(str(n)) for n in range(3)], axis=1)
    wide = formulas.register(tmp_path, "plane", table)
    answer = skewlight.lime(wide, table[:1], terms=5)
    assert answer.stability < 0.8
    assert [term.chosen for term in answer.terms if term.feature == "a0"] == [1]


def test_lime_weighs_a_category_that_training_never_had(bundle):
    row = {"amount": 95.0, "age": 40, "shop": "new", "speed": 0.1, "noise": 0.0}
    weights = {term.feature: term.weight for term in skewlight.lime(bundle, row).terms}
    # An unseen shop adds nothing, where the others add 0.195 on average.
    assert weights["shop"] == pytest.approx(-0.195, abs=0.12)
