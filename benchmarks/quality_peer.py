"""Run NannyML's estimates on saved streams: quality_peer.py FOLDER.

NannyML needs its own environment, so this script imports nothing from the project. The folder holds
NAME.validation.parquet and NAME.live.parquet. The last line of the output is a JSON object that
gives, for each name and metric, the estimate of each window. NannyML keeps its defaults.
"""

import json
import os
import sys
import warnings
from pathlib import Path

import pandas as pd

WINDOW = 2_000
#: NannyML's names for the metrics, by Skewlight's.
CLASSIFIER_METRICS = {
    "auc": "roc_auc",
    "f1": "f1",
    "precision": "precision",
    "recall": "recall",
    "accuracy": "accuracy",
}
REGRESSION_METRICS = {"mae": "mae", "rmse": "rmse"}


def estimate(validation, live):
    import nannyml

    if "decision" in live:
        metrics = CLASSIFIER_METRICS
        estimator = nannyml.CBPE(
            metrics=list(metrics.values()),
            y_pred_proba="prediction",
            y_pred="decision",
            y_true="label",
            problem_type="classification_binary",
            chunk_size=WINDOW,
        )
    else:
        metrics = REGRESSION_METRICS
        estimator = nannyml.DLE(
            feature_column_names=[name for name in live if name != "prediction"],
            y_pred="prediction",
            y_true="label",
            metrics=list(metrics.values()),
            chunk_size=WINDOW,
        )
    results = estimator.fit(validation).estimate(live).filter(period="analysis").to_df()
    return {name: results[theirs]["value"].tolist() for name, theirs in metrics.items()}


def read_table(path):
    frame = pd.read_parquet(path)
    text_columns = frame.columns.difference(frame.select_dtypes("number").columns)
    return frame.astype(dict.fromkeys(text_columns, object))


def main(folder):
    # NannyML would otherwise report its use to its makers.
    os.environ |= {"NML_DISABLE_USAGE_LOGGING": "1", "DO_NOT_TRACK": "1"}
    warnings.simplefilter("ignore")
    # Its estimator for regressions cannot take the strings of pandas 3.
    pd.set_option("future.infer_string", False)
    estimates = {}
    for path in Path(folder).glob("*.validation.parquet"):
        name = path.name.removesuffix(".validation.parquet")
        live = read_table(path.with_name(f"{name}.live.parquet"))
        estimates[name] = estimate(read_table(path), live)
    print(json.dumps(estimates))


if __name__ == "__main__":
    main(*sys.argv[1:])
