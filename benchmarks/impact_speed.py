"""The time and memory that `skewlight impact` takes for a long break of a tree model of flights."""

import os
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks.command_line import make_parser, print_table, work_folder
from benchmarks.training import shuffled_case
from harness.incidents import START, StoredTraffic
from harness.running import command
from skewlight.audit.ledger_folding import LedgerFolder
from skewlight.store.database import Database

_ROWS_BEFORE = 10_000
_ROWS_AT_ONCE = 100_000
_SECONDS_APART = 0.1
FAULTS = {
    "A factor": lambda rows: rows.assign(precip=rows.precip * 25.4),
    "An offset that changes many decisions": lambda rows: rows.assign(precip=rows.precip + 1),
    "Lost values": lambda rows: rows.assign(precip=0.0),
}


def store_break(url, bundle, live, fault, row_count):
    """Fill a ledger with sound rows and then faulty ones, and raise an alert about those."""
    random = np.random.default_rng(0)
    with closing(Database(url)) as database:
        stored = StoredTraffic(database, bundle)
        sizes = np.diff([*range(0, row_count, _ROWS_AT_ONCE), row_count])
        for size, change in [(_ROWS_BEFORE, lambda rows: rows), *((size, fault) for size in sizes)]:
            rows = change(live.features.sample(size, replace=True, random_state=random))
            times = START + _SECONDS_APART * (len(stored.times) + np.arange(size))
            stored.serve(rows, {"booking": random.integers(10**9, size=size)}, times)
        while LedgerFolder(database).step(final=True):
            pass
        return stored.alert("precip", _ROWS_BEFORE, _ROWS_BEFORE + 250).id


def measure(url, alert_id, out):
    """Return the command's seconds, its processor seconds, its peak megabytes, and its lines."""
    started = time.perf_counter()
    with out.open("wb") as file:
        arguments = command("impact", str(alert_id), "--json", "--db", url)
        process = subprocess.Popen(arguments, stdout=file)
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    assert status == 0
    with out.open("rb") as file:
        return (
            seconds,
            usage.ru_utime + usage.ru_stime,
            usage.ru_maxrss / 1024,
            sum(1 for _ in file),
        )


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 4_000_000])
    options = parser.parse_args()
    work = work_folder(options)
    bundle, _, live = shuffled_case("flights", "trees", None, work)
    results = []
    for row_count in options.rows:
        for name, fault in FAULTS.items():
            with tempfile.TemporaryDirectory(dir=work) as folder:
                url = f"sqlite:///{folder}/db"
                alert_id = store_break(url, bundle, live, fault, row_count)
                seconds, processor, megabytes, lines = measure(url, alert_id, Path(folder) / "out")
            figures = f"{lines:,}", f"{seconds:.1f} s", f"{processor:.1f} s", f"{megabytes:,.0f} MB"
            results.append([name, f"{row_count:,}", *figures])
    print_table(["Fault", "Rows", "Listed", "Time", "Processor time", "Memory"], results)


if __name__ == "__main__":
    main()
