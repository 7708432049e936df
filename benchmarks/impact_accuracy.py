"""How well a break is diagnosed, dated and counted, on real streams in time order.

Each harmful fault goes into a random stretch of a table's second half. The alert is given, with a
start that is up to 300 events off, so that the figures do not depend on which faults are detected.
"""

import tempfile
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass
from itertools import cycle, islice, pairwise

import numpy as np
import pandas as pd

from benchmarks import datasets, faults
from benchmarks.alerts_ordered import split_by_time
from benchmarks.command_line import make_parser, print_table, work_folder
from benchmarks.training import FLAGGED_FLIGHTS, MODEL_KINDS, trained_bundle
from harness.incidents import StoredTraffic
from skewlight.analysis.decision_tables import to_frame
from skewlight.analysis.impact.assessment import assess
from skewlight.analysis.impact.incident import open_incident
from skewlight.analysis.impact.listing import ChangedDecisions
from skewlight.analysis.impact.traffic import Traffic
from skewlight.schema.times import parse_time
from skewlight.store.database import Database

#: The constants were chosen on the first tables. The others were used only to measure.
TUNED_ON = ("stops", "hospital", "flights", "bank_marketing", "hotel", "rain")
HELD_OUT = ("census", "bike")
#: In rain, several inputs break by themselves just before this row. Faults are put in after it.
_FIRST_SOUND_ROW = {"rain": 3_200}
COURSES = ("goes on", "has ended", "one segment", "rolls out", "from the first event")
_ROWS_BEFORE = 4_000
_ROWS_AFTER = 2_500
_ALERT_DELAY = 500
_ALERT_ERROR = 300
#: With fewer changed decisions than this, chance alone moves the count by more than a quarter.
_COUNTABLE = 20
_CHANCE_EDGES = (0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 1.001)


@dataclass
class Outcome:
    table: str
    course: str
    kind: str
    #: "right", "wrong" or "cannot tell".
    diagnosis: str
    start_error: int
    true_count: int
    first_estimate: float
    count: float
    #: For lost values: each listed decision's chance, and whether it had changed.
    chances: np.ndarray
    have_changed: np.ndarray


def is_right(fault, diagnosis):
    """The kind must be right, a factor to 10%, an offset to 25%, and 90% of the renamed rows."""
    kind = diagnosis["kind"]
    if fault.kind == "unit":
        return kind == "factor" and abs(diagnosis["factor"] / fault.parameter - 1) <= 0.1
    if fault.kind in ("offset", "whole offset"):
        return kind == "offset" and abs(diagnosis["offset"] / fault.parameter - 1) <= 0.25
    if fault.kind == "null":
        return kind == "missing"
    if fault.kind in ("default", "stuck"):
        return kind == "stuck" and diagnosis["value"] == fault.parameter
    if fault.kind == "swapped columns":
        return kind == fault.kind and diagnosis["with"] in fault.features
    diagnosed = {code["arrives"]: code["should_be"] for code in diagnosis.get("codes", ())}
    true = {arrives: should_be for should_be, arrives in fault.parameter.items()}
    arrived = fault.faulty_rows[fault.features[0]][fault.affected]
    arrived = arrived[arrived.isin(true)]
    return (arrived.map(diagnosed) == arrived.map(true)).mean() >= 0.9


def truly_changed(bundle, clean_rows, faulty_rows):
    clean = bundle.predict(clean_rows)
    faulty = bundle.predict(faulty_rows)
    if bundle.output.task == "regression":
        tolerance = float(f"{0.1 * float(bundle.reference.distributions.prediction_spread):.2g}")
        return np.abs(faulty - clean) > tolerance
    return (clean >= bundle.output.threshold) != (faulty >= bundle.output.threshold)


