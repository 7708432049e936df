"""The service's speed on flights: events a second, latency, and memory over a long run.

About 2.5% of the events are rare, and 1% of the others are sampled. So about 3.5% of the events
are explained and sealed, except in the part `every_event`.
"""

import math
import os
import signal
import subprocess
import threading
import time
from contextlib import ExitStack, closing, suppress

import msgspec
import numpy as np
import requests
import sqlalchemy as sa

from benchmarks.command_line import make_parser, print_table
from benchmarks.flight_traffic import add_postgres_option, count_unsealed, flight_traffic
from benchmarks.processes import background_command, resident_megabytes
from harness.running import free_port, wait_for
from harness.web import Client
from skewlight.consumer.formats.translator import LogFormat
from skewlight.consumer.sampler import Sampling
from skewlight.monitors.findings import Policy
from skewlight.service.monitor import Monitor
from skewlight.service.plan import Plan
from skewlight.service.runner import Service
from skewlight.stats.constants import BLOCK_EVENTS
from skewlight.store.catalog import Catalog
from skewlight.store.database import Database
from skewlight.store.status import read_status
from skewlight.store.tables import explanations, records

ALL_ROLES = ("consumer", "worker", "monitor")
#: By default the sampler takes fewer events when the workers fall behind, which would flatter us.
_FIXED_SAMPLING = Sampling(max_backlog=10**9)
#: Time for a new process to import its framework and load the model.
_STARTUP_SECONDS = 12
_ANY_PORT = ("--listen", "127.0.0.1:0")


def _status(database):
    return read_status(database)[0]


def _start_run(traffic, url, *options, **settings):
    return background_command("run", traffic.bundle.folder, "--db", url, *options, **settings)


def _send(process, chunks):
    process.stdin.writelines(chunks)
    process.stdin.flush()


def _file_rate(traffic, event_count, roles, convert=None, sampling=_FIXED_SAMPLING):
    """Return the events a second at which the roles get through a file."""
    # Loading the model is not timed.
    traffic.bundle.explain(traffic.bundle.examples)
    path = traffic.write_file(event_count, convert)
    with closing(Database(traffic.new_database_url())) as database:
        log_format = LogFormat(convert is not None)
        seconds = traffic.run_service(database, path, roles, format=log_format, sampling=sampling)
        assert _status(database)["events"] == event_count
        if roles == ALL_ROLES:
            assert _status(database)["pending"] == 0
            assert count_unsealed(database) == 0
    return event_count / seconds


def consumer(traffic, scale):
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    rate = _file_rate(traffic, int(1_000_000 * scale), ("consumer",))
    os.sched_setaffinity(0, cores)
    yield "Consumer alone, from a file, on one core", f"{rate:,.0f} events/s"


def whole_path(traffic, scale):
    yield "Whole path", f"{_file_rate(traffic, int(1_000_000 * scale), ALL_ROLES):,.0f} events/s"


def every_event(traffic, scale):
    rate = _file_rate(traffic, int(100_000 * scale), ALL_ROLES, sampling=Sampling(1))
    yield "Every event queued, explained, stored and sealed", f"{rate:,.0f} records/s"


def _to_kserve_pair(event):
    bodies = {
        "request": {"instances": [event["features"]]},
        "response": {"predictions": [event["prediction"]]},
    }
    attributes = {"specversion": "1.0", "id": event["id"], "time": event["time"]}
    messages = [
        attributes | {"type": f"org.kubeflow.serving.inference.{side}", "data": body}
        for side, body in bodies.items()
    ]
    return b"".join(msgspec.json.encode(message) + b"\n" for message in messages)


def _to_sagemaker_capture(event):
    def csv_payload(values):
        line = ",".join("" if value is None else str(value) for value in values)
        return {"observedContentType": "text/csv", "data": line}

    capture = {
        "captureData": {
            "endpointInput": csv_payload(value for _, value in sorted(event["features"].items())),
            "endpointOutput": csv_payload([event["prediction"]]),
        },
        "eventMetadata": {"eventId": event["id"], "inferenceTime": event["time"]},
    }
    return msgspec.json.encode(capture) + b"\n"


