"""Time NannyML's univariate drift and CBPE on one table: intake_peer.py REFERENCE TABLE ...

The further arguments are the model's threshold, and the rows of a chunk. With 0 rows NannyML keeps
its default, which cuts a table into ten chunks.

NannyML needs its own environment, so this script imports nothing from the project. The last line
of the output has the seconds and the processor seconds that it took to read and judge the table.
Imports and fitting are not timed.
"""

import json
import os
import sys
import time
import warnings

import pandas as pd


def main(reference_path, table_path, threshold, chunk_rows):
    # NannyML would otherwise report its use to its makers.
    os.environ["NML_DISABLE_USAGE_LOGGING"] = "1"
    warnings.simplefilter("ignore")
    import nannyml

    def read(path):
        frame = pd.read_parquet(path)
        texts = [name for name in frame if name.startswith("category")]
        decisions = (frame["prediction"] >= float(threshold)).astype(int)
        return frame.astype(dict.fromkeys(texts, "category")).assign(decision=decisions)

    reference = read(reference_path)
    features = [name for name in reference if name.startswith(("number", "category"))]
    chunking = {"timestamp_column_name": "time", "chunk_size": int(chunk_rows) or None}
    drift = nannyml.UnivariateDriftCalculator(features, **chunking)
    estimator = nannyml.CBPE(
        metrics=["roc_auc"],
        y_pred_proba="prediction",
        y_pred="decision",
        y_true="label",
        problem_type="classification_binary",
        **chunking,
    )
    drift.fit(reference)
    estimator.fit(reference)
    started = time.perf_counter()
    started_cpu = time.process_time()
    table = read(table_path)
    drift.calculate(table)
    estimator.estimate(table)
    print(json.dumps([time.perf_counter() - started, time.process_time() - started_cpu]))


if __name__ == "__main__":
    main(*sys.argv[1:])
