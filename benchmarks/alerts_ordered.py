"""Pages on real streams in time order: as they are, and with random faults put in.

A model is trained on the first 40% of a table and scored on the next 10%. The second half is then
served, with no labels. A stream is steady if the model scores about as well there.

The streams as they are pass through the real consumer, worker and monitor. The faults pass through
the monitor's checks alone, and --confirm sends some of them through the real pipeline too.
"""

import shutil
import zlib

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks import datasets, peer_monitors
from benchmarks.command_line import make_parser, print_table, work_folder
from benchmarks.ordered_trials import ONSETS, WINDOW_EVENTS, FaultyStream
from benchmarks.training import FLAGGED_FLIGHTS, MODEL_KINDS, trained_bundle
from harness.pipeline import pipeline

#: Choose Skewlight's constants on these tables, and never on the others.
TUNING_TABLES = ("stops", "hotel", "flights", "rain")
TABLES = (*TUNING_TABLES, "census", "hospital", "bank_marketing")
#: A stream is steady if the model's score falls by no more than this.
MAX_STEADY_FALL = 0.03
#: A page reports a real gap if its feature is null in all these events before it.
GAP_EVENTS = 20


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


def run_as_it_is(name, bundle, validation, live):
    """Serve the stream with no fault, print its pages, and return what happened."""
    with pipeline(bundle) as run:
        alerts = run.feed(live.features, live.times).alerts()
    # The roles take turns here, so on a long stream the idle worker may be reported as absent.
    alerts = [alert for alert in alerts if alert["cause"] != "operation"]
    pages = [alert for alert in alerts if alert["severity"] == "page"]
    for page in pages:
        print(f"- {name}, event {page['events_seen']:,}: {page['summary']}", flush=True)
    before = model_score(bundle, validation)
    during = model_score(bundle, live)
    return {
        "Stream": name,
        "Events": f"{len(live):,}",
        "Score": f"{before:.2f} to {during:.2f}",
        "Steady": before - during <= MAX_STEADY_FALL,
        "Pages": len(pages),
        "On real gaps": sum(is_real_gap(page, live) for page in pages),
        "Notices": len(alerts) - len(pages),
    }


def is_real_gap(page, live):
    latest = live.features[max(page["events_seen"] - GAP_EVENTS, 0) : page["events_seen"]]
    return page["feature"] in latest and bool(latest[page["feature"]].isna().all())


def run_faults(name, stream, options):
    """Yield each trial with its result."""
    plans = [(onset, "harmful") for onset in ONSETS] + [("step", "harmless")]
    for plan_index, (onset, grade) in enumerate(plans):
        random = np.random.default_rng([options.seed, zlib.crc32(name.encode()), plan_index])
        count = options.faults if plan_index == 0 else options.faults // 3
        for number, trial in enumerate(stream.draw_trials(onset, grade, count, random)):
            feature, delay = stream.first_page(trial)
            is_confirmed = grade == "harmful" and number < options.confirm
            result = {
                "stream": name,
                "onset": onset,
                "grade": grade,
                "start": trial.start,
                "kind": trial.fault.kind,
                "features": trial.fault.features,
                "share": trial.fault.share,
                **trial.harm._asdict(),
                "first_feature": feature,
                "delay": delay,
                "caught": feature in trial.fault.features,
                "in_pipeline": stream.pages_in_pipeline(trial) if is_confirmed else None,
            }
            yield trial, result


def save_peer_windows(folder, table_name, stream, trials):
    """Save each trial's window with and without its fault. The results get their names."""
    peer_monitors.save_reference(folder, table_name, stream.training)
    for number, (trial, result) in enumerate(trials):
        result["window"] = f"{table_name}.{number}"
        result["sound_window"] = f"{table_name}.{number}s"
        trial.fault.faulty_rows.to_parquet(folder / f"{result['window']}.parquet")
        sound_rows = stream.live.features[trial.start : trial.start + WINDOW_EVENTS]
        sound_rows.to_parquet(folder / f"{result['sound_window']}.parquet")


def fraction(flags):
    return f"{flags.sum()} of {len(flags)} ({flags.mean():.0%})" if len(flags) else "-"


