"""How soon a fault pages when workers are away, when traffic is thin, and in a small segment.

workers   A running service gets sound events and then broken ones, with no worker or a slow one.
thin      Real streams in time order, at 300 events a day, with a fault in every event.
segments  The same streams, with a fault in a new app version that has 2% of the traffic.
"""

import io
import os
import signal
import time
from contextlib import closing, suppress

import numpy as np
import pandas as pd
import requests
from scipy.special import expit

import skewlight
from benchmarks import datasets, faults
from benchmarks.alerts_ordered import split_by_time
from benchmarks.command_line import make_parser, print_table, work_folder
from benchmarks.training import FLAGGED_FLIGHTS, trained_bundle
from harness.pipeline import START, pipeline
from harness.running import free_port, start, wait_for
from harness.web import Client
from skewlight.alerts.records import read_alerts
from skewlight.demo.flights import write_events
from skewlight.store.database import Database

TABLES = ("census", "stops", "hospital", "hotel", "flights", "bank_marketing")
PARTS = ("workers", "thin", "segments")
#: The faults that leave values which no population has.
FAULT_KINDS = ("unit", "default", "null", "renamed codes")
SOUND_EVENTS = 2_000
BROKEN_EVENTS = {"thin": 500, "segments": 4_000}
SEGMENT_SHARE = 0.02
SECONDS_APART = 86_400 // 300
_TOKEN = "only-for-this-benchmark"
#: The variable that gives the seconds for which `half_flagged` sleeps in each call.
_DELAY_VARIABLE = "BENCHMARK_MODEL_DELAY"


def half_flagged(rows):
    """A model that flags half of `normal_rows`, and can be made slow."""
    time.sleep(float(os.environ.get(_DELAY_VARIABLE, 0)))
    return expit(np.nan_to_num(np.asarray(rows, float)).clip(-9, 9) @ [2.0, 1.0, 0.5])


def normal_rows(count, seed):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(count, 3)), columns=list("abc"))


def as_lines(bundle, rows, first=0, seconds_apart=1):
    file = io.BytesIO()
    times = START + (first + np.arange(len(rows))) * np.timedelta64(seconds_apart, "s")
    write_events(file, rows, bundle.predict(rows), times, prefix=f"{first}-")
    return file.getvalue().splitlines()


def seconds_to_page(bundle, work, roles):
    """Return the seconds from posting broken events to the page."""
    port = free_port()
    url = f"sqlite:///{work}/workers-{port}.db"
    options = ["--source", "http", "--ingest-token", _TOKEN, "--max-backlog", 2_000]
    options += [word for role in roles for word in ("--role", role)]
    os.environ[_DELAY_VARIABLE] = "1"
    log = work / "workers.log"
    service = start(
        "run", bundle.folder, "--db", url, "--listen", f"127.0.0.1:{port}", *options, log=log
    )
    del os.environ[_DELAY_VARIABLE]

    def is_ready():
        with suppress(requests.ConnectionError):
            return client.get("/readyz").ok

    def post(rows, first):
        client.post("/events", data=b"\n".join(as_lines(bundle, rows, first))).raise_for_status()

    try:
        with Client(f"http://127.0.0.1:{port}", _TOKEN) as client:
            wait_for(is_ready)
            for first in range(0, 24_000, 2_000):
                post(normal_rows(2_000, first), first)
            with closing(Database(url)) as database:
                started = time.monotonic()
                post(normal_rows(100, 1).assign(a=lambda rows: rows.a * 100), 24_000)
                wait_for(lambda: any(alert["feature"] == "a" for alert in read_alerts(database)))
                return time.monotonic() - started
    finally:
        service.send_signal(signal.SIGKILL)
        service.wait()


def measure_workers(work):
    folder = work / "half-flagged"
    if not folder.exists():
        skewlight.register(
            "benchmarks.traffic:half_flagged",
            normal_rows(5_000, 0),
            folder,
            task="binary",
            rare=[1],
        )
    bundle = skewlight.load(folder)
    cases = {
        "No worker": ["consumer", "monitor"],
        "A model that takes a second a call": ["consumer", "worker", "monitor"],
    }
    rows = [[name, f"{seconds_to_page(bundle, work, roles):.1f}"] for name, roles in cases.items()]
    print_table(["12,000 flagged records, --max-backlog 2000", "Seconds to the page"], rows)


def harmful_fault(bundle, training, rows, random):
    while True:
        fault = faults.inject(training, rows, random, FAULT_KINDS, shares=(1.0,))
        if faults.measure_harm(bundle, rows, fault.faulty_rows).grade == "harmful":
            return fault


def first_page(bundle, training, live, part, random):
    """Return the page on a fault's feature, or None, and the broken events that came before it."""
    first = random.integers(len(live) - SOUND_EVENTS - BROKEN_EVENTS[part])
    sound_count = SOUND_EVENTS - int(random.integers(250))
    sound = live.features[first : first + sound_count]
    later = live.features[first + sound_count :][: BROKEN_EVENTS[part]]
    fault = harmful_fault(bundle, training, later, random)
    is_broken = random.random(len(later)) < (SEGMENT_SHARE if part == "segments" else 1)
    rows = pd.concat(
        [sound, fault.faulty_rows.where(pd.Series(is_broken, later.index), later, axis=0)]
    )
    is_new = np.r_[np.zeros(sound_count, bool), is_broken]
    lines = [
        line[:-1]
        + b',"context":{"app":"%s"}}' % (b"new" if in_new and part == "segments" else b"old")
        for line, in_new in zip(as_lines(bundle, rows, 0, SECONDS_APART), is_new, strict=True)
    ]
    with pipeline(bundle, rate=0.001) as run:
        pages = run.feed_bytes(b"\n".join(lines)).pages()
    for page in pages:
        if page["feature"] in fault.features and page["events_seen"] > sound_count:
            return page, int(is_new[: page["events_seen"]].sum())
    return None, None


def measure_faults(options, work, part):
    results = []
    for name in options.tables:
        training, _, live = split_by_time(datasets.load_table(name, options.data))
        flagged_share = FLAGGED_FLIGHTS if name == "flights" else None
        folder = work / f"segmented-{name}"
        bundle = trained_bundle(folder, "trees", training, flagged_share, True, segment=["app"])
        random = np.random.default_rng(0)
        outcomes = [first_page(bundle, training, live, part, random) for _ in range(options.faults)]
        delays = [delay for page, delay in outcomes if page]
        if part == "thin":
            good = sum(delay <= 50 for delay in delays)
        else:
            good = sum(page["scope"] == "app=new" for page, _ in outcomes if page)
        median = f"{np.median(delays):.0f}" if delays else ""
        results.append([name, options.faults, len(delays), good, median])
    goal = "Within 50 events" if part == "thin" else "Segment named"
    print_table([part.capitalize(), "Faults", "Paged", goal, "Median broken events"], results)


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--faults", type=int, default=20, help="for each table")
    options = parser.parse_args()
    work = work_folder(options)
    for part in options.parts:
        if part == "workers":
            measure_workers(work)
        else:
            measure_faults(options, work, part)


if __name__ == "__main__":
    main()
