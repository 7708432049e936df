"""The `mismatch` alert names a known cause when the server has it, and only then."""

import numpy as np
import pandas as pd
import pytest
import xgboost

import skewlight
from harness.pipeline import pipeline

random = np.random.default_rng(0)
TABLE = pd.DataFrame(random.normal(size=(1_000, 2)), columns=["a", "b"])
LABELS = (TABLE.a + TABLE.b + random.logistic(size=1_000) > 0).astype(int)


@pytest.fixture(scope="module")
def booster():
    fitted = xgboost.DMatrix(TABLE[:700], LABELS[:700])
    held_out = xgboost.DMatrix(TABLE[700:], LABELS[700:])
    settings = {"objective": "binary:logistic", "nthread": 1, "max_depth": 4}
    return xgboost.train(
        settings, fitted, 60, evals=[(held_out, "held")], early_stopping_rounds=10, verbose_eval=0
    )


@pytest.mark.parametrize(
    ("registered", "server", "cause"),
    [
        ("all", "best", "with --trees best"),
        ("best", "all", "with --trees all"),
        ("all", "three rounds", "Another model"),
        ("all", "other class", "with --positive 0"),
        ("best", "best", None),
    ],
)
def test_the_alert_names_the_cause(tmp_path, booster, registered, server, cause):
    rounds = {"best": booster.best_iteration + 1, "three rounds": 3}.get(server, 0)
    served = booster.predict(xgboost.DMatrix(TABLE), iteration_range=(0, rounds))
    bundle = skewlight.register(booster, TABLE, tmp_path / "bundle", trees=registered)
    with pipeline(bundle, rate=0.2) as run:
        run.feed(TABLE, served=1 - served if server == "other class" else served)
        summaries = [alert["summary"] for alert in run.alerts()]
    assert len(summaries) == bool(cause)
    assert all(cause in summary for summary in summaries)
