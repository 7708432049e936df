"""How near the estimates of quality come to the truth, on real streams in time order.

A model is trained on the first 40% of a table and registered with the next 10% as --validation. The
second half is served in windows of 2,000, and each window's true figures come from scikit-learn.
Each window is estimated without labels, beside NannyML, and then with 100 requested labels, beside
100 random ones. No monitor runs, so no estimate is withheld for a break.
"""

import json
import subprocess
import tempfile
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import metrics

import skewlight
from benchmarks import datasets, quality_peer, training
from benchmarks.command_line import make_parser, print_table, work_folder
from benchmarks.quality_peer import WINDOW
from harness.ledger_rows import LedgerWriter
from skewlight.quality.label_policy import LabelPolicy
from skewlight.quality.label_requests import request_labels
from skewlight.quality.reading import Question, read_quality
from skewlight.quality.refresh import QualityRefresher
from skewlight.store.catalog import Catalog
from skewlight.store.database import Database

#: The constants were chosen on the first tables, and never on the second.
TUNING_TABLES = ("census", "hospital", "bank_marketing")
HELD_OUT_TABLES = ("stops", "flights", "rain", "hotel")
#: The one table whose inputs stay as they were, and those on which the model stays as good.
UNSHIFTED_TABLES = ("census",)
STEADY_TABLES = ("census", "hospital", "stops")
LABELS = 100
DAY = 86_400
START = 20_454 * DAY


@dataclass
class Stream:
    table_name: str
    name: str
    bundle: skewlight.Bundle
    validation: pd.DataFrame
    #: Whole windows of the served rows, with the columns `prediction` and `label`.
    live: pd.DataFrame

    @property
    def metric_names(self):
        is_classifier = self.bundle.output.classes
        return list(
            quality_peer.CLASSIFIER_METRICS if is_classifier else quality_peer.REGRESSION_METRICS
        )

    def windows(self):
        return np.arange(len(self.live)).reshape(-1, WINDOW)

    def truth(self, rows):
        """scikit-learn's figures for these rows, in the order of `metric_names`."""
        labels = self.live["label"].to_numpy()[rows]
        scores = self.live["prediction"].to_numpy()[rows]
        if "decision" not in self.live:
            errors = (metrics.mean_absolute_error, metrics.root_mean_squared_error)
            return [error(labels, scores) for error in errors]
        decisions = self.live["decision"].to_numpy()[rows]
        precision, recall, f1, _ = metrics.precision_recall_fscore_support(
            labels, decisions, average="binary", zero_division=np.nan
        )
        auc = metrics.roc_auc_score(labels, scores) if np.ptp(labels) else np.nan
        return [auc, f1, precision, recall, np.mean(labels == decisions)]


def load_stream(table_name, kind, options, work):
    table = datasets.load_table(table_name, options.data)
    order = np.argsort(table.times.to_numpy(), kind="stable")
    table = table.take(order)
    labels = table.labels if table.is_regression else pd.factorize(table.labels, sort=True)[0]
    frame = table.features.assign(label=labels)
    fitted_end, validation_end = int(0.4 * len(frame)), len(frame) // 2
    fitted = table.take(np.arange(fitted_end))
    validation = frame[fitted_end:validation_end]
    name = f"{table_name}, {kind}"
    folder = work / f"quality-{table_name}-{kind}"
    if not folder.exists():
        register(folder, kind, fitted, validation, frame["label"][:fitted_end].mean())
    bundle = skewlight.load(folder)
    starts = np.arange(validation_end, len(frame) - WINDOW + 1, WINDOW)
    starts = starts[np.unique(np.linspace(0, len(starts) - 1, options.windows).astype(int))]
    live = frame.iloc[(starts[:, None] + np.arange(WINDOW)).ravel()]
    return Stream(table_name, name, bundle, served(bundle, validation), served(bundle, live))


def register(folder, kind, fitted, validation, outcome_rate):
    model_path = folder.with_suffix(".keras" if kind == "network" else ".json")
    (training.train_network if kind == "network" else training.train_trees)(fitted, model_path)
    options = {"task": "regression"} if fitted.is_regression else {}
    if fitted.is_regression and kind == "network":
        # The network was trained on labels in units of their spread.
        options["calibrator"] = skewlight.Calibrator(slope=float(fitted.labels.std()))
    if not fitted.is_regression and outcome_rate < 0.2:
        # At a threshold of 0.5, a model of a rare outcome would flag almost nothing.
        options["threshold"] = training.threshold_that_flags(outcome_rate, model_path, fitted)
    rows = fitted.features.sample(min(len(fitted), 20_000), random_state=0)
    skewlight.register(model_path, rows, folder, validation=validation, **options)


def served(bundle, frame):
    predictions = bundle.predict(frame)
    frame = frame.assign(prediction=predictions).reset_index(drop=True)
    if bundle.output.classes:
        frame["decision"] = bundle.output.decisions(predictions[:, None])
    return frame


@contextmanager
def ledger_of(stream):
    """A writer on a new database that holds the stream, one window to a day."""
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Database(f"sqlite:///{folder}/db")) as database,
    ):
        writer = LedgerWriter(database, stream.bundle)
        for day, rows in enumerate(stream.windows()):
            window = stream.live.iloc[rows]
            writer.predict(window, START + day * DAY + np.arange(WINDOW), window["prediction"])
        QualityRefresher(database, Catalog(database, []), LabelPolicy()).finish()
        yield writer


