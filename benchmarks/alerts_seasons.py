"""Flights in time order: healthy traffic, six faults at ten start times, and a harmless change."""

import json

import numpy as np

from benchmarks import datasets, faults
from harness.pipeline import pipeline
from skewlight.demo import flights

LEAD, WITHIN, STARTS = 12_000, 4_000, 10
FAULTS = {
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


def replay(bundle, rows):
    with pipeline(bundle) as run:
        return run.feed(rows[flights.FEATURES], rows.time.dt.tz_localize(None)).alerts()


def pages(alerts):
    return [alert for alert in alerts if alert["severity"] == "page"]


def main():
    parser = datasets.arguments(__doc__)
    parser.add_argument(
        "--swapped", action="store_true", help="train on the odd weeks and replay the even"
    )
    parser.add_argument("--kind", choices=["network", "trees"], default="network")
    options = parser.parse_args()
    training, live = flights.split_flights()[:: -1 if options.swapped else 1]
    table = datasets.Table(training[flights.FEATURES], training[flights.LABEL])
    folder = datasets.work_folder(options) / f"seasons-{options.kind}-{int(options.swapped)}"
    bundle = datasets.bundle_for(
        folder,
        options.kind,
        table,
        0.025,
        {"time": training.time, "y": table.labels},
        time="time",
        label="y",
    )
    healthy = replay(bundle, live)
    print(
        f"Healthy, {len(live):,} events: {len(pages(healthy))} pages, "
        f"{len(healthy) - len(pages(healthy))} notices"
    )
    for alert in healthy:
        print(f"- {alert['severity']}: {alert['summary']}")
    with pipeline(bundle) as run:
        for start in range(0, len(live), LEAD):
            part = live[start : start + LEAD]
            run.feed(part[flights.FEATURES], part.time.dt.tz_localize(None), prefix=f"{start}:")
            labels = enumerate(part[flights.LABEL].tolist())
            run.feed_bytes(
                "\n".join(
                    json.dumps({"id": f"{start}:{i}", "label": y}) for i, y in labels
                ).encode()
            )
        print(f"The same with every label: {len(run.pages())} pages")
        for alert in run.alerts():
            if alert["kind"] == "meaning":
                print(f"- {alert['severity']}: {alert['summary']}")
    starts, rows = np.linspace(LEAD + 137, len(live) - 2 * WITHIN, STARTS).astype(int), []
    stretches = [live[start - LEAD : start + WITHIN] for start in starts]
    needless = [len(pages(replay(bundle, stretch))) for stretch in stretches]
    for name, (feature, change) in FAULTS.items():
        delays, harms, added = [], [], 0
        for clean, anyway in zip(stretches, needless, strict=True):
            faulty = clean.astype({feature: float} if feature in flights.NUMBERS else {})
            faulty.loc[faulty.index[LEAD:], feature] = change(clean[LEAD:])
            harms.append(faults.harm(bundle, clean[LEAD:], faulty[LEAD:])[0])
            found = pages(replay(bundle, faulty))
            added += len(found) - anyway
            delays += [
                p["events_seen"] - LEAD
                for p in found
                if p["feature"] == feature and p["events_seen"] > LEAD
            ][:1]
        median = f"{np.median(delays):,.0f}" if delays else "-"
        rows.append(
            [
                name,
                f"{min(harms):.2f} to {max(harms):.2f}",
                f"{len(delays)}/{STARTS}",
                median,
                added,
            ]
        )
    datasets.print_table(
        ["Change", "Harm", f"Paged within {WITHIN:,}", "Median events", "Pages added"], rows
    )


if __name__ == "__main__":
    main()
