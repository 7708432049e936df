"""What the ledger costs, and how fast tables are read, on 12 features and on 200.

The rows are made up: five numbers to each category, with two context fields and ten rows a second.
The model is 100 boosted trees of depth 4. Half a percent of the rows are rare and half a percent of
the others are sampled, so 1% are explained. The whole path counts, explains, monitors and seals,
and folds the ledger into files. Imports and loading the model are not timed.
"""

import json
import logging
import shutil
import subprocess
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit

import skewlight
from benchmarks.command_line import make_parser, print_table, work_folder
from skewlight.consumer.sampler import Sampling
from skewlight.monitors.findings import Policy
from skewlight.service.plan import Plan
from skewlight.service.runner import Service
from skewlight.store.database import Database
from skewlight.store.status import read_status

logging.getLogger("skewlight").setLevel(logging.ERROR)

#: The rows of a table at --scale 1, by its number of features. JSON Lines get a quarter as many.
ROWS = {12: 1_000_000, 200: 100_000}
_RARE_SHARE = 0.005
_SAMPLE_RATE = 0.005
_TRAINING_ROWS = 20_000
_CHUNK_ROWS = 50_000
_WARMING_ROWS = 3_000
_START = np.datetime64("2026-01-01T00:00:00", "ms")
#: Skewlight judges after every 250 events, and is meant to page within 2,000.
_PEER_CHUNKS = {0: "in its default ten chunks", 2_000: "in chunks of 2,000"}
_WHOLE_PATH = ("consumer", "worker", "monitor")


class Timing(NamedTuple):
    rows: int
    seconds: float
    cpu_seconds: float

    def cells(self):
        return f"{self.rows / self.seconds:,.0f}", f"{self.cpu_seconds / self.rows * 1e6:.1f}"


class Case:
    """A model with this many features, and files of its predictions."""

    def __init__(self, width, work):
        self.width = width
        self._folder = work / f"intake-{width}"
        self._folder.mkdir(exist_ok=True)
        if not (self._folder / "bundle").exists():
            self._register()
        self.bundle = skewlight.load(self._folder / "bundle")
        # This loads the model and whatever is imported on first use.
        self.run(self.json_lines(_WARMING_ROWS), _WARMING_ROWS)

    def _features(self, count, seed):
        random = np.random.default_rng(seed)
        columns = {}
        for number in range(self.width):
            if number % 6 == 5:
                names = [f"kind {code}" for code in range(8)]
                codes = random.integers(0, len(names), count)
                columns[f"category{number}"] = pd.Categorical.from_codes(codes, names)
            else:
                columns[f"number{number}"] = random.lognormal(1, 0.5, count).round(number % 4 + 1)
        return pd.DataFrame(columns)

    def _labels(self, features):
        numbers = np.log(features.select_dtypes("number").to_numpy() + 0.1) - 1
        logits = numbers @ (2 / np.arange(1, numbers.shape[1] + 1)) - 3
        logits += features["category5"] == "kind 0"
        return (np.random.default_rng(0).random(len(features)) < expit(logits)).astype(int)

    def _register(self):
        from xgboost import XGBClassifier

        features = self._features(_TRAINING_ROWS, seed=0)
        model = XGBClassifier(n_estimators=100, max_depth=4, enable_categorical=True)
        model.fit(features, self._labels(features))
        answers = model.predict_proba(self._features(_TRAINING_ROWS, seed=1))[:, 1]
        threshold = float(np.quantile(answers, 1 - _RARE_SHARE))
        skewlight.register(model, features, self._folder / "bundle", threshold=threshold)

    def _chunks(self, count):
        for start in range(0, count, _CHUNK_ROWS):
            numbers = np.arange(start, min(start + _CHUNK_ROWS, count))
            features = self._features(len(numbers), seed=2 + start)
            yield features.assign(
                id=[f"request-{number}" for number in numbers],
                time=_START + numbers * np.timedelta64(100, "ms"),
                prediction=self.bundle.predict(features),
                customer=numbers * 7919 % 1_000_003,
                channel=np.array(["web", "app", "shop"])[numbers % 3],
            )

    def parquet(self, count, shuffled=False):
        """`shuffled` spreads each chunk's times over the whole period."""
        path = self._folder / f"{count}{'-shuffled' * shuffled}.parquet"
        if not path.exists():
            writer = None
            for number, chunk in enumerate(self._chunks(count)):
                if shuffled:
                    ticks = np.random.default_rng(number).integers(0, count, len(chunk))
                    chunk["time"] = _START + ticks * np.timedelta64(100, "ms")
                table = pa.Table.from_pandas(chunk)
                writer = writer or pq.ParquetWriter(path.with_suffix(".part"), table.schema)
                writer.write_table(table)
            writer.close()
            path.with_suffix(".part").rename(path)
        return path

    def json_lines(self, count):
        path = self._folder / f"{count}.jsonl"
        if not path.exists():
            with open(path.with_suffix(".part"), "wb") as file:
                for chunk in self._chunks(count):
                    for batch in pa.Table.from_pandas(chunk).to_batches(2_000):
                        file.writelines(map(_as_event, batch.to_pylist()))
            path.with_suffix(".part").rename(path)
        return path

    def reference(self):
        """Labelled predictions, on which NannyML is fitted."""
        chunk = next(self._chunks(_TRAINING_ROWS))
        labels = self._labels(chunk[list(self.bundle.schema.names)])
        chunk.assign(label=labels).to_parquet(self._folder / "reference.parquet")
        return self._folder / "reference.parquet"

    def run(self, path, count, roles=_WHOLE_PATH, ledger="on"):
        folder = self._folder / "run"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        settings = {"sampling": Sampling(_SAMPLE_RATE), "policy": Policy(silent_after=0)}
        plan = Plan([str(path)], roles, ledger=ledger, keys=folder / "keys", **settings)
        with closing(Database(f"sqlite:///{folder}/db")) as database:
            started = time.perf_counter()
            started_cpu = time.process_time()
            Service(database, [self.bundle], plan).run()
            timing = Timing(count, time.perf_counter() - started, time.process_time() - started_cpu)
            [status] = read_status(database)
        assert status["events"] == count
        assert roles != _WHOLE_PATH or status["explained"] > 0.009 * count - 20
        shutil.rmtree(folder)
        return timing


