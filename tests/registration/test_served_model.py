"""Models crossed with column types and file formats, each against its library's own `predict`."""

import json

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.base import clone

import skewlight
from skewlight.consumer.envelopes import open_envelope
from skewlight.consumer.events import EventDecoder
from tests.support.model_zoo import LEVELS, RECIPES, labels_for, table_with

TABLE_FORMATS = ("frame", "parquet", "csv")


def seeded_cases(seed):
    """Every recipe once. Column types and table formats take turns, in a seeded order."""
    random = np.random.default_rng(seed)
    column_types = random.permutation(list(LEVELS)).tolist()
    for turn, recipe in enumerate(random.permutation(list(RECIPES)).tolist()):
        yield recipe, column_types[turn % len(LEVELS)], TABLE_FORMATS[turn % len(TABLE_FORMATS)]


def saved_table(table, table_format, folder):
    if table_format == "frame":
        return table
    path = folder / f"training.{table_format}"
    getattr(table, f"to_{table_format}")(path, index=False)
    return path


def saved_model(model, folder, random):
    """A booster goes into its library's own file half of the time, unless that loses a setting."""
    if random.random() < 0.5:
        return model
    if isinstance(model, xgboost.XGBModel) and np.isnan(model.missing):
        model.save_model(folder / "model.ubj")
        return folder / "model.ubj"
    if hasattr(model, "booster_"):
        model.booster_.save_model(folder / "model.txt")
        return folder / "model.txt"
    return model


def rows_from_events(bundle, table):
    """The table's rows after the way through JSON events."""
    features = table.astype(object).where(table.notna(), None).to_dict("records")
    prediction = [0.25] * bundle.output.width
    events = [json.dumps({"id": 1, "features": row, "prediction": prediction}) for row in features]
    decoder = EventDecoder(bundle.schema.features, bundle.output)
    envelopes = [open_envelope(event.encode()) for event in events]
    decoded, refused = decoder.decode(envelopes, np.zeros(len(events)))
    assert refused == {}
    return decoded.rows


def check_case(recipe_name, column_type, table_format, folder, seed=0):
    random = np.random.default_rng(seed)
    recipe = RECIPES[recipe_name]
    table, risk = table_with(column_type, random)
    if recipe.native:
        is_lightgbm = recipe_name.startswith("lightgbm")
        if column_type in ("booleans", "fractions") and not is_lightgbm:
            # XGBoost takes only text and integers as categories.
            table["kind"] = (table.kind * 4).astype(int)
        table["kind"] = pd.Categorical(table.kind, ordered=is_lightgbm and random.random() < 0.5)
    labels = labels_for(recipe.target, risk)
    model = clone(recipe.estimator).fit(table, labels)
    source = saved_table(table.assign(label=labels), table_format, folder)
    file = saved_model(model, folder, random)
    skewlight.register(file, source, folder / "bundle", label="label", max_error=1, budget=64)

    bundle = skewlight.load(folder / "bundle")
    assert bundle.schema.names == tuple(table.columns)
    for rows in (source, rows_from_events(bundle, table)):
        predictions = bundle.predict(rows)
        if hasattr(model, "predict_proba"):
            expected = model.predict_proba(table)
            assert predictions == pytest.approx(
                expected[:, -bundle.output.width :].squeeze(), abs=1e-5
            )
        if hasattr(model, "classes_"):
            decisions = bundle.output.decisions(predictions.reshape(len(table), -1))
            # Rounding alone decides a row whose votes all but tie.
            clear = np.ones(len(table), bool)
            if hasattr(model, "predict_proba"):
                lead = np.diff(np.sort(expected)[:, -2:]).ravel()
                clear = (lead == 0) | (lead > 1e-9)
            assert decisions[clear].tolist() == model.predict(table)[clear].tolist()
        else:
            assert predictions == pytest.approx(model.predict(table), rel=1e-4, abs=1e-5)
    explained = bundle.explain(table[:8])
    gaps = explained.output - explained.baseline_output - explained.attributions.sum(axis=1)
    assert gaps == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize(("recipe", "column_type", "table_format"), seeded_cases(0))
def test_the_bundle_answers_as_the_library_does(tmp_path, recipe, column_type, table_format):
    check_case(recipe, column_type, table_format, tmp_path)
