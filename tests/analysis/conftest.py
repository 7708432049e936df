"""Small models whose answers are known, shared by the tests of the analyses."""

import pytest
from sklearn.ensemble import HistGradientBoostingRegressor

import skewlight
from tests.support import formulas


@pytest.fixture(scope="session")
def plane(tmp_path_factory):
    """A classifier whose score is linear in its features."""
    return formulas.register(tmp_path_factory.mktemp("plane"), "plane")


@pytest.fixture(scope="session")
def curved(tmp_path_factory):
    """A regression with an interaction. Its bundle keeps the training rows and their labels."""
    table = formulas.uniform(4_000).assign(y=lambda frame: frame.a)
    return formulas.register(
        tmp_path_factory.mktemp("curved"), "curved", table, label="y", keep_rows=True
    )


@pytest.fixture(scope="session")
def curved_from_zero(tmp_path_factory):
    """The same regression with a baseline of zeros, which gives simple attributions."""
    zeros = dict.fromkeys("abcd", 0.0)
    return formulas.register(tmp_path_factory.mktemp("curved"), "curved", baseline=zeros)


@pytest.fixture(scope="session")
def trees(tmp_path_factory):
    """A bundle of boosted trees and the fitted model, on which scikit-learn is the oracle."""
    table = formulas.uniform(1_500)
    labels = formulas.curved(table.to_numpy())
    model = HistGradientBoostingRegressor(max_iter=20, max_depth=3).fit(table, labels)
    return skewlight.register(model, table, tmp_path_factory.mktemp("trees") / "b"), model