def log_formats(traffic, scale):
    converters = {"KServe pairs": _to_kserve_pair, "SageMaker capture": _to_sagemaker_capture}
    for name, convert in converters.items():
        rate = _file_rate(traffic, int(300_000 * scale), ALL_ROLES, convert)
        yield f"Whole path, {name}", f"{rate:,.0f} events/s"


def _steady_rate(count_so_far, total, pause):
    """Return the rate from the first progress on, because joining a Kafka group takes a while."""
    first_count = wait_for(count_so_far)
    started = time.perf_counter()
    while count_so_far() < total:
        time.sleep(pause)
    return (total - first_count) / (time.perf_counter() - started)


def _bare_polling_rate(broker, topic, event_count):
    from kafka import KafkaConsumer

    from skewlight.consumer.sources.kafka_settings import parse_settings

    client = KafkaConsumer(
        bootstrap_servers=broker.address,
        group_id="bare",
        auto_offset_reset="earliest",
        max_poll_records=10_000,
        metrics_enabled=False,
        **parse_settings(broker.options, KafkaConsumer.DEFAULT_CONFIG),
    )
    polled = 0

    def poll():
        nonlocal polled
        polled += sum(map(len, client.poll(1_000).values()))
        return polled

    with closing(client):
        # The mock broker needs this call before a subscription.
        client.partitions_for_topic(topic)
        client.subscribe([topic])
        return _steady_rate(poll, event_count, pause=0)


def kafka(traffic, scale):
    from harness.broker import Broker

    # The mock broker keeps only 5 MiB of each partition, so more events would not fit.
    event_count = int(400_000 * min(scale, 1))
    with closing(Broker()) as broker, closing(Database(traffic.new_database_url())) as database:
        topic = broker.topic(partitions=8)
        broker.send(topic, map(bytes.rstrip, traffic.lines(event_count)), compression_type="zstd")
        bare_rate = _bare_polling_rate(broker, topic, event_count)
        plan = Plan([broker.url(topic)], ["consumer"], listen="127.0.0.1:0", kafka=broker.options)
        service = Service(database, [traffic.bundle], plan)
        thread = threading.Thread(target=service.run)
        thread.start()
        try:
            rate = _steady_rate(lambda: _status(database)["events"], event_count, pause=0.05)
        finally:
            service.stop.set()
            thread.join()
    yield "Consumer from Kafka", f"{rate:,.0f} events/s, {rate / bare_rate:.0%} of bare polling"


