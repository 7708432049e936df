"""The time and memory of the Quality page and of breakdowns, on a year of labelled predictions.

The ledger is written directly, a day at a time, and kept in --work for later runs. Each figure is
taken in a new process, whose peak memory is its own.
"""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing

import numpy as np
import pandas as pd
from scipy import special

import skewlight
from benchmarks.command_line import make_parser, print_table, work_folder
from harness.ledger_rows import LedgerWriter
from harness.web import serving
from skewlight.analysis.validation.report import ReportRequest, make_report
from skewlight.audit.ledger_folding import LedgerFolder
from skewlight.audit.sealing.keys import Keys
from skewlight.audit.sealing.sealer import Sealer
from skewlight.quality.fairness.reading import FairnessQuestion, read_fairness
from skewlight.quality.label_policy import LabelPolicy
from skewlight.quality.reading import Question, read_quality
from skewlight.quality.refresh import QualityRefresher
from skewlight.store import quality
from skewlight.store.catalog import Catalog
from skewlight.store.database import Database

DAY = 86_400
DAYS = 365
START = 20_454 * DAY
NUMBERS = [f"x{index}" for index in range(11)]
REGIONS = [f"region {index}" for index in range(20)]


def risk(rows):
    """The model. It has eleven numbers and a category."""
    logits = rows[NUMBERS].to_numpy() @ np.linspace(0.8, 0.1, len(NUMBERS)) - 3
    return special.expit(logits + 0.5 * (rows["channel"] == "web").to_numpy())


def draw(count, random):
    """Rows, their scores and their outcomes."""
    rows = pd.DataFrame(random.normal(size=(count, len(NUMBERS))).round(2), columns=NUMBERS)
    channels = ["web", "app", "shop", "phone"]
    rows["channel"] = pd.Categorical.from_codes(random.integers(0, 4, count), channels)
    scores = risk(rows)
    return rows, scores, (random.random(count) < scores).astype(int)


def write_year(url, folder, predictions):
    random = np.random.default_rng(0)
    rows, _, labels = draw(25_000, random)
    rows = rows.astype({"channel": str})
    validation = rows.assign(label=labels)[5_000:]
    bundle = skewlight.register(
        "benchmarks.quality_speed:risk",
        rows[:5_000],
        folder / "bundle",
        validation=validation,
        protected=["channel", "region"],
    )
    count = predictions // DAYS
    with closing(Database(url)) as database:
        writer = LedgerWriter(database, bundle)
        for day in range(DAYS):
            rows, scores, labels = draw(count, random)
            times = START + day * DAY + np.sort(random.integers(0, DAY * 1_000, count)) / 1_000
            regions = pd.Categorical.from_codes(random.integers(0, len(REGIONS), count), REGIONS)
            writer.predict(rows, times, scores, outcomes=labels, region=regions)
            while LedgerFolder(database).step(final=True):
                pass


def first_pass(database):
    with database.write() as transaction:
        quality.delete_days(transaction, 1, quality.read_stamps(transaction, 1))
    return lambda: QualityRefresher(database, Catalog(database, []), LabelPolicy()).finish()


def question(**options):
    return lambda database: lambda: sum(1 for _ in read_quality(database, Question(**options)))


def fairness(database):
    return lambda: read_fairness(database, FairnessQuestion())


def validation_report(with_fairness):
    def prepare(database):
        keys = Keys(database)
        Sealer(database, keys).catch_up()
        request = ReportRequest(fairness=with_fairness)
        return lambda: make_report(database, keys, "benchmark", request)

    return prepare


TASKS = {
    "Sum up every day, once": first_pass,
    "The Quality page": None,
    "`quality --every 1d`": question(every="1d"),
    "`quality --by channel`, a feature of 4 values": question(by="channel"),
    "`quality --by x0`, a number": question(by="x0"),
    "`quality --by region`, a context field of 20 values": question(by="region"),
    "`quality --every 2000`": question(every=2000),
    "`fairness`, by channel, by region and by both": fairness,
    "`validation-report`": validation_report(True),
    "`validation-report --no-fairness`": validation_report(False),
}


def timed(action):
    started, cpu_started = time.perf_counter(), time.process_time()
    action()
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return time.perf_counter() - started, time.process_time() - cpu_started, peak_megabytes


def run_task(url, name):
    with closing(Database(url)) as database:
        if TASKS[name]:
            return timed(TASKS[name](database))
        with serving(database, self_reliant=False) as web:
            return timed(lambda: web.get("/quality").raise_for_status())


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--predictions", type=int, default=50_000_000)
    parser.add_argument("--only", default="", help="take only the figures with this in their name")
    options = parser.parse_args()
    folder = work_folder(options) / f"quality-year-{options.predictions}"
    url = f"sqlite:///{folder}/skewlight.db"
    if not folder.exists():
        folder.mkdir()
        in_new_process(write_year, url, folder, options.predictions)
    rows = []
    for name in [name for name in TASKS if options.only in name]:
        seconds, cpu_seconds, megabytes = in_new_process(run_task, url, name)
        rows.append([name, f"{seconds:.2f}", f"{cpu_seconds:.2f}", f"{megabytes:.0f}"])
    print_table(["Task", "Seconds", "CPU seconds", "Peak MB"], rows)


if __name__ == "__main__":
    main()
