"""A log of a million records: sealing, verifying, exporting, every page and filter, a what-if."""

import itertools
import subprocess
import sys
import time
from contextlib import closing, suppress

import msgspec
import numpy as np
import requests
import sqlalchemy as sa

from benchmarks import datasets
from benchmarks.throughput import Bench
from harness.running import free_port, wait_for
from harness.web import Client
from skewlight.audit import entries
from skewlight.audit.sealing.keys import Keys
from skewlight.audit.sealing.sealer import Sealer
from skewlight.consumer.sampler import Sampling
from skewlight.monitors.findings import Policy
from skewlight.service.monitor import Monitor
from skewlight.store import tables
from skewlight.store.catalog import Catalog
from skewlight.store.database import Database, among
from skewlight.store.status import read_status
from skewlight.web.token_file import TokenFile

_VERDICTS, _REPEATS = 20_000, 3
_WITH_PEAK = """
import atexit, sys
from skewlight.cli.main import main
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
main()
"""


def fill(bench, database, records):
    """Flights with an amount as context, a minute apart; the last 5,000 have a broken feature."""
    random, numbers = np.random.default_rng(0), itertools.count()

    def with_context(event):
        number = next(numbers)
        event |= {"time": 1.7e9 + 60 * number, "context": {"amount": round(random.lognormal(4), 2)}}
        if number > records - 5_000:
            event["features"]["humid"] = -200.0
        return msgspec.json.encode(event) + b"\n"

    source = bench.file(records, with_context)
    bench.timed_run(database, [source], ("consumer", "worker"), sampling=Sampling(1))
    reviewed = (1 + random.choice(records, _VERDICTS, replace=False)).tolist()
    with database.write() as connection:
        contents = [({"verdict": "correct"}, "", id) for id in reviewed]
        entries.append_all(connection, "verdict", "benchmark", contents)
        own = among(connection, tables.listings.c.record_id, reviewed)
        connection.execute(tables.listings.update().where(own).values(verdict=1))


def command(*arguments):
    """Seconds, start-up included, and the peak memory in MB."""
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", _WITH_PEAK, *arguments],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        check=True,
    )
    return time.perf_counter() - started, int(done.stderr.split(b"VmHWM:")[1].split()[0]) // 1024


def filters(records):
    """Every combination, each with a value that many match and one that few or none do."""
    choices = {
        "reason": [None, "rare"],
        "decision": [None, "1"],
        "leading": [None, "dest", "precip"],
        "verdict": [None, "none", "any", "unsure"],
        "until": [None, 1.7e9 + 60 * records // 1_000],
        "sort": [None, "amount"],
    }
    for values in itertools.product(*choices.values()):
        yield {name: own for name, own in zip(choices, values, strict=True) if own is not None}


def pages(web, records):
    def milliseconds(method, path, **given):
        times = []
        for _ in range(_REPEATS):
            started = time.perf_counter()
            web.request(method, path, **given).raise_for_status()
            times.append(1e3 * (time.perf_counter() - started))
        return float(np.median(times))

    alert, some = web.json("GET", "/api/alerts")[0]["id"], records // 2
    id = web.json("GET", f"/api/records/{some}")["id"]
    paths = ["/", "/alerts", f"/alerts/{alert}", f"/records/{some}", f"/queue?id={id}", "/log"]
    paths.append(f"/queue?after=0,{1.7e9 + 60 * some},{some}")
    rows = [[f"GET {path}", f"{milliseconds('GET', path):.0f} ms"] for path in paths]
    timed = [(milliseconds("GET", "/queue", params=own), str(own)) for own in filters(records)]
    slowest, median = max(timed), np.median([own for own, _ in timed])
    summary = f"median {median:.0f} ms, slowest {slowest[0]:.0f} ms: {slowest[1]}"
    rows.append([f"The queue, {len(timed)} combinations of filters", summary])
    for path, body in [
        ("/api/queue/next?sort=amount", None),
        (f"/api/records/{some}/verdicts", {"verdict": "correct"}),
        ("/what-if", {"record": some, "features": {"temp": 10}}),
        ("/what-if", {"record": some - 1, "baseline_id": id}),
    ]:
        rows.append(
            [f"POST {path} {body or ''}", f"{milliseconds('POST', path, json=body):.0f} ms"]
        )
    return rows


def measure(bench, url, records):
    keys, rows = bench.work / "keys", []
    with closing(Database(url)) as database:
        with database.read() as connection:
            waiting = connection.scalar(sa.select(sa.func.count()).select_from(tables.unsealed))
        started = time.perf_counter()
        Sealer(database, Keys(database, keys)).catch_up()
        if waiting >= records:
            rows.append(["Sealing", f"{waiting / (time.perf_counter() - started):,.0f}/s"])
        token_file = TokenFile(database)
        where = "--db", url, "--keys", str(keys)
        seconds, memory = command("audit", "verify", *where)
        rows.append(["audit verify", f"{records / seconds:,.0f} records/s, {memory} MB"])
        for more in [], ["--no-proofs"]:
            tenth = "--until", str(1.7e9 + 6 * records)
            seconds, memory = command("audit", "export", *tenth, *more, *where)
            name = " ".join(["audit export of a tenth", *more])
            rows.append([name, f"{records / 10 / seconds:,.0f} records/s, {memory} MB"])
        address = f"127.0.0.1:{free_port()}"
        serve = [sys.executable, "-m", "skewlight", "serve", "--listen", address, *where]
        with (
            subprocess.Popen(serve, stderr=subprocess.DEVNULL) as server,
            Client(f"http://{address}") as web,
        ):

            def answers():
                with suppress(requests.ConnectionError):
                    web.headers["Authorization"] = f"Bearer {token_file.read()}"
                    return web.post("/api/explain", json={"record": 1}).ok

            try:
                wait_for(answers)
                return rows + pages(web, records)
            finally:
                server.terminate()


def main():
    parser = datasets.arguments(__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--postgres", action="store_true", help="on a server that it starts")
    parser.add_argument("--db", help="a database to fill, or to use again")
    parser.add_argument("--only-fill", action="store_true")
    options = parser.parse_args()
    bench = Bench(options)
    url = options.db or bench.url()
    try:
        with closing(Database(url)) as database:
            if not read_status(database):
                fill(bench, database, options.records)
                monitor = Monitor(database, Catalog(database, []), Policy(silent_after=0))
                while monitor.step(final=True):
                    pass
        if not options.only_fill:
            datasets.print_table(["What", "Result"], measure(bench, url, options.records))
    finally:
        if bench.postgres:
            bench.postgres.close()


if __name__ == "__main__":
    main()
