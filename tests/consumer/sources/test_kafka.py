"""The whole service reads from a Kafka broker, and the publisher writes to one."""

import threading
import time
from contextlib import closing, contextmanager

import pytest
from kafka import KafkaConsumer, TopicPartition

import skewlight
from harness.broker import Broker
from harness.running import audit_log, event_lines, wait_for
from skewlight.alerts.records import read_alerts
from skewlight.service.plan import Plan
from skewlight.service.runner import Service
from skewlight.store.database import Database
from skewlight.store.status import read_status
from tests.support.gate import Gate
from tests.support.models import payments


@contextmanager
def serving(database, bundle, source, kafka, **plan):
    """Run the service in a thread for the length of the block."""
    service = Service(database, [bundle], Plan([source], kafka=kafka, listen="127.0.0.1:0", **plan))
    thread = threading.Thread(target=service.run)
    thread.start()
    try:
        yield
    finally:
        service.stop.set()
        thread.join()


def wait_until_explained(database, events):
    """Wait until exactly this many events are counted, and no record is left to explain."""

    def is_done():
        [status] = read_status(database)
        return status["events"] == events and status["pending"] == 0

    wait_for(is_done)


@pytest.fixture
def store(tmp_path):
    """A SQLite database, for the tests that need not run on PostgreSQL too."""
    with closing(Database(f"sqlite:///{tmp_path}/db")) as database:
        yield database


def test_kafka_gives_the_same_records_as_the_file(database, bundle, broker, run):
    rows = payments(6_000, 1)
    rows.loc[2_000:, "speed"] = None
    lines = event_lines(bundle, rows)
    topics = [broker.topic(3), broker.topic(2)]
    for part, compression in enumerate([None, "gzip", "snappy", "lz4", "zstd"]):
        broker.send(
            topics[part % 2],
            [*lines[1_200 * part : 1_200 * (part + 1)], {"value": None, "key": b"gone"}],
            compression_type=compression,
        )
    with serving(database, bundle, broker.url(*topics), broker.options):
        wait_until_explained(database, 6_000)
    assert audit_log(database) == audit_log(run.feed_bytes(b"\n".join(lines)).database)
    watcher = KafkaConsumer(
        bootstrap_servers=broker.address,
        group_id=f"skewlight-{database.identity()}",
        **broker.settings,
    )
    assert watcher.committed(TopicPartition(topics[1], 1)) == 1_200
    watcher.close()


def test_starting_at_the_end_is_remembered(store, bundle, broker):
    def stored_position():
        with store.read() as connection:
            return connection.exec_driver_sql("SELECT max(position) FROM streams").scalar()

    lines = event_lines(bundle, payments(30, 1))
    topic = broker.topic(1)
    broker.send(topic, lines[:10])
    with serving(store, bundle, broker.url(topic), broker.options, start="latest"):
        wait_for(lambda: stored_position() == 10)
    broker.send(topic, lines[10:])
    with serving(store, bundle, broker.url(topic), broker.options, start="latest"):
        wait_until_explained(store, 20)


def test_offsets_that_retention_has_passed_are_reported(store, bundle, broker):
    if not broker.is_mock:
        pytest.skip("needs the mock's retention of 5 MiB")
    lines = event_lines(bundle, payments(90, 1))
    topic = broker.topic(1)
    broker.send(topic, lines[:10])
    with serving(store, bundle, broker.url(topic), broker.options):
        wait_until_explained(store, 10)
    broker.send(topic, [line + b" " * 100_000 for line in lines[10:]])
    with serving(store, bundle, broker.url(topic), broker.options):
        wait_for(
            lambda: read_status(store)[0]["events"] + read_status(store)[0]["lost_offsets"] == 90
        )
        assert wait_for(lambda: list(read_alerts(store)))[0]["kind"] == "gap"
    assert read_status(store)[0]["lost_offsets"] > 20


def test_tls_and_sasl(store, bundle, tmp_path, monkeypatch):
    monkeypatch.delenv("SKEWLIGHT_TEST_KAFKA", raising=False)
    broker = Broker()
    topic = broker.topic(1)
    broker.send(topic, event_lines(bundle, payments(10, 1)))
    with Gate(broker, tmp_path, b"\0auditor\0s3cret") as gate:
        secure_options = [
            *broker.options,
            "security.protocol=sasl_ssl",
            "sasl.mechanism=PLAIN",
            f"ssl_cafile={gate.certificate}",
            "sasl_plain_username=auditor",
            "sasl_plain_password=s3cret",
        ]
        with serving(store, bundle, f"kafka://127.0.0.1:{gate.port}/{topic}", secure_options):
            wait_until_explained(store, 10)
        assert gate.fetches
    broker.close()


def test_the_publisher_never_waits_and_outlasts_an_outage(store, bundle, broker):
    rows = payments(200, 1)
    topic = broker.topic(2)
    if broker.is_mock:
        broker.tell("down")
    publisher = skewlight.Publisher(
        broker.url(topic), model="payments", buffer=500, **broker.settings
    )
    for number, (features, answer) in enumerate(
        zip(rows.to_dict("records"), bundle.predict(rows), strict=True)
    ):
        assert publisher.publish(number, features, answer)
    if broker.is_mock:
        time.sleep(0.3)
        assert publisher.delivered == 0
        broker.tell("up")
    assert publisher.close(60) == 0
    with serving(store, bundle, broker.url(topic), broker.options):
        wait_until_explained(store, 200)