def latency(traffic, scale):
    """Write events to a pipe at a steady rate, and time each rare one until it is explained."""
    events_per_second = 20_000
    batch_events = 400
    url = traffic.new_database_url()
    lines = traffic.lines(int(20 * events_per_second * scale))
    with _start_run(traffic, url, "--source", "-", stdin=subprocess.PIPE) as process:
        time.sleep(_STARTUP_SECONDS)
        # Latency counts from when a batch was due, even if the pipe was full then.
        starts = np.arange(0, len(lines), batch_events)
        due_times = time.time() + starts / events_per_second
        for start, due_time in zip(starts, due_times, strict=True):
            time.sleep(max(due_time - time.time(), 0))
            _send(process, lines[start : start + batch_events])
        process.communicate()
    query = sa.select(records.c.position, explanations.c.explained_at).where(
        records.c.id == explanations.c.record_id, records.c.reason == "rare"
    )
    with closing(Database(url)) as database, database.read() as connection:
        waits = [
            explained_at - due_times[(position - 1) // batch_events]
            for position, explained_at in connection.execute(query)
        ]
    median, slowest = np.quantile(waits, [0.5, 0.99])
    yield (
        f"Rare prediction to stored explanation, at {events_per_second:,} events/s",
        f"median {median:.2f} s, 99th percentile {slowest:.2f} s",
    )


def http(traffic, scale):
    address = f"127.0.0.1:{free_port()}"
    token = "a-benchmark-token"
    options = ("--source", "http", "--ingest-token", token, "--listen", address)
    with (
        _start_run(traffic, traffic.new_database_url(), *options),
        Client(f"http://{address}", token) as client,
    ):

        def is_ready():
            with suppress(requests.ConnectionError):
                return client.get("/readyz").ok

        wait_for(is_ready)
        time.sleep(_STARTUP_SECONDS)
        for events_per_post, full_post_count in (1, 300), (1_000, 90):
            post_count = max(1, int(full_post_count * scale))
            lines = traffic.lines(events_per_post * post_count)
            started = time.perf_counter()
            for start in range(0, len(lines), events_per_post):
                body = b"".join(lines[start : start + events_per_post])
                client.post("/events", data=body).raise_for_status()
            seconds = (time.perf_counter() - started) / post_count
            yield (
                f"HTTP, one caller, {events_per_post:,} a post",
                f"{seconds * 1e3:.1f} ms a post, {events_per_post / seconds:,.0f} events/s",
            )


def worker_memory(traffic, scale):
    url = traffic.new_database_url()
    consumer_options = ("--role", "consumer", "--source", "-", "--sample-rate", "1")
    with (
        closing(Database(url)) as database,
        _start_run(traffic, url, *consumer_options, stdin=subprocess.PIPE) as consumer_process,
        _start_run(traffic, url, "--role", "worker", *_ANY_PORT) as worker_process,
    ):
        sent = 0

        def all_are_explained():
            return [model["explained"] for model in read_status(database)] == [sent]

        for event_count in int(10_000 * scale), int(40_000 * scale), int(50_000 * scale):
            _send(consumer_process, traffic.chunks(event_count))
            sent += event_count
            wait_for(all_are_explained, 120)
            yield f"A worker after {sent:,} rows", f"{resident_megabytes(worker_process)} MB"


def soak(traffic, scale):
    """Run each role as a process, and read its memory after one and ten million events.

    To time the monitor, its process is paused, and a monitor in this process takes over.
    """
    url = traffic.new_database_url()
    # The status shows the monitor's progress only every 2,000 events, so this is a multiple.
    timed_events = 2_000 * math.ceil(50 * scale)
    with ExitStack() as stack:
        database = stack.enter_context(closing(Database(url)))
        monitor = Monitor(database, Catalog(database, [traffic.bundle]), Policy(silent_after=0))
        role_options = {"consumer": ("--source", "-"), "worker": _ANY_PORT, "monitor": _ANY_PORT}
        processes = {
            role: stack.enter_context(
                _start_run(traffic, url, "--role", role, *options, stdin=subprocess.PIPE)
            )
            for role, options in role_options.items()
        }

        def feed(event_count):
            total = _status(database)["events"] + event_count
            _send(processes["consumer"], traffic.chunks(event_count))
            wait_for(lambda: _status(database)["events"] == total, 600)
            wait_for(lambda: _status(database)["pending"] == 0, 600)

        def monitor_has_caught_up():
            status = _status(database)
            return (status["window"] or {}).get("events_seen") == status["events"]

        for event_count in 9 * timed_events, 89 * timed_events:
            feed(event_count)
            wait_for(monitor_has_caught_up, 600)
            time.sleep(0.5)
            processes["monitor"].send_signal(signal.SIGSTOP)
            # These steps load the state that the paused monitor left, and are not timed.
            monitor.step()
            monitor.step()
            feed(timed_events)
            started = time.perf_counter()
            while monitor.step():
                pass
            block_seconds = (time.perf_counter() - started) / (timed_events / BLOCK_EVENTS)
            processes["monitor"].send_signal(signal.SIGCONT)
            memory = ", ".join(
                f"{role} {resident_megabytes(process)} MB" for role, process in processes.items()
            )
            yield (
                f"After {_status(database)['events']:,} events",
                f"{memory}; {block_seconds * 1e3:.2f} ms of monitoring a block",
            )


def main():
    functions = (whole_path, every_event, consumer, log_formats, kafka, latency, http)
    parts = {part.__name__: part for part in (*functions, worker_memory, soak)}
    parser = make_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of events")
    add_postgres_option(parser)
    options = parser.parse_args()
    with flight_traffic(options) as traffic:
        for name in options.parts:
            print_table([name, "Result"], list(parts[name](traffic, options.scale)))


if __name__ == "__main__":
    main()
