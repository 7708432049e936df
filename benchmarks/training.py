"""Training and registering the models of tables that the alert benchmarks watch."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import skewlight
from benchmarks import datasets
from skewlight.demo import flights

MODEL_KINDS = ("network", "trees")
#: The share of flights that a model flags. At a threshold of 0.5 it would flag almost none.
FLAGGED_FLIGHTS = 0.025


def train_network(table, path):
    class_codes, classes = pd.factorize(table.labels, sort=True)
    targets = class_codes
    output_count = 1
    if table.is_regression:
        targets = table.labels / table.labels.std()
        loss = "mse"
    elif len(classes) == 2:
        loss = "binary_crossentropy"
    else:
        output_count = len(classes)
        loss = "sparse_categorical_crossentropy"
    model = flights.train_network(
        table.features,
        targets,
        table.categorical_names,
        table.numeric_names,
        output_count,
        loss,
        epochs=6,
    )
    model.save(path)


def train_trees(table, path):
    import xgboost

    if table.is_regression:
        estimator = xgboost.XGBRegressor
        targets = table.labels
    else:
        estimator = xgboost.XGBClassifier
        targets = pd.factorize(table.labels, sort=True)[0]
    model = estimator(n_estimators=100, max_depth=5, learning_rate=0.1, enable_categorical=True)
    model.fit(table.features.astype(dict.fromkeys(table.categorical_names, "category")), targets)
    model.save_model(path)


def threshold_that_flags(share, model_path, table):
    with tempfile.TemporaryDirectory() as scratch:
        bundle = skewlight.register(
            model_path, table.features[:2000], Path(scratch) / "bundle", method="shapley"
        )
        return float(np.quantile(bundle.predict(table.features), 1 - share))


def trained_bundle(folder, kind, table, flagged_share=None, with_times=False, **options):
    """Train a model on the table and register it in `folder`, or load the bundle that is there.

    `flagged_share` sets the threshold so that the model flags that share of the table.
    `with_times` registers the table's times and labels too, as a user with dated rows would.
    Any other options are those of `skewlight.register`.
    """
    if folder.exists():
        return skewlight.load(folder)
    if kind == "network":
        model_path = folder.with_suffix(".keras")
        train_network(table, model_path)
    else:
        model_path = folder.with_suffix(".json")
        train_trees(table, model_path)
    training_rows = table.features
    if with_times:
        labels = table.labels if table.is_regression else pd.factorize(table.labels, sort=True)[0]
        training_rows = training_rows.assign(time=table.times, label=labels)
        options |= {"time": "time", "label": "label"}
    if table.is_regression:
        options["task"] = "regression"
    if flagged_share:
        options["threshold"] = threshold_that_flags(flagged_share, model_path, table)
    return skewlight.register(model_path, training_rows, folder, **options)


def shuffled_case(table_name, kind, data_folder, work):
    """Return a bundle, the random half that trained its model, and the half that is served."""
    training, live = datasets.shuffled_halves(datasets.load_table(table_name, data_folder))
    flagged_share = FLAGGED_FLIGHTS if table_name == "flights" else None
    bundle = trained_bundle(work / f"{table_name}-{kind}", kind, training, flagged_share)
    return bundle, training, live
