"""A large ledger: finding and explaining a decision, joining labels, erasing, and its size.

The ledger holds a year of made-up predictions. Their ids are random, so no order helps a search.
"""

import io
import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import sqlalchemy as sa

from benchmarks import datasets
from benchmarks.command_line import make_parser, print_table, work_folder
from benchmarks.measuring import timed_call
from benchmarks.processes import megabytes
from benchmarks.training import trained_bundle
from harness.running import ROOT, cli
from skewlight.analysis.reasons import giving
from skewlight.analysis.requested import decisions
from skewlight.audit.erasure import erase
from skewlight.audit.labels import LabelMatcher
from skewlight.audit.ledger_folding import LedgerFolder
from skewlight.audit.prediction_search import PredictionQuery, search
from skewlight.audit.sealing import ledger_check
from skewlight.audit.sealing.keys import Keys
from skewlight.audit.sealing.sealer import Sealer
from skewlight.schema.seeds import scramble
from skewlight.store import tables
from skewlight.store.catalog import Catalog, enrol
from skewlight.store.database import Database
from skewlight.store.ledger import columns, labels, parts
from skewlight.store.ledger.reading import Ledger
from skewlight.tables.columns import to_rows
from skewlight.workers.requests import explain_requested

_START = 1.7e9
_YEAR = 365 * 86_400
_BATCH_CELLS = 600_000
_LABELS = 1_000_000
_REPEATS = 5
_HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)


def made_up_table(row_count, feature_count):
    """Amounts with two decimals, and one feature in four with categories."""
    random = np.random.default_rng(0)
    features = {
        f"x{number}": random.choice(list("abcdefgh"), row_count)
        if number % 4 == 3
        else random.lognormal(2, 0.5, row_count).round(2)
        for number in range(feature_count)
    }
    noise = random.normal(0, 3, row_count)
    outcomes = features["x0"] + features["x1"] - features["x2"] + noise > 12
    return datasets.Table(pd.DataFrame(features), pd.Series(outcomes))


def ids_of(numbers):
    """Sixteen random hexadecimal digits for each number."""
    hashes = scramble(numbers.astype(np.uint64) + np.uint64(1))
    digits = _HEX_DIGITS[(hashes[:, None] >> np.arange(0, 64, 4, dtype=np.uint64)) & np.uint64(15)]
    return pa.array(digits.view("S16").ravel()).cast(pa.string())


def fill(database, bundle, features, row_count):
    """Store batches as a consumer does, and fold them. Every batch has the same features."""
    rows = to_rows(features, bundle.schema.features)
    served = bundle.predict(features).reshape(len(rows), -1)
    template = columns.prediction_table(
        ids=ids_of(np.arange(len(rows))),
        times=np.zeros(len(rows)),
        rows=rows,
        output=bundle.output,
        served=served,
        decisions=bundle.output.decisions(served),
    )
    random = np.random.default_rng(1)
    with database.write() as transaction:
        model_id = enrol(transaction, bundle)
    for start in range(0, row_count, len(rows)):
        numbers = np.arange(start, min(start + len(rows), row_count))
        batch = template.take(random.integers(len(rows), size=len(numbers)))
        batch = batch.set_column(0, "id", ids_of(numbers))
        times = columns.from_seconds((_START + numbers * _YEAR / row_count).round(3))
        batch = batch.set_column(2, "time", times)
        batch = batch.append_column("context_customer", pa.array(numbers * 7_919 % 1_000_003))
        with database.write() as transaction:
            parts.append(transaction, model_id, "predictions", batch)
        LedgerFolder(database).step()
    fold_all(database)


def fold_all(database):
    while LedgerFolder(database).step(final=True):
        pass


def some_ids(row_count, count):
    return ids_of(np.random.default_rng().choice(row_count, count, replace=False))


def median_over_ids(function, row_count):
    ids = some_ids(row_count, _REPEATS).to_pylist()
    return np.median([timed_call(function, event_id)[1] for event_id in ids])


def find(database, row_count):
    def find_one(event_id):
        [prediction] = decisions.listed(search(database, PredictionQuery(event_id)))
        assert prediction["id"] == event_id

    return median_over_ids(find_one, row_count)


def find_by_context(database, row_count):
    return timed_call(search, database, PredictionQuery(field="customer", value="7919"))[1]


def explain(database, row_count):
    """From the id to the sealed record, in a process that has the model loaded as a worker has."""
    [model] = Catalog(database, []).deployed()
    keys = Keys(database)
    Sealer(database, keys).catch_up()

    def explain_one(event_id):
        matches = search(database, PredictionQuery(event_id))

        def ask(_, kind, body):
            if kind == giving.QUESTION_KIND:
                return giving.answer(database, model.bundle, body)
            return explain_requested(database, model.bundle, matches, matches.keys)

        request = giving.ReasonsRequest("benchmark")
        [record], _ = decisions.explained(database, keys, matches, ask, request)
        assert (record["reason"], record["seal"]["state"]) == ("requested", "sealed")

    return median_over_ids(explain_one, row_count)


def explain_by_command(database, row_count):
    """With no worker, so this includes starting Python and loading the model."""
    return median_over_ids(
        lambda event_id: cli("decision", event_id, "--db", database.url, cwd=ROOT), row_count
    )


