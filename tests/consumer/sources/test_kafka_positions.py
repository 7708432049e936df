"""A stored Kafka offset is used only in the log that it came from."""

import time
from contextlib import closing
from typing import NamedTuple

import confluent_kafka
import pytest
import sqlalchemy as sa
from msgspec.structs import replace

from harness.broker import Broker
from harness.running import event, wait_for
from skewlight.consumer.formats.translator import LogFormat
from skewlight.consumer.intake import Intake
from skewlight.consumer.loop import Consumer
from skewlight.consumer.sources import kafka, kafka_partitions
from skewlight.consumer.sources.kafka import KafkaSource
from skewlight.consumer.sources.kafka_logs import PartitionLog
from skewlight.metrics.definitions import REGISTRY
from skewlight.store import tables
from skewlight.store.status import read_status

TOPIC = "predictions"


@pytest.fixture
def new_cluster(monkeypatch):
    """A function that starts a mock cluster with the topic. All are stopped after the test."""
    monkeypatch.delenv("SKEWLIGHT_TEST_KAFKA", raising=False)
    monkeypatch.setattr(kafka, "_COMMIT_SECONDS", 0.2)
    clusters = []

    def start():
        clusters.append(Broker())
        clusters[-1].topic(1, TOPIC)
        return clusters[-1]

    yield start
    for cluster in clusters:
        cluster.close()


def events(prefix, count):
    return [event(f"{prefix}{number}") for number in range(count)]


def open_consumer(run, cluster, start="earliest", address=None):
    # A new group spares the wait for the last member. The mock's markers have no checksum.
    options = [*cluster.options, f"group_id=test-{time.time_ns()}", "check_crcs=false"]
    source = KafkaSource(run.database, address or cluster.url(TOPIC), options, start)
    return Consumer(run.database, source, Intake(run.catalog), run.sampling, LogFormat())


def positions(run):
    """The stored position of every stream, in ascending order."""
    with run.database.read() as connection:
        return sorted(connection.scalars(sa.select(tables.streams.c.position)))


def step_until(run, consumers, expected_positions):
    def step_reaches_positions():
        for consumer in consumers:
            consumer.step()
        return positions(run) == expected_positions

    wait_for(step_reaches_positions, 30)


def consume(run, cluster, expected_positions, **options):
    with closing(open_consumer(run, cluster, **options)) as consumer:
        step_until(run, [consumer], expected_positions)


class Outcome(NamedTuple):
    events: int
    records: int
    lost_offsets: int


def outcome(run):
    """What the database has counted. Every event here is rare, so each one makes a record."""
    [status] = read_status(run.database)
    with run.database.read() as connection:
        gaps = connection.execute(tables.gaps.select()).all()
    assert bool(gaps) == bool(status["lost_offsets"])
    return Outcome(status["events"], status["sampled"], status["lost_offsets"])


def recreate(cluster, messages):
    cluster.delete_topic(TOPIC)
    cluster.topic(1, TOPIC)
    cluster.send(TOPIC, messages)


def commit(cluster, messages):
    """Send the messages in one transaction, whose marker takes one more offset."""
    settings = {"bootstrap.servers": cluster.address, "transactional.id": "test", "log_level": 0}
    producer = confluent_kafka.Producer(settings)
    producer.init_transactions()
    producer.begin_transaction()
    for message in messages:
        producer.produce(TOPIC, message)
    producer.commit_transaction()


def test_two_clusters_with_one_topic_name(run, new_cluster):
    east = new_cluster()
    west = new_cluster()
    for round_number, expected in enumerate([[10, 15], [20, 30]]):
        east.send(TOPIC, events(f"east{round_number}-", 10))
        west.send(TOPIC, events(f"west{round_number}-", 15))
        with closing(open_consumer(run, east)) as one, closing(open_consumer(run, west)) as other:
            step_until(run, [one, other], expected)
    assert outcome(run) == Outcome(events=50, records=50, lost_offsets=0)


def test_a_move_to_a_new_cluster_and_back_under_another_address(run, new_cluster):
    old = new_cluster()
    new = new_cluster()
    old.send(TOPIC, events("old", 10))
    consume(run, old, [10])
    new.send(TOPIC, events("new", 15))
    consume(run, new, [10, 15], start="latest")
    old.send(TOPIC, events("late", 2))
    consume(run, old, [12, 15], address=old.url(TOPIC).replace("127.0.0.1", "localhost"))
    assert outcome(run) == Outcome(events=27, records=27, lost_offsets=0)


def test_an_exact_copy_on_another_cluster_goes_on(run, new_cluster):
    original = new_cluster()
    mirror = new_cluster()
    messages = [{"value": value, "timestamp_ms": 1_700_000_000_000} for value in events("e", 15)]
    original.send(TOPIC, messages[:10])
    consume(run, original, [10])
    mirror.send(TOPIC, messages)
    consume(run, mirror, [15])
    assert outcome(run) == Outcome(events=15, records=15, lost_offsets=0)