def _as_event(row):
    event = {name: row.pop(name) for name in ("id", "time", "prediction")}
    context = {name: row.pop(name) for name in ("customer", "channel")}
    return msgspec.json.encode(event | {"features": row, "context": context}) + b"\n"


def _median(timings):
    return sorted(timings)[len(timings) // 2]


def json_lines(case, count, options):
    """The runs with and without the ledger take turns, so that both meet the same disturbances."""
    count //= 4
    path = case.json_lines(count)
    pairs = [
        [case.run(path, count, ledger=ledger) for ledger in ("off", "on")]
        for _ in range(options.repeats)
    ]
    without, with_ledger = map(_median, zip(*pairs, strict=True))
    yield "JSON Lines, whole path, ledger off", *without.cells(), ""
    slowdown = with_ledger.seconds / without.seconds - 1
    yield "JSON Lines, whole path", *with_ledger.cells(), f"takes {slowdown:.0%} longer"


def parquet(case, count, options):
    path = case.parquet(count)
    whole_path = _median([case.run(path, count) for _ in range(options.repeats)])
    yield "Parquet, whole path", *whole_path.cells(), ""
    for chunk_rows, chunks in _PEER_CHUNKS.items() if options.nannyml else ():
        script = Path(__file__).with_name("intake_peer.py")
        arguments = case.reference(), path, str(case.bundle.output.threshold), str(chunk_rows)
        output = subprocess.check_output([options.nannyml, "-I", script, *arguments])
        peer = Timing(count, *json.loads(output.splitlines()[-1]))
        note = f"takes {peer.seconds / whole_path.seconds:.1f} times as long"
        yield f"Parquet, NannyML's drift and CBPE, {chunks}", *peer.cells(), note


def consumer(case, count, options):
    for shuffled, order in (False, "in order"), (True, "times shuffled"):
        timing = case.run(case.parquet(count, shuffled), count, ["consumer"])
        yield f"Parquet, consumer alone, {order}", *timing.cells(), ""


def main():
    parts = {part.__name__: part for part in (json_lines, parquet, consumer)}
    parser = make_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--features", nargs="+", type=int, choices=ROWS, default=list(ROWS))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of rows")
    parser.add_argument("--repeats", type=int, default=3, help="runs, of which the median counts")
    parser.add_argument("--nannyml", help="the Python of an environment that has NannyML")
    options = parser.parse_args()
    for width in options.features:
        case = Case(width, work_folder(options))
        count = int(ROWS[width] * options.scale)
        rows = [row for name in options.parts for row in parts[name](case, count, options)]
        print_table([f"{width} features", "Rows/s", "Processor µs a row", ""], rows)


if __name__ == "__main__":
    main()