def read_estimates(stream, database, basis):
    """The values, lows and highs, each of shape (windows, metrics)."""
    lines = pd.DataFrame(read_quality(database, Question(every="1d")))
    assert set(lines["basis"]) == {basis}
    by_window = lines.pivot(index="from", columns="metric", values=["value", "low", "high"])
    return [by_window[key][stream.metric_names].to_numpy(float) for key in ("value", "low", "high")]


def compare(estimates, truths):
    """The absolute errors, and whether each interval covers. Both are NaN without a truth."""
    values, lows, highs = estimates
    is_covered = (lows <= truths + 1e-9) & (truths <= highs + 1e-9)
    return np.abs(values - truths), np.where(np.isnan(truths + values), np.nan, is_covered)


def run_peer(python, streams):
    with tempfile.TemporaryDirectory() as folder:
        for stream in streams:
            stream.validation.to_parquet(f"{folder}/{stream.name}.validation.parquet")
            stream.live.drop(columns="label").to_parquet(f"{folder}/{stream.name}.live.parquet")
        command = [python, quality_peer.__file__, folder]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1])


def without_labels(streams, truths, peer_estimates):
    rows = []
    for stream in streams:
        with ledger_of(stream) as writer:
            estimates = read_estimates(stream, writer.database, "estimate")
        errors, covered = compare(estimates, truths[stream.name])
        peer_errors = errors * np.nan
        if peer_estimates:
            peer_values = [peer_estimates[stream.name][name] for name in stream.metric_names]
            peer_errors = np.abs(np.array(peer_values, float).T - truths[stream.name])
            errors = np.where(np.isnan(peer_errors), np.nan, errors)
            peer_errors = np.where(np.isnan(errors), np.nan, peer_errors)
        means = [np.nanmean(part) for part in (errors, peer_errors, covered)]
        rows.append([stream.table_name, stream.name, len(errors), *means])
    results = pd.DataFrame(rows, columns=["table", "name", "windows", "ours", "peer", "covered"])
    print_table(
        ["Stream", "Windows", "Error", "NannyML's error", "Ratio", "Intervals that cover"],
        [
            [name, windows, f"{ours:.3g}", f"{peer:.3g}", f"{ours / peer:.2f}", f"{covered:.0%}"]
            for _, name, windows, ours, peer, covered in results.itertuples(index=False)
        ],
    )
    classifiers = results[results.table != "hotel"]
    groups = {
        "all classifiers": classifiers,
        "held-out tables": classifiers[classifiers.table.isin(HELD_OUT_TABLES)],
        "shifted inputs": classifiers[~classifiers.table.isin(UNSHIFTED_TABLES)],
        "steady streams": classifiers[classifiers.table.isin(STEADY_TABLES)],
    }
    for title, group in groups.items():
        print(
            f"On {title}: error {group.ours.mean():.4f} against {group.peer.mean():.4f}; "
            f"mean ratio {(group.ours / group.peer).mean():.2f}; "
            f"{group.covered.mean():.0%} of intervals cover."
        )


def with_requested_labels(stream, truths, seed):
    with ledger_of(stream) as writer:
        numbers = [
            int(line["id"])
            for day in range(len(truths))
            for line in request_labels(
                writer.database,
                LABELS,
                since=START + day * DAY,
                until=START + (day + 1) * DAY,
                seed=1_000 * seed + day,
            )
        ]
        writer.label(np.array(numbers), stream.live["label"].to_numpy()[numbers])
        return compare(read_estimates(stream, writer.database, "mixed"), truths)


def with_few_labels(streams, truths, draws):
    rows = []
    random = np.random.default_rng(0)
    for stream in streams:
        stream_truths = truths[stream.name]
        repeats = -(-draws // len(stream_truths))
        trials = [with_requested_labels(stream, stream_truths, seed) for seed in range(repeats)]
        errors, covered = (np.vstack(parts) for parts in zip(*trials, strict=True))
        random_errors = [
            np.abs(stream.truth(random.choice(window, LABELS, replace=False)) - truth)
            for window, truth in zip(stream.windows(), stream_truths, strict=True)
            for _ in range(4 * repeats)
        ]
        ratios = np.nanmean(errors, axis=0) / np.nanmean(random_errors, axis=0)
        rows.append([stream.name, *ratios[:2], ratios.mean(), np.nanmean(covered)])
    rows.append(["mean", *np.mean([row[1:] for row in rows], axis=0)])
    print_table(
        [
            "Stream",
            "Error over random labels': AUC or MAE",
            "F1 or RMSE",
            "All",
            "Intervals that cover",
        ],
        [
            [name, *(f"{r:.2f}" for r in ratios), f"{covered:.0%}"]
            for name, *ratios, covered in rows
        ],
    )


def main():
    tables = TUNING_TABLES + HELD_OUT_TABLES
    parser = make_parser(__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    parser.add_argument(
        "--kinds", nargs="+", choices=training.MODEL_KINDS, default=training.MODEL_KINDS
    )
    parser.add_argument("--nannyml", type=Path, metavar="PYTHON", help="a Python that has NannyML")
    parser.add_argument("--windows", type=int, default=30, help="the most windows of a stream")
    parser.add_argument("--draws", type=int, default=40, help="requests for labels on each stream")
    options = parser.parse_args()
    work = work_folder(options)
    streams = [
        load_stream(name, kind, options, work) for name in options.tables for kind in options.kinds
    ]
    truths = {one.name: np.array(list(map(one.truth, one.windows()))) for one in streams}
    without_labels(streams, truths, options.nannyml and run_peer(options.nannyml, streams))
    if options.draws:
        with_few_labels(streams, truths, options.draws)


if __name__ == "__main__":
    main()
