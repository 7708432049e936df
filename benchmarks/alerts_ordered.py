"""Pages on real streams in time order, with no fault put in and no labels sent.

A model is trained on the first 40% of a table and scored on the next 10%. The second half is then
served. A stream is steady if the model scores about as well there.
"""

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks import datasets
from benchmarks.command_line import make_parser, print_table, work_folder
from benchmarks.training import FLAGGED_FLIGHTS, MODEL_KINDS, trained_bundle
from harness.pipeline import pipeline

TABLES = ("census", "stops", "hospital", "hotel", "flights", "bank_marketing", "rain")
#: A stream is steady if the model's score falls by no more than this.
MAX_STEADY_FALL = 0.03


def split_by_time(table):
    """Return the rows for training, for validation and for serving."""
    order = np.argsort(table.times.to_numpy(), kind="stable")
    ends = [int(0.4 * len(table)), int(0.5 * len(table))]
    return [table.take(positions) for positions in np.split(order, ends)]


def model_score(bundle, table):
    """Return the AUC, or for a regression the correlation of predictions and labels."""
    predictions = bundle.predict(table.features)
    if table.is_regression:
        return np.corrcoef(predictions, table.labels)[0, 1]
    return roc_auc_score(pd.factorize(table.labels, sort=True)[0], predictions)


def replay_stream(table_name, kind, data_folder, work):
    """Return the number of events, the model's scores before and during them, and the alerts."""
    training, validation, live = split_by_time(datasets.load_table(table_name, data_folder))
    flagged_share = FLAGGED_FLIGHTS if table_name == "flights" else None
    folder = work / f"ordered-{table_name}-{kind}"
    bundle = trained_bundle(folder, kind, training, flagged_share, with_times=True)
    with pipeline(bundle) as run:
        alerts = run.feed(live.features, live.times).alerts()
    return len(live), model_score(bundle, validation), model_score(bundle, live), alerts


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--kinds", nargs="+", choices=MODEL_KINDS, default=MODEL_KINDS)
    options = parser.parse_args()
    work = work_folder(options)
    rows = []
    steady_page_counts = []
    for table_name in options.tables:
        for kind in options.kinds:
            stream = f"{table_name}, {kind}"
            events, before, during, alerts = replay_stream(table_name, kind, options.data, work)
            pages = [alert for alert in alerts if alert["severity"] == "page"]
            for page in pages:
                print(f"- {stream}: {page['summary']}", flush=True)
            is_steady = before - during <= MAX_STEADY_FALL
            if is_steady:
                steady_page_counts.append(len(pages))
            rows.append(
                [
                    stream,
                    f"{events:,}",
                    f"{before:.3f} to {during:.3f}",
                    "yes" if is_steady else "no",
                    len(pages),
                    len(alerts) - len(pages),
                ]
            )
    print_table(["Stream", "Events", "Score", "Steady", "Pages", "Notices"], rows)
    print(
        f"{np.count_nonzero(steady_page_counts)} of {len(steady_page_counts)} steady streams page, "
        f"{sum(steady_page_counts)} times in all."
    )


if __name__ == "__main__":
    main()
