"""A bundle answers as the model's own library does, across models, column types and formats."""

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
    """The table's rows after they have been sent as JSON events and decoded."""
    features = table.astype(object).where(table.notna(), None).to_dict("records")
    prediction = [0.25] * bundle.output.width
    events = [json.dumps({"id": 1, "features": row, "prediction": prediction}) for row in features]
    decoder = EventDecoder(bundle.schema.features, bundle.output)
    envelopes = [open_envelope(event.encode()) for event in events]
    decoded, refused = decoder.decode(envelopes, np.zeros(len(events)))
    assert refused == {}
    return decoded.rows


def fitted_case(recipe_name, column_type, random):
    """A table with one column of this type, its labels, and the recipe's model fitted on them."""
    recipe = RECIPES[recipe_name]
    table, risk = table_with(column_type, random)
    if recipe.native:
        is_lightgbm = recipe_name.startswith("lightgbm")
        if column_type in ("booleans", "fractions") and not is_lightgbm:
            # XGBoost takes only text and integers as categories.
            table["kind"] = (table.kind * 4).astype(int)
        table["kind"] = pd.Categorical(table.kind, ordered=is_lightgbm and random.random() < 0.5)
    labels = labels_for(recipe.target, risk)
    return table, labels, clone(recipe.estimator).fit(table, labels)


def assert_same_answers(bundle, rows, model, table):
    """The bundle answers for `rows` as the model does for `table`, which holds the same data."""
    predictions = bundle.predict(rows)
    is_clear = np.ones(len(table), bool)
    if hasattr(model, "predict_proba"):
        probabilities = model.predict_proba(table)
        expected = probabilities[:, -bundle.output.width :].squeeze()
        assert predictions == pytest.approx(expected, abs=1e-5)
        # Rounding alone decides a row whose two best classes almost tie.
        lead = np.diff(np.sort(probabilities)[:, -2:]).ravel()
        is_clear = (lead == 0) | (lead > 1e-9)
    if hasattr(model, "classes_"):
        decisions = bundle.output.decisions(predictions.reshape(len(table), -1))
        assert decisions[is_clear].tolist() == model.predict(table)[is_clear].tolist()
    else:
        assert predictions == pytest.approx(model.predict(table), rel=1e-4, abs=1e-5)


@pytest.mark.parametrize(("recipe", "column_type", "table_format"), list(seeded_cases(0)))
def test_the_bundle_answers_as_the_library_does(tmp_path, recipe, column_type, table_format):
    random = np.random.default_rng(0)
    table, labels, model = fitted_case(recipe, column_type, random)
    source = saved_table(table.assign(label=labels), table_format, tmp_path)
    file = saved_model(model, tmp_path, random)
    skewlight.register(file, source, tmp_path / "bundle", label="label", max_error=1, budget=64)

    bundle = skewlight.load(tmp_path / "bundle")
    assert bundle.schema.names == tuple(table.columns)
    assert_same_answers(bundle, source, model, table)
    assert_same_answers(bundle, rows_from_events(bundle, table), model, table)
    explained = bundle.explain(table[:8])
    gaps = explained.output - explained.baseline_output - explained.attributions.sum(axis=1)
    assert gaps == pytest.approx(0, abs=1e-4)
