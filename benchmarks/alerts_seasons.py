"""Alerts on flights through the seasons: healthy traffic, six faults and one harmless change.

The model is trained on every other week of the year, and the weeks between are served in order.
So the training rows cover every season that the live traffic has.
"""

import numpy as np

from benchmarks import datasets, faults
from benchmarks.command_line import make_parser, print_table, work_folder
from benchmarks.labels import feed_with_labels
from benchmarks.training import FLAGGED_FLIGHTS, MODEL_KINDS, trained_bundle
from harness.pipeline import pipeline
from skewlight.demo import flights

#: Each trial serves this many healthy events, and then this many changed events.
HEALTHY_EVENTS = 12_000
CHANGED_EVENTS = 4_000
#: For each change: its feature, and a function from the rows to that feature's new values.
CHANGES = {
    "temperature in Celsius": ("temp", lambda rows: (rows.temp - 32) / 1.8),
    "humidity as a fraction": ("humid", lambda rows: rows.humid / 100),
    "pressure null": ("pressure", lambda rows: np.nan),
    "distance in kilometres": ("distance", lambda rows: rows.distance * 1.609),
    "one carrier for all": ("carrier", lambda rows: "UA"),
    "hour in UTC": ("hour", lambda rows: rows.time.dt.hour),
    "harmless: precip null at one airport": (
        "precip",
        lambda rows: rows.precip.where(rows.origin != "LGA"),
    ),
}


def to_table(rows):
    times = rows.time.dt.tz_localize(None)
    return datasets.Table(rows[flights.FEATURES], rows[flights.LABEL], times)


def replay_pages(bundle, rows):
    table = to_table(rows)
    with pipeline(bundle) as run:
        return run.feed(table.features, table.times).pages()


def print_alerts(title, run):
    alerts = run.alerts()
    page_count = len(run.pages())
    print(f"{title}: {page_count} pages, {len(alerts) - page_count} notices")
    for alert in alerts:
        print(f"- {alert['severity']}: {alert['summary']}")


def report_healthy_traffic(bundle, live):
    table = to_table(live)
    with pipeline(bundle) as run:
        print_alerts(f"Healthy, {len(table):,} events", run.feed(table.features, table.times))
    with pipeline(bundle) as run:
        for start in range(0, len(table), HEALTHY_EVENTS):
            part = table.take(slice(start, start + HEALTHY_EVENTS))
            feed_with_labels(run, part.features, part.labels, f"{start}:", part.times)
        print_alerts("The same with every label", run)


def measure_change(bundle, feature, new_values, stretches):
    """Try the change on each stretch of flights. Return the harms, delays and number of pages."""
    harms = []
    delays = []
    page_count = 0
    for clean in stretches:
        changed = clean.astype({feature: float} if feature in flights.NUMBERS else {})
        changed.loc[changed.index[HEALTHY_EVENTS:], feature] = new_values(clean[HEALTHY_EVENTS:])
        harm = faults.measure_harm(bundle, clean[HEALTHY_EVENTS:], changed[HEALTHY_EVENTS:])
        harms.append(harm.output_change)
        pages = replay_pages(bundle, changed)
        page_count += len(pages)
        for page in pages:
            if page["feature"] == feature and page["events_seen"] > HEALTHY_EVENTS:
                delays.append(page["events_seen"] - HEALTHY_EVENTS)
                break
    return harms, delays, page_count


def report_changes(bundle, live, start_count):
    # The 137 keeps the first start away from the edge of one of the monitor's blocks.
    starts = np.linspace(HEALTHY_EVENTS + 137, len(live) - 2 * CHANGED_EVENTS, start_count)
    stretches = [
        live[start - HEALTHY_EVENTS : start + CHANGED_EVENTS] for start in starts.astype(int)
    ]
    pages_without_change = sum(len(replay_pages(bundle, stretch)) for stretch in stretches)
    rows = []
    for name, (feature, new_values) in CHANGES.items():
        harms, delays, page_count = measure_change(bundle, feature, new_values, stretches)
        rows.append(
            [
                name,
                f"{min(harms):.2f} to {max(harms):.2f}",
                f"{len(delays)}/{start_count}",
                f"{np.median(delays):,.0f}" if delays else "-",
                page_count - pages_without_change,
            ]
        )
    headers = ["Change", "Harm", f"Paged within {CHANGED_EVENTS:,}", "Median events", "Pages added"]
    print_table(headers, rows)


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--swapped", action="store_true", help="train on the odd weeks instead")
    parser.add_argument("--kind", choices=MODEL_KINDS, default="network")
    parser.add_argument("--starts", type=int, default=10, help="start times for each change")
    options = parser.parse_args()
    training, live = flights.split_flights()
    if options.swapped:
        training, live = live, training
    folder = work_folder(options) / f"seasons-{options.kind}-{int(options.swapped)}"
    bundle = trained_bundle(
        folder, options.kind, to_table(training), FLAGGED_FLIGHTS, with_times=True
    )
    report_healthy_traffic(bundle, live)
    report_changes(bundle, live, options.starts)


if __name__ == "__main__":
    main()
