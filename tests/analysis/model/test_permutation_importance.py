"""Permutation importance against scikit-learn's."""

import pytest
from sklearn import inspection

import skewlight
from tests.support import formulas


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_permutation_importance_agrees_with_scikit_learn(trees):
    bundle, model = trees
    table = formulas.uniform(1_000, 1)
    labels = formulas.curved(table.to_numpy())
    oracle = inspection.permutation_importance(
        model, table, labels, scoring="neg_mean_squared_error", n_repeats=20, random_state=0
    )
    report = skewlight.report(bundle, table.assign(y=labels), label="y", feature=["d"])
    rises = [report.permutation_importance.rises[name].value for name in "abcd"]
    assert rises == pytest.approx(oracle.importances_mean, rel=0.03, abs=1e-3)