def join_labels(database, row_count, count=_LABELS):
    """The labels have no time of their own, and are for predictions of the whole year."""
    count = min(count, row_count)
    received = {
        "id": some_ids(row_count, count),
        "index": np.zeros(count, np.int32),
        "model": pa.repeat("", count),
        "label": np.random.default_rng(0).choice(["0", "1"], count),
        "time": columns.from_seconds(np.full(count, _START + 2 * _YEAR)),
        "timed": np.zeros(count, bool),
    }
    with database.read() as transaction:
        labels_before = parts.head(transaction, 1, "labels")

    def receive_and_join():
        with database.write() as transaction:
            labels.receive(transaction, pa.table(received))
        while LabelMatcher(database).step():
            pass

    seconds = timed_call(receive_and_join)[1]
    with database.read() as transaction:
        assert parts.head(transaction, 1, "labels") == labels_before + count
    fold_all(database)
    return seconds


def join_a_few_labels(database, row_count):
    return join_labels(database, row_count, 100)


def scan_with_labels(database, row_count):
    scan = Ledger(database).scan(1, ["prediction"], with_labels=True)
    return timed_call(lambda: sum(map(len, scan)))[1]


def erase_ids(database, row_count):
    return median_over_ids(lambda event_id: erase(database, event_id, "benchmark"), row_count)


def verify_files(database, row_count):
    problems = []
    seconds = timed_call(ledger_check.check, database, problems.append, lambda _: None)[1]
    assert not problems, problems[:3]
    return seconds


MEASUREMENTS = {
    "Joining a million labels": join_labels,
    "Joining 100 labels": join_a_few_labels,
    "Finding a prediction by id": find,
    "Finding, explaining and sealing it": explain,
    "The same by `skewlight decision`, with no worker": explain_by_command,
    "Finding a customer's predictions": find_by_context,
    "Reading every prediction with its label": scan_with_labels,
    "Erasing an id": erase_ids,
    "Verifying the ledger": verify_files,
}


def measure(function, url, row_count):
    """Return the seconds, and the peak memory of this process in megabytes."""
    with closing(Database(url)) as database:
        seconds = function(database, row_count)
    return seconds, megabytes(Path("/proc/self/status").read_text(), "VmHWM")


def measure_large_ledger(work, feature_count, row_count, keep):
    table = made_up_table(_BATCH_CELLS // feature_count, feature_count)
    bundle = trained_bundle(work / f"ledger-model-{feature_count}", "trees", table)
    folder = work / f"ledger-{feature_count}-{row_count}"
    url = f"sqlite:///{folder}/audit.db"
    if not folder.exists():
        folder.mkdir()
        with closing(Database(url)) as database:
            fill(database, bundle, table.features, row_count)
    for title, function in MEASUREMENTS.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh_process:
            seconds, peak = fresh_process.submit(measure, function, url, row_count).result()
        yield title, f"{seconds:.2f} s", f"{peak:,} MB"
    if not keep:
        shutil.rmtree(folder)


def ledger_bytes(database, folder):
    """The files, and the filters of their ids."""
    query = sa.select(sa.func.sum(sa.func.length(tables.ledger_id_filters.c.bits)))
    with database.read() as transaction:
        filter_bytes = transaction.scalar(query)
    return filter_bytes + sum(path.stat().st_size for path in folder.rglob("*.parquet"))


def measure_size(work, name, table, numbered_ids):
    """Compare the ledger of a table with the Parquet file that pyarrow writes by default."""
    training = table.take(np.arange(min(len(table), 5_000)))
    bundle = trained_bundle(work / f"ledger-size-{name}", "trees", training)
    numbers = np.arange(len(table))
    ids = pa.array(numbers).cast(pa.string()) if numbered_ids else ids_of(numbers)
    times = _START + 10.0 * numbers
    if table.times is not None:
        times = table.times.to_numpy("datetime64[s]").astype(float)
    served = bundle.predict(table.features).reshape(len(table), -1)
    plain = pa.Table.from_pandas(table.features.assign(id=ids, prediction=served[:, 0]))
    one_file = io.BytesIO()
    pq.write_table(plain.append_column("time", columns.from_seconds(times)), one_file)
    predictions = columns.prediction_table(
        ids=ids,
        times=times,
        rows=to_rows(table.features, bundle.schema.features),
        output=bundle.output,
        served=served,
        decisions=bundle.output.decisions(served),
    )
    folder = work / "ledger-size"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    with closing(Database(f"sqlite:///{folder}/audit.db")) as database:
        for start in range(0, len(table), 10_000):
            with database.write() as transaction:
                batch = predictions[start : start + 10_000]
                parts.append(transaction, enrol(transaction, bundle), "predictions", batch)
            LedgerFolder(database).step()
        fold_all(database)
        return f"{ledger_bytes(database, folder) / one_file.tell():.2f}"


def measure_sizes(work, data_folder):
    named_tables = {f"made-up-{count}": made_up_table(200_000, count) for count in (12, 200)}
    for name in ["flights", *(["census", "hotel", "rain", "spambase"] if data_folder else [])]:
        named_tables[name] = datasets.load_table(name, data_folder)
    for name, table in named_tables.items():
        yield name, *(measure_size(work, name, table, numbered) for numbered in (True, False))


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--rows", type=int, default=50_000_000)
    parser.add_argument("--features", type=int, default=12)
    parser.add_argument("--keep", action="store_true", help="keep the ledger for the next run")
    parser.add_argument("--sizes", action="store_true", help="compare sizes, and nothing else")
    options = parser.parse_args()
    work = work_folder(options)
    if options.sizes:
        print_table(["Table", "Numbered ids", "Random ids"], measure_sizes(work, options.data))
    else:
        results = measure_large_ledger(work, options.features, options.rows, options.keep)
        print_table([f"{options.rows:,} predictions", "Time", "Peak memory"], results)


if __name__ == "__main__":
    main()
