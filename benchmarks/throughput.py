"""Events a second on flights: each role, the whole path, latency, and memory over a long run."""

import atexit
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from itertools import count, islice
from pathlib import Path

import msgspec
import numpy as np
import sqlalchemy as sa

from benchmarks import datasets
from harness.running import event_lines, free_port, wait_for
from skewlight.consumer.formats.translator import LogFormat
from skewlight.consumer.sampler import Sampling
from skewlight.demo import flights
from skewlight.monitors.findings import Policy
from skewlight.service.monitor import Monitor
from skewlight.service.runner import Plan, Service
from skewlight.store import tables
from skewlight.store.catalog import Catalog
from skewlight.store.database import Database
from skewlight.store.status import read_status

logging.getLogger("skewlight").setLevel(logging.ERROR)
_UNLIMITED = Sampling(max_backlog=10**9)


class Bench:
    def __init__(self, options):
        self.work, self.postgres, self._numbers = datasets.work_folder(options), None, count()
        if options.postgres:
            from harness.servers import Postgres

            self.postgres = Postgres()
        trained, pool = datasets.shuffled_halves(datasets.load_table("flights", None))
        self.bundle = datasets.bundle_for(self.work / "flights-network", "network", trained, 0.025)
        self.template = b"\n".join(
            event_lines(self.bundle, pool.features[flights.FEATURES][:100_000], "@")
        )

    def url(self):
        return (
            self.postgres.new_database()
            if self.postgres
            else f"sqlite:///{self.work}/{time.time_ns()}.db"
        )

    def chunks(self, events):
        """The same 100,000 flights again and again, under new ids."""
        return (
            self.template.replace(b'"@', b'"%d-' % next(self._numbers)) + b"\n"
            for _ in range(events // 100_000)
        )

    def file(self, events, convert=None):
        with open(self.work / "events.jsonl", "wb") as file:
            for chunk in self.chunks(events):
                file.write(
                    b"".join(map(convert, map(msgspec.json.decode, chunk.splitlines())))
                    if convert
                    else chunk
                )
        return str(self.work / "events.jsonl")

    def timed_run(self, database, sources, roles, **plan):
        started = time.perf_counter()
        Service(
            database, [self.bundle], Plan(sources, roles, policy=Policy(silent_after=0), **plan)
        ).run()
        return time.perf_counter() - started

    @contextmanager
    def serving(self, database, source, roles, **plan):
        service = Service(
            database, [self.bundle], Plan([source], roles, listen="127.0.0.1:0", **plan)
        )
        thread = threading.Thread(target=service.run)
        thread.start()
        yield
        service.stop.set()
        thread.join()


def _halves(event):
    bodies = {
        "request": {"instances": [event["features"]]},
        "response": {"predictions": [event["prediction"]]},
    }
    kind = "org.kubeflow.serving.inference."
    shared = {"specversion": "1.0", "id": event["id"], "time": event["time"]}
    return b"".join(
        msgspec.json.encode(shared | {"type": kind + side, "data": body}) + b"\n"
        for side, body in bodies.items()
    )


def _capture(event):
    def side(values):
        return {
            "observedContentType": "text/csv",
            "data": ",".join("" if v is None else str(v) for v in values),
        }

    sides = {
        "endpointInput": side(v for _, v in sorted(event["features"].items())),
        "endpointOutput": side([event["prediction"]]),
    }
    return (
        msgspec.json.encode(
            {
                "captureData": sides,
                "eventMetadata": {"eventId": event["id"], "inferenceTime": event["time"]},
            }
        )
        + b"\n"
    )


def files(bench):
    bench.bundle.explain(bench.bundle.examples)
    everything, rows = ("consumer", "worker", "monitor"), []
    cases = [
        ("Consumer alone, one core", 10**6, None, ("consumer",)),
        ("Whole path", 10**6, None, everything),
    ]
    cases += [
        ("Whole path, KServe pairs", 300_000, _halves, everything),
        ("Whole path, SageMaker", 300_000, _capture, everything),
    ]
    for name, events, convert, roles in cases:
        path, cores = bench.file(events, convert), os.sched_getaffinity(0)
        os.sched_setaffinity(0, cores if len(roles) > 1 else [min(cores)])
        with closing(Database(bench.url())) as database:
            seconds = bench.timed_run(
                database, [path], roles, format=LogFormat(bool(convert)), sampling=_UNLIMITED
            )
            assert read_status(database)[0]["events"] == events
        os.sched_setaffinity(0, cores)
        rows.append([name, f"{events / seconds:,.0f} events/s"])
    with closing(Database(bench.url())) as database:
        seconds = bench.timed_run(database, [bench.file(100_000)], everything, sampling=Sampling(1))
    return [
        *rows,
        ["Every event queued, explained and stored", f"{100_000 / seconds:,.0f} records/s"],
    ]


def kafka(bench):
    from kafka import KafkaConsumer

    from harness.broker import Broker
    from skewlight.consumer.sources.kafka_settings import parse_settings

    with closing(Broker()) as broker, closing(Database(bench.url())) as database:
        # The mock keeps 5 MiB of a partition.
        topic, events = broker.topic(8), 400_000
        broker.send(topic, b"".join(bench.chunks(events)).splitlines(), compression_type="zstd")
        settings = parse_settings(broker.options, KafkaConsumer.DEFAULT_CONFIG) | {
            "max_poll_records": 10_000,
            "metrics_enabled": False,
        }
        bare = KafkaConsumer(
            bootstrap_servers=broker.address,
            group_id="bare",
            auto_offset_reset="earliest",
            **settings,
        )
        bare.partitions_for_topic(topic), bare.subscribe([topic])
        polled = 0

        def poll():
            nonlocal polled
            polled += sum(map(len, bare.poll(1_000).values()))
            return polled

        bare_rate = _steady_rate(poll, events, 0)
        bare.close()
        with bench.serving(database, broker.url(topic), ["consumer"], kafka=broker.options):
            rate = _steady_rate(lambda: read_status(database)[0]["events"], events, 0.05)
    return [
        [
            "Consumer from Kafka",
            f"{rate:,.0f} events/s, {rate / bare_rate:.0%} of bare polling ({bare_rate:,.0f})",
        ]
    ]


def _steady_rate(progress, total, pause):
    """From the first progress on: joining a group takes a while."""
    first, started = wait_for(progress), time.perf_counter()
    while progress() < total:
        time.sleep(pause)
    return (total - first) / (time.perf_counter() - started)


def latency(bench, load=20_000, seconds=20):
    """A pipe at a steady load; from an event's writing until its explanation is stored."""
    url, lines = bench.url(), iter(b"".join(bench.chunks(load * seconds)).splitlines(keepends=True))
    process = _start(bench, url, "--source", "-", stdin=subprocess.PIPE)
    time.sleep(12)
    written, started, tick = [], time.time(), 0.02
    while batch := list(islice(lines, int(load * tick))):
        # Latency counts from when the event was due, even if the pipe was full.
        written.append(started + len(written) * tick)
        time.sleep(max(written[-1] - time.time(), 0))
        process.stdin.writelines(batch), process.stdin.flush()
    process.communicate()
    records, explanations = tables.records, tables.explanations
    query = sa.select(records.c.position, explanations.c.explained_at).where(
        records.c.id == explanations.c.record_id, records.c.reason == "rare"
    )
    with closing(Database(url)) as database, database.read() as connection:
        waits = [
            at - written[(position - 1) // int(load * tick)]
            for position, at in connection.execute(query)
        ]
    return [
        [
            f"Rare prediction to audit log, at {load:,} events/s",
            "median {:.2f} s, 99th percentile {:.2f} s".format(*np.quantile(waits, [0.5, 0.99])),
        ]
    ]


def http(bench):
    import requests

    address, token, lines = (
        f"127.0.0.1:{free_port()}",
        "a-benchmark-token",
        bench.template.splitlines(),
    )
    process = _start(
        bench, bench.url(), "--source", "http", "--ingest-token", token, "--listen", address
    )
    time.sleep(12)
    session, rows = requests.Session(), []
    for size, posts in (1, 300), (1_000, 90):
        started = time.perf_counter()
        for post in range(posts):
            body = b"\n".join(lines[size * (post + 1) : size * (post + 2)])
            session.post(f"http://{address}/events", body, auth=("", token)).raise_for_status()
        each = (time.perf_counter() - started) / posts
        rows.append(
            [
                f"HTTP, one caller, {size:,} a post",
                f"{each * 1e3:.1f} ms a post, {size / each:,.0f} events/s",
            ]
        )
    process.terminate(), process.wait()
    return rows


def _start(bench, url, *options, **settings):
    command = [sys.executable, "-m", "skewlight", "run", bench.bundle.folder, "--db", url, *options]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(command, **quiet, **settings)
    atexit.register(process.kill)
    return process


def _resident(process):
    status = dict(
        line.split(":") for line in Path(f"/proc/{process.pid}/status").read_text().splitlines()
    )
    return int(status["VmRSS"].split()[0]) // 1024


def _monitored(database):
    return (read_status(database)[0]["window"] or {}).get("events_seen")


def soak(bench):
    """Each role as a process. The monitor's rounds are timed on a second monitor, in this one."""
    url, rows = bench.url(), []
    with closing(Database(url)) as database:
        timed = Monitor(database, Catalog(database, [bench.bundle]), Policy(silent_after=0))
        processes = {
            "consumer": _start(
                bench, url, "--role", "consumer", "--source", "-", stdin=subprocess.PIPE
            )
        }
        processes |= {
            role: _start(bench, url, "--role", role, "--listen", "127.0.0.1:0")
            for role in ("worker", "monitor")
        }

        def feed(events):
            total = read_status(database)[0]["events"] + events
            (
                processes["consumer"].stdin.writelines(bench.chunks(events)),
                processes["consumer"].stdin.flush(),
            )
            wait_for(
                lambda: (
                    [read_status(database)[0][name] for name in ("events", "pending")] == [total, 0]
                ),
                600,
            )
            return total

        for events in 900_000, 8_900_000:
            total = feed(events)
            wait_for(lambda total=total: _monitored(database) == total, 600)
            time.sleep(0.5)
            processes["monitor"].send_signal(signal.SIGSTOP)
            timed.step(), timed.step()
            total, started = feed(100_000), time.perf_counter()
            while timed.step():
                pass
            each = (time.perf_counter() - started) / 400 * 1e3
            processes["monitor"].send_signal(signal.SIGCONT)
            memory = ", ".join(
                f"{role} {_resident(process)} MB" for role, process in processes.items()
            )
            rows.append(
                [f"After {total:,} events", f"{memory}; {each:.2f} ms of monitoring a block"]
            )
        for process in processes.values():
            process.kill()
    return rows


def worker_memory(bench):
    url, rows = bench.url(), []
    options = "--role", "consumer", "--source", "-", "--sample-rate", "1"
    process = _start(bench, url, *options, stdin=subprocess.PIPE)
    worker = _start(bench, url, "--role", "worker", "--listen", "127.0.0.1:0")
    with closing(Database(url)) as database:
        lines = bench.template.splitlines(keepends=True)
        for start, end in (0, 10_000), (10_000, 50_000), (50_000, 99_999):
            process.stdin.writelines(lines[start:end]), process.stdin.flush()
            wait_for(
                lambda end=end: [own["explained"] for own in read_status(database)] == [end], 120
            )
            rows.append(f"{_resident(worker)} MB at {round(end, -3):,}")
    process.communicate(), worker.kill()
    return [["A worker, by rows explained", ", ".join(rows)]]


def main():
    parser = datasets.arguments(__doc__)
    parts = {part.__name__: part for part in (files, kafka, latency, http, worker_memory, soak)}
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument(
        "--postgres", action="store_true", help="on a PostgreSQL server that it starts"
    )
    options = parser.parse_args()
    bench = Bench(options)
    try:
        for name in options.parts:
            datasets.print_table([name, "Result"], parts[name](bench))
    finally:
        if bench.postgres:
            bench.postgres.close()


if __name__ == "__main__":
    main()
