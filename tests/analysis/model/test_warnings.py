"""Warnings are given for planted flaws, and not for a sound model."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn.ensemble import HistGradientBoostingClassifier

import skewlight
from skewlight.analysis.model.warnings import find_warnings
from skewlight.demo import flights
from tests.support import models


@pytest.fixture(scope="module")
def flawed(tmp_path_factory):
    """A model with a leak of a rare label, two identifiers, and things that it never uses."""
    table = models.payments(4_000, 0)
    random = np.random.default_rng(1)
    label = random.random(4_000) < models.payment_risk(table) / 4
    table = table.assign(
        refunded=1.0 * (label & (random.random(4_000) < 0.9)),
        serial=np.arange(4_000) + 70_000,
        customer=random.permutation(4_000),
        constant=1.0,
        till=pd.Categorical(random.choice(list("pqrstu"), 4_000, p=[0.497] * 2 + [0.0015] * 4)),
    ).astype({"shop": "category"})
    model = HistGradientBoostingClassifier(max_iter=20, max_depth=3).fit(table, label)
    return skewlight.register(model, table, tmp_path_factory.mktemp("flawed") / "b"), table


def test_a_planted_leak_is_flagged(flawed):
    warnings = skewlight.report(*flawed, feature=["refunded"]).to_dict()["warnings"]
    kinds = {(warning["kind"], warning["feature"]) for warning in warnings}
    assert kinds >= {
        ("dominant", "refunded"),
        ("identifier", "serial"),
        ("identifier", "customer"),
        ("droppable-feature", "constant"),
    }
    bundle, table = flawed
    for name in table:
        shuffled = table.assign(**{name: table[name].to_numpy()[::-1]})
        moved = np.std(logit(bundle.predict(shuffled)) - logit(bundle.predict(table)))
        assert (("droppable-feature", name) in kinds) == (moved < 0.002), name


def test_the_demo_model_gets_no_warning(tmp_path):
    training = flights.split_flights()[0]
    model = flights.train_network(training, training[flights.LABEL])
    bundle = skewlight.register(model, training, tmp_path / "b", threshold=0.22, method="shapley")
    assert find_warnings(bundle, training) == []


def test_text_identifiers_and_idle_categories_are_flagged(tmp_path):
    table = models.payments(2_000, 0).assign(noise=[f"order-{n}" for n in range(2_000)])
    table.loc[:29, "shop"] = ["x", "y", "z"] * 10
    bundle = skewlight.register(models.PAYMENTS, table, tmp_path / "b")
    flagged = {
        (warning.kind, warning.feature): warning.categories
        for warning in find_warnings(bundle, table)
    }
    # north adds nothing, as an unseen shop does.
    assert flagged["droppable-categories", "shop"] == ("north", "x", "y", "z")
    assert ("identifier", "noise") in flagged
