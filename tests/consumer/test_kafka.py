import threading
import time
from contextlib import contextmanager

import pytest
from kafka import KafkaConsumer, TopicPartition

import skewlight
from harness.broker import Broker
from harness.running import audit_log, event_lines, wait_for
from skewlight.alerts.records import read_alerts
from skewlight.consumer.sources.kafka_settings import parse_settings
from skewlight.service.plan import Plan
from skewlight.service.runner import Service
from skewlight.store.database import Database
from skewlight.store.status import read_status
from tests.support.gate import Gate
from tests.support.models import payments


@contextmanager
def serving(database, bundle, source, kafka, **plan):
    service = Service(database, [bundle], Plan([source], kafka=kafka, listen="127.0.0.1:0", **plan))
    thread = threading.Thread(target=service.run)
    thread.start()
    try:
        yield
    finally:
        service.stop.set()
        thread.join()


def has(database, events):
    return lambda: (
        (read_status(database)[0]["events"], read_status(database)[0]["pending"]) == (events, 0)
    )


@pytest.fixture
def store(tmp_path):
    return Database(f"sqlite:///{tmp_path}/db")


def test_kafka_gives_the_same_records_as_the_file(database, bundle, broker, run):
    rows = payments(6_000, 1)
    rows.loc[2_000:, "speed"] = None
    lines, topics = event_lines(bundle, rows), [broker.topic(3), broker.topic(2)]
    for part, compression in enumerate([None, "gzip", "snappy", "lz4", "zstd"]):
        broker.send(
            topics[part % 2],
            [*lines[1_200 * part : 1_200 * (part + 1)], {"value": None, "key": b"gone"}],
            compression_type=compression,
        )
    with serving(database, bundle, broker.url(*topics), broker.options):
        wait_for(has(database, 6_000))
    assert audit_log(database) == audit_log(run.feed_bytes(b"\n".join(lines)).database)
    watcher = KafkaConsumer(
        bootstrap_servers=broker.address,
        group_id=f"skewlight-{database.identity()}",
        **broker.settings,
    )
    assert watcher.committed(TopicPartition(topics[1], 1)) == 1_200
    watcher.close()


def test_starting_at_the_end_is_remembered(store, bundle, broker):
    lines, topic = event_lines(bundle, payments(30, 1)), broker.topic(1)
    broker.send(topic, lines[:10])
    with serving(store, bundle, broker.url(topic), broker.options, start="latest"):
        wait_for(
            lambda: (
                store.engine.connect().exec_driver_sql("SELECT max(position) FROM streams").scalar()
                == 10
            )
        )
    broker.send(topic, lines[10:])
    with serving(store, bundle, broker.url(topic), broker.options, start="latest"):
        wait_for(has(store, 20))


def test_offsets_that_retention_has_passed_are_reported(store, bundle, broker):
    if not broker.is_mock:
        pytest.skip("needs the mock's retention of 5 MiB")
    lines, topic = event_lines(bundle, payments(90, 1)), broker.topic(1)
    broker.send(topic, lines[:10])
    with serving(store, bundle, broker.url(topic), broker.options):
        wait_for(has(store, 10))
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
        secure = [
            *broker.options,
            "security.protocol=sasl_ssl",
            "sasl.mechanism=PLAIN",
            f"ssl_cafile={gate.certificate}",
        ]
        secure += ["sasl_plain_username=auditor", "sasl_plain_password=s3cret"]
        with serving(store, bundle, f"kafka://127.0.0.1:{gate.port}/{topic}", secure):
            wait_for(has(store, 10))
        assert gate.fetches
    broker.close()


def test_settings_are_typed_and_never_echoed():
    known = KafkaConsumer.DEFAULT_CONFIG
    given = [
        "sasl_plain_password=123",
        "Session.Timeout.MS=9000",
        "check_crcs=False",
        "api_version=2.3",
    ]
    assert list(parse_settings(given, known).values()) == ["123", 9000, False, (2, 3)]
    with pytest.raises(
        skewlight.SkewlightError, match=r"^'sasl_password' is not .* \w+_password\?$"
    ):
        parse_settings(["sasl.password=hunter2"], known)


def test_the_publisher_never_waits_and_outlasts_an_outage(store, bundle, broker):
    rows, topic = payments(200, 1), broker.topic(2)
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
        wait_for(has(store, 200))
