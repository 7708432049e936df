"""Which random faults page, on shuffled rows, and how other monitors judge the same faults.

The rows are shuffled, so the live traffic differs from the training rows only by the fault. Real
traffic also drifts; `alerts_ordered` measures that.
"""

import shutil

import numpy as np
import pandas as pd

from benchmarks import faults, peer_monitors, rival_rules
from benchmarks.command_line import make_parser, print_table, work_folder
from benchmarks.training import MODEL_KINDS, shuffled_case
from harness.pipeline import pipeline
from skewlight.monitors.cell_reader import to_explained
from skewlight.store.monitored_records import EXPLAINED_RECORDS, as_columns
from skewlight.store.tables import records

#: A fault has this many events in which to page. At least as many healthy events come before it.
WINDOW_EVENTS = 2_000
#: Choose Skewlight's constants on the "tuning" tables, and never on the "held out" tables.
TABLE_GROUPS = {
    "held out": ("bank_marketing", "spambase"),
    # The seasonal margins were chosen with the flights in view.
    "flights": ("flights", "outcomes"),
    "tuning": ("adult", "bike"),
}
#: A model's position in this list is part of its seed, so add new models at the end.
MODELS = [
    (table_name, kind)
    for table_name in ("adult", "bike", "bank_marketing", "spambase", "flights")
    for kind in MODEL_KINDS
] + [("outcomes", "network")]
GRADES = ("harmful", "in between", "harmless")


def explained_sample_after(position, run):
    """Read the explanations of the events after the first `position`."""
    query = EXPLAINED_RECORDS.where(records.c.position > position)
    with run.database.read() as connection:
        return to_explained(run.bundle, as_columns(connection.execute(query).all()), [])


def run_trial(bundle, training, live, random):
    """Serve healthy rows and then faulty rows. Return what happened, and the faulty rows."""
    # The fault starts anywhere in one of the monitor's blocks of 250 events.
    healthy_count = WINDOW_EVENTS + int(random.integers(250))
    row_count = healthy_count + WINDOW_EVENTS
    rows = live.take(random.choice(len(live), row_count, replace=row_count > len(live))).features
    fault = faults.inject(training, rows[healthy_count:], random)
    with pipeline(bundle) as run:
        served_rows = pd.concat([rows[:healthy_count], fault.faulty_rows])
        run.feed(served_rows, prefix=f"{random.integers(1 << 40)}-")
        alerts = run.alerts()
        sample = explained_sample_after(healthy_count, run)
    later_alerts = [alert for alert in alerts if alert["events_seen"] > healthy_count]
    pages = [alert for alert in later_alerts if alert["severity"] == "page"]
    harm = faults.measure_harm(bundle, rows[healthy_count:], fault.faulty_rows)
    result = {
        "kind": fault.kind,
        "features": fault.features,
        "share": fault.share,
        "swaps_equally_common": fault.swaps_equally_common,
        **harm._asdict(),
        "grade": harm.grade,
        "pages": len(pages),
        "notices": len(later_alerts) - len(pages),
        "pages_before_fault": sum(alert["severity"] == "page" for alert in alerts) - len(pages),
        "names_faulty_feature": bool(pages) and pages[0]["feature"] in fault.features,
    }
    scores = rival_rules.score_window(
        bundle, training, fault.faulty_rows, sample.attributions, sample.weights
    )
    return result | scores, fault.faulty_rows


def run_group(group, options, work, window_folder):
    """Run the trials of a group of tables, and save their windows for the peers."""
    shutil.rmtree(window_folder, ignore_errors=True)
    window_folder.mkdir()
    results = []
    for model_index, (table_name, kind) in enumerate(MODELS):
        if table_name not in TABLE_GROUPS[group]:
            continue
        model = f"{table_name}-{kind}"
        bundle, training, live = shuffled_case(table_name, kind, options.data, work)
        peer_monitors.save_reference(window_folder, model, training)
        for number in range(options.faults):
            random = np.random.default_rng([options.seed, model_index, number])
            result, window = run_trial(bundle, training, live, random)
            window_name = f"{model}.{number}"
            window.to_parquet(window_folder / f"{window_name}.parquet")
            results.append(
                result | {"model": model, "window": window_name, "columns": window.shape[1]}
            )
    return pd.DataFrame(results)


def print_outcomes(group, trials):
    """Print what happened to every fault."""
    rows = []
    for grade in GRADES:
        graded = trials[trials.grade == grade]
        paged = graded.pages > 0
        noticed = graded.notices > 0
        rows.append(
            [
                grade,
                len(graded),
                paged.sum(),
                (~paged & noticed).sum(),
                (~paged & ~noticed).sum(),
                graded.names_faulty_feature.sum(),
            ]
        )
    headers = ["Faults", "Page", "Notice only", "No alert", "Page names the feature"]
    print_table([f"Shuffled rows, {group}", *headers], rows)
    missed = trials[(trials.grade == "harmful") & (trials.pages == 0)]
    only_by_flips = missed.output_change < faults.HARMFUL_OUTPUT_CHANGE
    print(f"Harmful faults without a page: {len(missed)}")
    print(f"- harmful only by their flipped decisions: {only_by_flips.sum()}")
    print(f"- swaps of equally common categories: {missed.swaps_equally_common.sum()}")
    print(f"Faults that paged more than once: {(trials.pages > 1).sum()}")
    print(f"Pages before the fault began: {trials.pages_before_fault.sum()}")


def print_comparison(group, trials, options, window_folder):
    """Print how many faults of each grade Skewlight, the rival rules and the peers flag."""
    is_harmful = trials.grade == "harmful"
    is_harmless = trials.grade == "harmless"
    flags_by_monitor = {"Skewlight's pages": trials.pages > 0}
    for rule in rival_rules.RULES:
        threshold = rival_rules.best_threshold(trials[rule][is_harmful], trials[rule][is_harmless])
        flags_by_monitor[f"{rule}, best threshold"] = trials[rule] >= threshold
    for peer, columns_by_window in peer_monitors.run_all(options, window_folder):
        flagged_shares = trials.window.map(columns_by_window).map(len) / trials["columns"]
        flags_by_monitor[f"{peer}, any column"] = flagged_shares > 0
        flags_by_monitor[f"{peer}, half of the columns"] = flagged_shares >= 0.5
    rows = [
        [
            monitor,
            (is_harmful & ~flags).sum(),
            (is_harmless & flags).sum(),
            (~is_harmful & ~is_harmless & flags).sum(),
        ]
        for monitor, flags in flags_by_monitor.items()
    ]
    headers = ["Harmful missed", "Harmless flagged", "In between flagged"]
    print_table([f"Shuffled rows, {group}", *headers], rows)


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--groups", nargs="+", choices=TABLE_GROUPS, default=list(TABLE_GROUPS))
    parser.add_argument("--faults", type=int, default=50, help="how many for each model")
    parser.add_argument("--seed", type=int, default=3)
    peer_monitors.add_options(parser)
    options = parser.parse_args()
    work = work_folder(options)
    for group in options.groups:
        window_folder = work / f"windows-{group.replace(' ', '-')}-{options.seed}"
        trials = run_group(group, options, work, window_folder)
        trials.to_json(window_folder / "trials.jsonl", orient="records", lines=True)
        print_outcomes(group, trials)
        print_comparison(group, trials, options, window_folder)


if __name__ == "__main__":
    main()
