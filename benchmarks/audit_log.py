"""An audit log of a million records: sealing, verifying, exporting, and the review pages."""

import itertools
import subprocess
import sys
from contextlib import closing

import msgspec
import numpy as np

from benchmarks.command_line import make_parser, print_table
from benchmarks.flight_traffic import add_postgres_option, count_unsealed, flight_traffic
from benchmarks.measuring import timed_call
from benchmarks.processes import megabytes, web_server
from skewlight.audit import entries
from skewlight.audit.sealing.keys import Keys
from skewlight.audit.sealing.sealer import Sealer
from skewlight.consumer.sampler import Sampling
from skewlight.monitors.findings import Policy
from skewlight.service.monitor import Monitor
from skewlight.store.catalog import Catalog
from skewlight.store.database import Database
from skewlight.store.sql import among
from skewlight.store.status import read_status
from skewlight.store.tables import listings

_REVIEWED_SHARE = 0.02
#: The last records have a broken feature, so that there is an alert to show.
_BROKEN_RECORDS = 5_000
_REQUEST_REPEATS = 3
#: Runs the command line, and prints the process's status, with its peak memory, at the end.
_MAIN_WITH_STATUS = """
import atexit, sys
from skewlight.cli.main import main
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
main()
"""


def event_time(number):
    """The events are a minute apart."""
    return 1.7e9 + 60 * number


def fill(traffic, database, record_count):
    """Store flights as explained records, with an amount as context. Leave them unsealed."""
    random = np.random.default_rng(0)
    numbers = itertools.count()

    def with_context(event):
        number = next(numbers)
        event["time"] = event_time(number)
        event["context"] = {"amount": round(random.lognormal(4), 2)}
        if number > record_count - _BROKEN_RECORDS:
            event["features"]["humid"] = -200.0
        return msgspec.json.encode(event) + b"\n"

    path = traffic.write_file(record_count, with_context)
    traffic.run_service(database, path, ("consumer", "worker"), sampling=Sampling(1))

    # The verdicts are written in bulk, because thousands of requests would take too long.
    verdict_count = int(_REVIEWED_SHARE * record_count)
    record_ids = (1 + random.choice(record_count, verdict_count, replace=False)).tolist()
    with database.write() as connection:
        verdicts = [({"verdict": "correct"}, "", record_id) for record_id in record_ids]
        entries.append_all(connection, "verdict", "benchmark", verdicts)
        is_reviewed = among(connection, listings.c.record_id, record_ids)
        connection.execute(listings.update().where(is_reviewed).values(verdict=1))

    monitor = Monitor(database, Catalog(database, []), Policy(silent_after=0))
    while monitor.step(final=True):
        pass


def measure_sealing(database, key_folder, record_count):
    unsealed_count = count_unsealed(database)
    _, seconds = timed_call(Sealer(database, Keys(database, key_folder)).catch_up)
    # A database that is used a second time has little left to seal.
    if unsealed_count >= record_count:
        yield "Sealing", f"{unsealed_count / seconds:,.0f} records/s"


def measure_command(record_count, *arguments):
    """Describe a command's speed, with its start-up included, and its peak memory."""
    process, seconds = timed_call(
        subprocess.run,
        [sys.executable, "-c", _MAIN_WITH_STATUS, *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        check=True,
    )
    return f"{record_count / seconds:,.0f} records/s, {megabytes(process.stderr, 'VmHWM')} MB"


def measure_exports(record_count, location):
    tenth = record_count // 10
    export = ("audit", "export", "--until", event_time(tenth), *location)
    yield "audit export of a tenth", measure_command(tenth, *export)
    yield "The same with --no-proofs", measure_command(tenth, *export, "--no-proofs")


def queue_filters(record_count):
    """Yield every combination of filters, with values that many records match and that few do."""
    choices = {
        "reason": [None, "rare"],
        "decision": [None, "1"],
        "leading": [None, "dest", "precip"],
        "verdict": [None, "none", "any", "unsure"],
        "until": [None, event_time(record_count // 1_000)],
        "sort": [None, "amount"],
    }
    for values in itertools.product(*choices.values()):
        yield {name: value for name, value in zip(choices, values, strict=True) if value}


def measure_pages(client, record_count):
    def median_milliseconds(method, path, **settings):
        times = []
        for _ in range(_REQUEST_REPEATS):
            response, seconds = timed_call(client.request, method, path, **settings)
            response.raise_for_status()
            times.append(1e3 * seconds)
        return float(np.median(times))

    alert_id = client.json("GET", "/api/alerts")[0]["id"]
    record = record_count // 2
    event_id = client.json("GET", f"/api/records/{record}")["id"]
    for path in [
        "/",
        "/alerts",
        f"/alerts/{alert_id}",
        f"/records/{record}",
        f"/queue?id={event_id}",
        "/log",
        f"/queue?after=0,{event_time(record)},{record}",
    ]:
        yield f"GET {path}", f"{median_milliseconds('GET', path):.0f} ms"

    filters = list(queue_filters(record_count))
    times = [median_milliseconds("GET", "/queue", params=query) for query in filters]
    slowest_filter = filters[np.argmax(times)]
    yield (
        f"The queue, {len(filters)} combinations of filters",
        f"median {np.median(times):.0f} ms, slowest {max(times):.0f} ms: {slowest_filter}",
    )

    for path, body in [
        ("/api/queue/next?sort=amount", None),
        (f"/api/records/{record}/verdicts", {"verdict": "correct"}),
        ("/what-if", {"record": record, "features": {"temp": 10}}),
        ("/what-if", {"record": record - 1, "baseline_id": event_id}),
    ]:
        yield f"POST {path} {body or ''}", f"{median_milliseconds('POST', path, json=body):.0f} ms"


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--db", help="the URL of a database to fill, or to use again")
    parser.add_argument("--only-fill", action="store_true", help="measure nothing")
    parser.add_argument("--exports", action="store_true", help="also time `audit export`")
    add_postgres_option(parser)
    options = parser.parse_args()
    with flight_traffic(options) as traffic:
        url = options.db or traffic.new_database_url()
        key_folder = traffic.work / "keys"
        with closing(Database(url)) as database:
            if not read_status(database):
                fill(traffic, database, options.records)
            if options.only_fill:
                return
            rows = list(measure_sealing(database, key_folder, options.records))
        location = ("--db", url, "--keys", key_folder)
        rows.append(
            ("audit verify", measure_command(options.records, "audit", "verify", *location))
        )
        if options.exports:
            rows += measure_exports(options.records, location)
        with web_server(url, "--keys", key_folder) as client:
            rows += measure_pages(client, options.records)
        print_table(["What", "Result"], rows)


if __name__ == "__main__":
    main()
