"""Submodular pick against the `lime` package."""

import numpy as np
import pandas as pd
from lime.lime_tabular import LimeTabularExplainer
from lime.submodular_pick import SubmodularPick

from skewlight.analysis.examples.submodular_pick import submodular_pick


def test_submodular_pick_agrees_with_the_lime_package():
    rows = np.random.default_rng(0).normal(size=(25, 6))
    explainer = LimeTabularExplainer(rows, "regression", random_state=0)
    oracle = SubmodularPick(
        explainer, rows, np.vectorize(np.prod, signature="(n)->()"), "full",
        num_exps_desired=4, num_features=3, num_samples=200,
    )  # fmt: skip
    matrix = pd.DataFrame(
        [dict(explanation.as_list()) for explanation in oracle.explanations]
    ).fillna(0)
    assert submodular_pick(matrix.to_numpy(), 4)[0] == oracle.V
