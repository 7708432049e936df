"""The benchmarks' data and models. All tables but flights come from the --data folder."""

import argparse
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import skewlight
from skewlight.demo import flights

#: The label, and the columns that are no features.
TABLES = {
    "flights": ("cancelled", ["time", "outcome"]),
    "outcomes": ("outcome", ["time", "cancelled"]),
    "adult": ("class", []),
    "bank_marketing": ("y", ["date", "duration"]),
    "bike": ("count", []),
    "spambase": ("Spam", []),
}


def arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--data", type=Path, help="adult, bank_marketing, bike and spambase, as Parquet"
    )
    parser.add_argument("--work", type=Path, help="keeps models and bundles between runs")
    return parser


def work_folder(options):
    folder = options.work or Path(tempfile.mkdtemp(prefix="skewlight-benchmark-"))
    folder.mkdir(parents=True, exist_ok=True)
    return folder.resolve()


@dataclass
class Table:
    features: pd.DataFrame
    labels: pd.Series

    @property
    def categories(self):
        return [
            name for name in self.features if not pd.api.types.is_numeric_dtype(self.features[name])
        ]

    @property
    def numbers(self):
        return [name for name in self.features if name not in self.categories]

    def take(self, rows):
        return Table(
            self.features.iloc[rows].reset_index(drop=True),
            self.labels.iloc[rows].reset_index(drop=True),
        )


def load_table(name, data):
    label, others = TABLES[name]
    if name in ("flights", "outcomes"):
        frame = pd.concat(flights.split_flights(), ignore_index=True)
    elif data is None:
        raise SystemExit(f"Give --data, a folder with {name}.parquet.")
    else:
        frame = pd.read_parquet(data / f"{name}.parquet")
    features = frame.drop(columns=[label, *others])
    features.columns = [name if name.isidentifier() else f"x{j}" for j, name in enumerate(features)]
    numeric = features.select_dtypes("number").columns
    return Table(features.astype(dict.fromkeys(numeric, float)), frame[label])


def shuffled_halves(table, seed=0):
    order = np.random.default_rng(seed).permutation(len(table.labels))
    return table.take(order[::2]), table.take(order[1::2])


def train(kind, table, path):
    """Save a network or boosted trees, and return the file."""
    codes, classes = pd.factorize(table.labels, sort=True)
    regression = len(classes) > 20
    if kind == "network":
        outputs = 1 if regression or len(classes) == 2 else len(classes)
        loss = (
            "mse"
            if regression
            else "binary_crossentropy"
            if outputs == 1
            else "sparse_categorical_crossentropy"
        )
        labels = table.labels / table.labels.std() if regression else codes
        model = flights.train_network(
            table.features, labels, table.categories, table.numbers, outputs, loss, epochs=6
        )
        model.save(path.with_suffix(".keras"))
        return path.with_suffix(".keras")
    import xgboost

    estimator = xgboost.XGBRegressor if regression else xgboost.XGBClassifier
    model = estimator(n_estimators=100, max_depth=5, learning_rate=0.1, enable_categorical=True)
    model.fit(
        table.features.astype(dict.fromkeys(table.categories, "category")),
        table.labels if regression else codes,
    )
    model.save_model(path.with_suffix(".json"))
    return path.with_suffix(".json")


def bundle_for(folder, kind, table, flagged=None, extra=None, **options):
    """A trained and registered model. `flagged` sets the threshold so as to flag that share."""
    if folder.exists():
        return skewlight.load(folder)
    saved = [
        path
        for path in (folder.with_suffix(".keras"), folder.with_suffix(".json"))
        if path.exists()
    ]
    model = saved[0] if saved else train(kind, table, folder)
    training = table.features.assign(**(extra or {}))
    if table.labels.nunique() > 20:
        options["task"] = "regression"
    if flagged:
        with tempfile.TemporaryDirectory() as scratch:
            trial = skewlight.register(
                model, table.features[:2000], Path(scratch) / "trial", method="shapley"
            )
            options["threshold"] = float(np.quantile(trial.predict(table.features), 1 - flagged))
    return skewlight.register(model, training, folder, **options)


def print_table(headers, rows):
    print("\n| " + " | ".join(headers) + " |\n|" + "---|" * len(headers))
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)
