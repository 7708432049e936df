"""The time and memory that `skewlight impact` takes for a long break of a tree model of flights."""

import os
import subprocess
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from benchmarks.command_line import make_parser, print_table, work_folder
from benchmarks.processes import megabytes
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
    processor_before = sum(os.times()[2:4])
    started = time.perf_counter()
    peak_megabytes = 0
    arguments = command("impact", str(alert_id), "--json", "--db", url)
    with out.open("wb") as file, subprocess.Popen(arguments, stdout=file) as process:
        while process.poll() is None:
            # A process that has just ended has no figures for its memory.
            with suppress(IndexError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak_megabytes = megabytes(status, "VmHWM")
            time.sleep(0.05)
    seconds = time.perf_counter() - started
    assert process.returncode == 0
    with out.open("rb") as file:
        lines = sum(1 for _ in file)
    return seconds, sum(os.times()[2:4]) - processor_before, peak_megabytes, lines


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
                seconds, processor, memory, lines = measure(url, alert_id, Path(folder) / "out")
            figures = f"{lines:,}", f"{seconds:.1f} s", f"{processor:.1f} s", f"{memory:,} MB"
            results.append([name, f"{row_count:,}", *figures])
    print_table(["Fault", "Rows", "Listed", "Time", "Processor time", "Memory"], results)


if __name__ == "__main__":
    main()
