"""Decay alerts on real streams in time order, with a label for every prediction.

A model is trained on the first 40% of a table. The next 10% is its --validation, and the second
half is served. Each stream is also run without validation rows. Last, two equally common categories
of adult are swapped.
"""

import tempfile
from contextlib import closing

import numpy as np
import pandas as pd

import skewlight
from benchmarks import datasets, training
from benchmarks.alerts_special import most_harmful_even_swap
from benchmarks.command_line import make_parser, print_table, work_folder
from benchmarks.labels import feed_with_labels
from benchmarks.quality_estimates import register
from harness.ledger_rows import LedgerWriter
from harness.pipeline import pipeline
from skewlight.alerts.records import read_alerts
from skewlight.monitors.findings import Policy
from skewlight.service.decay_role import quality_role
from skewlight.store.catalog import Catalog
from skewlight.store.database import Database

#: The constants were chosen on the first tables and on adult. Two rules were changed after a
#: first run on rain and hotel.
TUNING_TABLES = ("census", "hospital", "bank_marketing", "flights")
HELD_OUT_TABLES = ("stops", "rain", "hotel")
#: An outcome's rate has doubled once it is twice the validation rows' in the latest so many labels.
DOUBLING_LABELS = 1_000
REFERENCES = ("validation", "live")
HEALTHY_EVENTS = 20_000
SWAPPED_EVENTS = 20_000


def alerts_of(bundle, features, labels, times, with_counts):
    """`times` are datetimes. Without `with_counts` the rows go straight into the ledger."""
    if with_counts:
        with pipeline(bundle, rate=0.001) as run:
            feed_with_labels(run, features, labels, "e", times)
            return run.alerts()
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Database(f"sqlite:///{folder}/db")) as database,
    ):
        seconds = times.astype("datetime64[s]").astype(float)
        LedgerWriter(database, bundle).predict(features, seconds, outcomes=labels)
        quality_role(database, Catalog(database, []), Policy()).finish()
        return list(read_alerts(database))


def stream_rows(table_name, options, work):
    table = datasets.load_table(table_name, options.data)
    table = table.take(np.argsort(table.times.to_numpy(), kind="stable"))
    labels = table.labels if table.is_regression else pd.factorize(table.labels, sort=True)[0]
    labels = np.asarray(labels)
    fitted_end = int(0.4 * len(table))
    half = len(table) // 2
    live = slice(half, half + options.events)
    rates = pd.Series(labels[live]).rolling(DOUBLING_LABELS).mean()
    doubled = rates.index[rates >= 2 * labels[fitted_end:half].mean()]
    for kind in options.kinds:
        for reference in options.references:
            has_validation = reference == "validation"
            folder = work / f"quality-{table_name}-{kind}{'' if has_validation else '-plain'}"
            if not folder.exists():
                validation = table.features.assign(label=labels)[fitted_end:half]
                fitted = table.take(np.arange(fitted_end))
                rate = labels[:fitted_end].mean()
                register(folder, kind, fitted, validation if has_validation else None, rate)
            alerts = alerts_of(
                skewlight.load(folder),
                table.features[live],
                labels[live],
                table.times.to_numpy()[live],
                not options.ledger_only,
            )
            decays = [alert for alert in alerts if alert["cause"] == "decay"]
            pages = [alert for alert in alerts if alert["severity"] == "page"]
            decay_pages = [alert for alert in decays if alert["severity"] == "page"]
            for alert in decays if options.verbose else ():
                print(folder.name, alert["severity"], alert["events_seen"], alert["summary"])
            yield [
                f"{table_name}, {kind}",
                reference,
                f"{doubled[0] + 1:,}" if len(doubled) and not table.is_regression else "",
                "; ".join(f"{alert['events_seen']:,}" for alert in decay_pages) or "none",
                len(decays) - len(decay_pages),
                len(pages) - len(decay_pages),
            ]


def swap_rows(options, work):
    bundle, fitted, live = training.shuffled_case("adult", "trees", options.data, work)
    swap, _ = most_harmful_even_swap(bundle, fitted, live)
    for seed in range(options.swaps):
        count = HEALTHY_EVENTS + SWAPPED_EVENTS
        rows = live.take(np.random.default_rng(seed).integers(len(live), size=count))
        healthy = rows.features[:HEALTHY_EVENTS]
        later = rows.features[HEALTHY_EVENTS:]
        alerts = alerts_of(
            bundle,
            pd.concat([healthy, later.replace(swap)]),
            (rows.labels == ">50K").to_numpy(int),
            np.datetime64("2026-01-01") + np.arange(count) * np.timedelta64(10, "s"),
            not options.ledger_only,
        )
        described = [
            f"{alert['severity']}: {alert['kind']} of {alert['feature']}, "
            f"after {alert['events_seen'] - HEALTHY_EVENTS:,}"
            for alert in alerts
        ]
        yield [swap, "; ".join(described) or "none"]


def main():
    tables = TUNING_TABLES + HELD_OUT_TABLES
    kinds = training.MODEL_KINDS
    parser = make_parser(__doc__)
    parser.add_argument("--tables", nargs="*", choices=tables, default=tables)
    parser.add_argument("--kinds", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--references", nargs="+", choices=REFERENCES, default=REFERENCES)
    parser.add_argument("--events", type=int, default=200_000, help="the most of a stream")
    parser.add_argument("--swaps", type=int, default=5, help="runs with swapped categories")
    parser.add_argument("--ledger-only", action="store_true", help="skip the checks on counts")
    parser.add_argument("--verbose", action="store_true", help="print each alert's summary")
    options = parser.parse_args()
    work = work_folder(options)
    print_table(
        [
            "Stream",
            "Reference",
            "Rate doubled at",
            "Decay pages at",
            "Decay notices",
            "Other pages",
        ],
        [row for name in options.tables for row in stream_rows(name, options, work)],
    )
    if options.swaps:
        print_table(["Swap", "Alerts"], list(swap_rows(options, work)))


if __name__ == "__main__":
    main()