def test_a_topic_that_is_recreated_between_runs(run, new_cluster):
    cluster = new_cluster()
    cluster.send(TOPIC, events("first", 10))
    consume(run, cluster, [10])
    recreate(cluster, events("longer", 15))
    consume(run, cluster, [10, 15], start="latest")
    # Here the offset of the last message that was read holds a transaction's marker.
    recreate(cluster, [])
    commit(cluster, events("committed", 14))
    cluster.send(TOPIC, events("plain", 5))
    consume(run, cluster, [10, 15, 20])
    assert outcome(run) == Outcome(events=44, records=44, lost_offsets=0)


def test_a_topic_that_is_recreated_while_it_is_read(run, new_cluster, monkeypatch):
    monkeypatch.setattr(kafka_partitions, "_QUIET_SECONDS", 0.5)
    cluster = new_cluster()
    cluster.send(TOPIC, events("first", 10))
    with closing(open_consumer(run, cluster)) as consumer:
        expected = [10]
        step_until(run, [consumer], expected)
        for prefix, count in ("longer", 15), ("as-long", 15), ("shorter", 4):
            recreate(cluster, events(prefix, count))
            expected = sorted([*expected, count])
            step_until(run, [consumer], expected)
    assert outcome(run) == Outcome(events=44, records=44, lost_offsets=0)


def test_a_topic_that_was_recreated_before_its_end_was_read_is_a_gap(run, new_cluster):
    cluster = new_cluster()
    cluster.send(TOPIC, events("read", 10))
    cluster.send(TOPIC, events("unread", 3))
    source = KafkaSource(
        run.database, cluster.url(TOPIC), [*cluster.options, "max_poll_records=1"], "earliest"
    )
    consumer = Consumer(run.database, source, Intake(run.catalog), run.sampling, LogFormat())
    with closing(consumer):
        wait_for(lambda: consumer.step() and outcome(run).events)
    [counted] = positions(run)
    recreate(cluster, events("new", 20))
    consume(run, cluster, [counted, 20])
    assert outcome(run) == Outcome(
        events=counted + 20, records=counted + 20, lost_offsets=13 - counted
    )
    assert counted < 13


def test_a_deleted_topic_does_not_hold_up_another(run, new_cluster, monkeypatch):
    monkeypatch.setattr("skewlight.consumer.sources.kafka_logs._TIMEOUT_SECONDS", 1)
    cluster = new_cluster()
    cluster.topic(1, "other")
    cluster.send(TOPIC, events("first", 10))
    cluster.send("other", events("other", 2))
    with closing(open_consumer(run, cluster, address=cluster.url(TOPIC, "other"))) as consumer:
        step_until(run, [consumer], [2, 10])
        cluster.hide_topic("other")
        consumer._source.rewind()
        cluster.send(TOPIC, events("second", 5))
        step_until(run, [consumer], [2, 15])


def test_a_topic_that_has_lost_its_last_messages_is_not_read_again(run, new_cluster, monkeypatch):
    """The mock has no topic ids and no leader elections, so a shorter copy stands in."""
    read_identity = PartitionLog._read_identity
    monkeypatch.setattr(
        PartitionLog, "_read_identity", lambda self: replace(read_identity(self), topic_id="same")
    )
    cluster = new_cluster()
    cluster.send(TOPIC, events("first", 10))
    consume(run, cluster, [10])
    recreate(cluster, events("first", 6))
    with closing(open_consumer(run, cluster)) as consumer:
        step_until(run, [consumer], [6])
        cluster.send(TOPIC, events("second", 2))
        step_until(run, [consumer], [8])
    assert read_status(run.database)[0]["events"] == 12


def forget_fingerprints(run):
    """The first release stored the topic's name and the position alone."""
    with run.database.write() as connection:
        assert connection.scalar(sa.select(tables.streams.c.source)) == f"kafka:{TOPIC}"
        connection.execute(tables.streams.update().values(fingerprint=""))


def test_a_position_of_the_first_release_stays_with_its_cluster(run, new_cluster):
    original = new_cluster()
    other = new_cluster()
    other.send(TOPIC, events("other", 15))
    original.send(TOPIC, events("original", 10))
    consume(run, original, [10])
    forget_fingerprints(run)
    consume(run, other, [10, 15])
    original.send(TOPIC, events("more", 3))
    consume(run, original, [13, 15])
    assert outcome(run) == Outcome(events=28, records=28, lost_offsets=0)


def test_a_commit_marker_is_neither_lag_nor_a_gap(run, new_cluster):
    cluster = new_cluster()
    commit(cluster, events("first", 10))
    with closing(open_consumer(run, cluster)) as consumer:
        step_until(run, [consumer], [11])
        time.sleep(0.5)
        assert REGISTRY.get_sample_value("skewlight_lag_messages", {"topic": TOPIC}) == 0
    cluster.delete_records(TOPIC, before=11)
    commit(cluster, events("second", 5))
    consume(run, cluster, [17])
    assert outcome(run) == Outcome(events=15, records=15, lost_offsets=0)


def test_unread_messages_that_retention_took_are_a_gap_even_if_none_follow(run, new_cluster):
    cluster = new_cluster()
    cluster.send(TOPIC, events("read", 10))
    consume(run, cluster, [10])
    cluster.send(TOPIC, events("unread", 7))
    cluster.delete_records(TOPIC, before=17)
    consume(run, cluster, [17])
    assert outcome(run) == Outcome(events=10, records=10, lost_offsets=7)
