"""Live values that the training table never had get the model's own answers too."""

import json

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import skewlight
from harness.pipeline import pipeline
from harness.running import audit_log


def numbers(count=400):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(count, 2)), columns=["a", "b"])
    return table, (table.a + 2 * table.b + random.logistic(size=count) > 0).to_numpy(int)


@pytest.mark.parametrize("marker", [-999.0, 0.0])
@pytest.mark.parametrize("in_pipeline", [False, True])
def test_a_marker_of_missing_values(tmp_path, marker, in_pipeline):
    table, labels = numbers()
    model = xgboost.XGBClassifier(n_estimators=10, missing=marker, n_jobs=1)
    model = make_pipeline(FunctionTransformer(), model) if in_pipeline else model
    bundle = skewlight.register(model.fit(table, labels), table, tmp_path / "bundle")
    live = table.assign(b=marker)
    assert bundle.predict(live) == pytest.approx(model.predict_proba(live)[:, 1], abs=1e-5)


def test_an_empty_string_is_not_imputed_as_a_missing_value(tmp_path):
    table, labels = numbers()
    table["home"] = np.where(labels, "rent", "own")
    encoder = make_pipeline(
        SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")
    )
    columns = make_column_transformer((encoder, ["home"]), remainder="passthrough")
    model = make_pipeline(columns, LogisticRegression()).fit(table, labels)
    bundle = skewlight.register(model, table, tmp_path / "bundle")
    live = table.assign(home="")
    assert bundle.predict(live) == pytest.approx(model.predict_proba(live)[:, 1], abs=1e-5)


@pytest.mark.parametrize("positive", ["no", "yes"])
def test_renamed_classes_keep_the_models_own_labels(tmp_path, positive):
    table, labels = numbers()
    model = LogisticRegression().fit(table, labels + 1)
    options = {"label": "y", "classes": ["no", "yes"], "positive": positive}
    bundle = skewlight.register(model, table.assign(y=labels + 1), tmp_path / "bundle", **options)
    served = model.predict(table[:50]).tolist()
    events = [
        json.dumps({"id": str(number), "features": features, "prediction": served[number]})
        for number, features in enumerate(table[:50].to_dict("records"))
    ]
    with pipeline(bundle, rate=1) as run:
        records = audit_log(run.feed_bytes("\n".join(events).encode()).database)
    decisions = [records[str(number), 0]["decision"] for number in range(50)]
    assert decisions == [{1: "no", 2: "yes"}[label] for label in served]
    with pytest.raises(skewlight.SkewlightError, match="not a class"):
        bundle.output.class_index(0)