def print_streams(streams):
    print_table(streams.columns, streams.itertuples(index=False))
    steady = streams[streams.Steady]
    print(
        f"{(steady.Pages > 0).sum()} of {len(steady)} steady streams page, {steady.Pages.sum()} "
        f"times in all. {steady['On real gaps'].sum()} of those pages report real gaps."
    )


def print_faults(results):
    def row(title, trials):
        harmful = trials[trials.grade == "harmful"]
        caught = [fraction(harmful.caught[harmful.onset == onset]) for onset in ONSETS]
        return [title, *caught, fraction(trials.delay[trials.grade == "harmless"].notna())]

    headers = [*ONSETS, "Harmless steps that page"]
    for column in "stream", "kind", "share", "group":
        rows = [row(title, trials) for title, trials in results.groupby(column, sort=False)]
        print_table([f"Caught, by {column}", *headers], [*rows, row("All", results)])
    steps = results[(results.onset == "step") & (results.grade == "harmful")]
    print(f"A step that is caught takes {steps.delay[steps.caught].median():,.0f} events (median).")
    confirmed = results.dropna(subset="in_pipeline")
    if len(confirmed):
        print(
            f"The real pipeline caught {fraction(confirmed.in_pipeline.astype(bool))} of the "
            f"faults sent through it, and the checks alone {fraction(confirmed.caught)}."
        )


def print_peers(results, streams, options, folder):
    trials = results.dropna(subset="window")
    steady = trials[trials.stream.isin(streams.Stream[streams.Steady])]
    rows = []
    for peer, flagged in peer_monitors.run_all(options, folder):
        alerts = steady.sound_window.map(flagged).map(bool)
        with_fault, without = (
            pd.Series(
                [
                    bool({*flagged[name]} & {*features})
                    for name, features in zip(names, trials.features, strict=True)
                ]
            )
            for names in (trials.window, trials.sound_window)
        )
        by_stream = alerts.groupby(steady.stream).any()
        rows.append([peer, *map(fraction, (by_stream, alerts, with_fault, with_fault & ~without))])
    headers = ["Steady streams", "Their windows", "Faulty feature flagged", "Only with the fault"]
    print_table(["Alerts of", *headers], rows)
    print(f"Skewlight caught {fraction(trials.caught)} of the same faults.")


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--tables", nargs="+", default=TABLES, help="any in the folder ordered/")
    parser.add_argument("--kinds", nargs="+", choices=MODEL_KINDS, default=MODEL_KINDS)
    parser.add_argument("--faults", type=int, default=60, help="harmful steps for each stream")
    parser.add_argument("--confirm", type=int, default=0, help="of each onset, for each stream")
    parser.add_argument("--peer-faults", type=int, default=8, help="for each table")
    parser.add_argument("--seed", type=int, default=0)
    peer_monitors.add_options(parser)
    options = parser.parse_args()
    work = work_folder(options)
    peer_folder = work / "ordered-windows"
    shutil.rmtree(peer_folder, ignore_errors=True)
    peer_folder.mkdir()
    streams = []
    results = []
    for table_name in options.tables:
        training, validation, live = split_by_time(datasets.load_table(table_name, options.data))
        flagged_share = FLAGGED_FLIGHTS if table_name == "flights" else None
        group = "tuning" if table_name in TUNING_TABLES else "other"
        for kind in options.kinds:
            name = f"{table_name}, {kind}"
            folder = work / f"ordered-{table_name}-{kind}"
            bundle = trained_bundle(folder, kind, training, flagged_share, with_times=True)
            streams.append(run_as_it_is(name, bundle, validation, live))
            if options.faults:
                stream = FaultyStream(bundle, training, live)
                trials = list(run_faults(name, stream, options))
                # The peers see no model, so one stream of each table is enough for them.
                if kind == options.kinds[-1]:
                    save_peer_windows(
                        peer_folder, table_name, stream, trials[: options.peer_faults]
                    )
                results += [result | {"group": group} for _, result in trials]
    streams = pd.DataFrame(streams)
    print_streams(streams)
    if results:
        results = pd.DataFrame(results)
        results.to_json(work / "ordered-trials.jsonl", orient="records", lines=True)
        print_faults(results)
        if any(getattr(options, peer) for peer in peer_monitors.PEERS):
            print_peers(results, streams, options, peer_folder)


if __name__ == "__main__":
    main()