def harmful_fault(bundle, training, live, course, random):
    """Return the rows before a fault, the clean rows that it hits, and the fault."""
    length = _ROWS_AFTER // 2 if course == "has ended" else _ROWS_AFTER
    ramp_rows = length if course == "rolls out" else 0
    while True:
        start = random.integers(_ROWS_BEFORE // 2, len(live) - _ROWS_AFTER)
        start *= course != "from the first event"
        clean = live.features[start : start + _ROWS_AFTER].reset_index(drop=True)
        fault = faults.inject(
            training, clean[:length], random, faults.ALL_KINDS, ramp_rows=ramp_rows
        )
        if faults.measure_harm(bundle, clean[:length], fault.faulty_rows).grade == "harmful":
            return live.features[max(start - _ROWS_BEFORE, 0) : start], clean, fault


def run_case(table_name, bundle, training, live, course, random):
    before, clean, fault = harmful_fault(bundle, training, live, course, random)
    served = pd.concat([fault.faulty_rows, clean[len(fault.faulty_rows) :]])
    channels = random.choice(["web", "shop"], len(before) + len(clean), p=[0.3, 0.7])
    details = {}
    if course == "one segment":
        in_shop = channels[len(before) :] == "shop"
        served.loc[in_shop] = clean[in_shop]
        details = {"segment": {"field": "channel", "values": ["web"]}}
    differs = (served.ne(clean) & (served.notna() | clean.notna())).any(axis=1).to_numpy()
    first_affected = len(before) + differs.argmax()
    changed = truly_changed(bundle, clean, served)

    with tempfile.TemporaryDirectory() as folder, closing(Database(f"sqlite:///{folder}/db")) as db:
        stored = StoredTraffic(db, bundle)
        stored.serve(pd.concat([before, served], ignore_index=True), {"channel": channels})
        delay = _ALERT_DELAY * (3 if course in ("rolls out", "one segment") else 1)
        since = len(before) + random.integers(-_ALERT_ERROR, _ALERT_ERROR) * bool(len(before))
        alert = stored.alert(fault.features[0], since, len(before) + delay, details)
        traffic = Traffic.until_now(db, stored.model_id, bundle)
        estimated = assess(traffic, alert, with_model=False)
        listing = ChangedDecisions(open_incident(traffic, alert))
        listed = to_frame(listing)

    summary = listing.summary()
    diagnosis = summary["diagnosis"][0]
    verdict = "right" if is_right(fault, diagnosis) else "wrong"
    numbers = listed["id"].astype(int).to_numpy() - len(before)
    is_lost = np.full(len(listed), diagnosis["kind"] in ("missing", "stuck", "cannot tell"))
    return Outcome(
        table=table_name,
        course=course,
        kind=fault.kind,
        diagnosis=diagnosis["kind"] if diagnosis["kind"] == "cannot tell" else verdict,
        start_error=int(
            np.searchsorted(stored.times, parse_time(estimated.since)) - first_affected
        ),
        true_count=int(changed.sum()),
        first_estimate=estimated.details["changed"],
        count=summary["changed"],
        chances=listed["chance"].to_numpy()[is_lost],
        have_changed=(changed[numbers] & (numbers >= 0))[is_lost],
    )


def figures(outcomes):
    def share(flags):
        return f"{np.mean(flags):.0%}" if len(flags) else "-"

    def is_close(count, outcome):
        return abs(count - outcome.true_count) <= 0.25 * outcome.true_count

    countable = [outcome for outcome in outcomes if outcome.true_count >= _COUNTABLE]
    return [
        len(outcomes),
        *(
            share([outcome.diagnosis == verdict for outcome in outcomes])
            for verdict in ("right", "cannot tell", "wrong")
        ),
        share([abs(outcome.start_error) <= 25 for outcome in outcomes]),
        share([is_close(outcome.count, outcome) for outcome in outcomes]),
        share([is_close(outcome.count, outcome) for outcome in countable]),
        share([is_close(outcome.first_estimate, outcome) for outcome in countable]),
    ]


def print_figures(title, groups):
    headers = [title, "Faults", "Right", "Cannot tell", "Wrong", "Start within 25 events"]
    headers += [
        "Count within 25%",
        f"The same, of {_COUNTABLE} or more",
        "The same, without the model",
    ]
    print_table(headers, [[name, *figures(group)] for name, group in groups.items() if group])


def print_calibration(outcomes):
    chances = np.concatenate([outcome.chances for outcome in outcomes])
    have_changed = np.concatenate([outcome.have_changed for outcome in outcomes])
    rows = []
    for low, high in pairwise(_CHANCE_EDGES):
        inside = (low <= chances) & (chances < high)
        if inside.any():
            means = [f"{values[inside].mean():.1%}" for values in (chances, have_changed)]
            rows.append([f"{low:.0%} to {high:.0%}", f"{inside.sum():,}", *means])
    print_table(["Chance", "Decisions", "Mean chance", "Had changed"], rows)


def grouped(outcomes, field):
    groups = defaultdict(list)
    for outcome in outcomes:
        groups[getattr(outcome, field)].append(outcome)
    return groups


def main():
    parser = make_parser(__doc__)
    parser.add_argument(
        "--tables", nargs="+", choices=TUNED_ON + HELD_OUT, default=TUNED_ON + HELD_OUT
    )
    parser.add_argument("--kinds", nargs="+", choices=MODEL_KINDS, default=MODEL_KINDS)
    parser.add_argument("--faults", type=int, default=50, help="for each table and kind of model")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    work = work_folder(options)
    outcomes = []
    for name in options.tables:
        table = datasets.load_table(name, options.data)
        if table.times is None:
            table.times = pd.Series(pd.date_range("2011", periods=len(table), freq="h"))
        training, _, live = split_by_time(table)
        later = live.take(np.arange(_FIRST_SOUND_ROW.get(name, 0), len(live)))
        flagged_share = FLAGGED_FLIGHTS if name == "flights" else None
        for kind in options.kinds:
            folder = work / f"ordered-{name}-{kind}"
            bundle = trained_bundle(folder, kind, training, flagged_share, with_times=True)
            random = np.random.default_rng([options.seed, MODEL_KINDS.index(kind)])
            for course in islice(cycle(COURSES), options.faults):
                served = live if course == "from the first event" else later
                outcomes.append(run_case(name, bundle, training, served, course, random))
    held_out = [outcome for outcome in outcomes if outcome.table in HELD_OUT]
    totals = {"Held-out tables": held_out, "All tables": outcomes}
    print_figures("Table", grouped(outcomes, "table") | totals)
    print_figures("The fault", grouped(outcomes, "course"))
    print_figures("Kind", grouped(outcomes, "kind"))
    print_calibration(outcomes)


if __name__ == "__main__":
    main()
