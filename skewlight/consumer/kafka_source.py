"""Messages from a Kafka consumer group, with the positions in the database as the truth.

A thread of its own does nothing but poll. A join that completes between two polls is thrown
away, so decoding and storing must not come between them; for back-pressure it pauses instead.
"""

import logging
import queue
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from kafka import ConsumerRebalanceListener, KafkaConsumer, OffsetAndMetadata
from kafka.errors import KafkaError

from skewlight.audit import streams
from skewlight.audit.database import Database, Overtaken
from skewlight.consumer.kafka_settings import parse_address, parse_settings
from skewlight.consumer.source import Batch
from skewlight.metrics import definitions as metrics
from skewlight.schema.base import SkewlightError
from skewlight.schema.times import parse_time

log = logging.getLogger(__name__)

_DEFAULTS = {
    "max_poll_records": 10_000,
    "fetch_max_wait_ms": 100,
    "fetch_max_bytes": 16 << 20,
    "isolation_level": "read_committed",
    "allow_auto_create_topics": False,
    "metrics_enabled": False,
    "reconnect_backoff_max_ms": 2_000,
    "metadata_max_age_ms": 30_000,
    "bootstrap_timeout_ms": 10_000,
}
_QUEUED_POLLS = 3
_COMMIT_SECONDS, _UNREACHABLE_SECONDS = 2.0, 15.0
_FIELDS = attrgetter("value", "offset", "timestamp", "key", "headers")


@dataclass
class _Partition:
    stream: int
    #: Where the next batch starts.
    position: int
    count: int


class _Listener(ConsumerRebalanceListener):  # type: ignore[misc]
    """Runs on the client's IO thread, where nothing may block."""

    def __init__(self, changed: threading.Event):
        self._changed, self.rebalancing = changed, True

    def on_partitions_revoked(self, revoked: Any) -> None:
        self.rebalancing = True
        self._changed.set()

    def on_partitions_assigned(self, assigned: Any) -> None:
        self.rebalancing = False
        self._changed.set()


class KafkaSource:
    finished = False

    def __init__(self, database: Database, address: str, settings: Sequence[str], start: str):
        self._database = database
        brokers, self._topics = parse_address(address)
        given = parse_settings(settings, KafkaConsumer.DEFAULT_CONFIG)
        reset = given.get("auto_offset_reset")
        self._start = _parse_start(reset if start == "earliest" and reset == "latest" else start)
        # Two databases in one group would each get half of the events.
        group = {"group_id": f"skewlight-{database.identity()}", "bootstrap_servers": brokers}
        fixed = {"enable_auto_commit": False, "auto_offset_reset": "earliest"}
        self._settings: dict[str, Any] = _DEFAULTS | group | given | fixed
        self._polled: queue.Queue[tuple[int, list[Batch]]] = queue.Queue()
        self._partitions: dict[Any, _Partition] = {}
        self._stored: dict[int, int] = {}
        #: Rewinding starts a new epoch, and whatever was polled in an older one is dropped.
        self._epoch = 0
        self._unsettled, self._closing = threading.Event(), threading.Event()
        self._committed_at, self._answered_at = 0.0, time.monotonic()
        self._listener = _Listener(self._unsettled)
        self._consumer = self._connect()
        self._thread = threading.Thread(target=self._run, name="kafka", daemon=True)
        self._thread.start()

    def _connect(self) -> Any:
        brokers = ",".join(self._settings["bootstrap_servers"])
        try:
            consumer = KafkaConsumer(**self._settings)
        except (KafkaError, OSError, ValueError, AssertionError) as error:
            raise SkewlightError(f"Cannot connect to Kafka at {brokers}: {error}") from error
        try:
            for topic in self._topics:
                if not consumer.partitions_for_topic(topic):
                    log.warning("Kafka has no topic %s yet; waiting for it.", topic)
            consumer.subscribe(self._topics, listener=self._listener)
            # Fresh metadata now spares the group a second rebalance right after the first.
            consumer.topics()
        except (KafkaError, ValueError) as error:
            consumer.close(timeout_ms=1_000)
            raise SkewlightError(f"Cannot read from Kafka at {brokers}: {error}") from error
        return consumer

    @property
    def problem(self) -> str | None:
        """With its brokers down, the client polls nothing and raises nothing."""
        silent = time.monotonic() - self._answered_at > _UNREACHABLE_SECONDS
        return "Kafka does not answer" if silent else None

    def poll(self) -> list[Batch]:
        """All that has been polled, as one batch a partition: each batch has a fixed cost."""
        merged: dict[int, Batch] = {}
        with suppress(queue.Empty):
            for waited in range(_QUEUED_POLLS):
                epoch, batches = self._polled.get(block=not waited, timeout=0.2)
                for batch in batches if epoch == self._epoch else ():
                    earlier = merged.get(batch.stream)
                    merged[batch.stream] = earlier.followed_by(batch) if earlier else batch
        return list(merged.values())

    def stored(self, batches: list[Batch]) -> None:
        self._stored.update((batch.stream, batch.end) for batch in batches)

    def rewind(self) -> None:
        self._unsettled.set()
        self._epoch += 1

    def close(self) -> None:
        self._closing.set()
        self._thread.join(10)

    def _run(self) -> None:
        failures, epoch = 0, self._epoch
        while not self._closing.is_set():
            try:
                if self._unsettled.is_set() or epoch != self._epoch:
                    self._unsettled.clear()
                    epoch = self._epoch
                    self._settle()
                self._poll_once(epoch)
                failures = 0
            except Exception as error:
                self._unsettled.set()
                failures += 1
                metrics.FAILURES.labels("consumer").inc()
                log.warning(
                    "Reading from Kafka failed, and will be tried again: %s", type(error).__name__
                )
                self._closing.wait(min(0.1 * 2**failures, 10))
        with suppress(KafkaError):
            self._consumer.commit(self._offsets(), timeout_ms=2_000)
        self._consumer.close(timeout_ms=2_000)

    def _settle(self) -> None:
        """Seek every assigned partition to its stored position."""
        consumer, self._partitions = self._consumer, {}
        # What waits in the queue would only be polled a second time.
        with suppress(queue.Empty):
            while True:
                self._polled.get_nowait()
        for partition in sorted(consumer.assignment()):
            stream = streams.open_stream(
                self._database, f"kafka:{partition.topic}", partition.partition
            )
            position = stream.position
            if position == streams.NOWHERE and self._start != "earliest":
                position = self._first_position(partition)
                # Stored at once: after a restart, "latest" would mean something later.
                with suppress(Overtaken), self._database.write() as connection:
                    streams.advance(connection, stream.id, streams.NOWHERE, position)
            if position == streams.NOWHERE:
                consumer.seek_to_beginning(partition)
            else:
                consumer.seek(partition, position)
                self._stored[stream.id] = position
            count = len(consumer.partitions_for_topic(partition.topic)) or 1
            self._partitions[partition] = _Partition(stream.id, position, count)

    def _first_position(self, partition: Any) -> int:
        if self._start != "latest":
            found = self._consumer.offsets_for_times({partition: int(float(self._start) * 1000)})
            if found[partition] is not None:
                return int(found[partition].offset)
        return int(self._consumer.end_offsets([partition])[partition])

    def _poll_once(self, epoch: int) -> None:
        consumer = self._consumer
        full = self._polled.qsize() >= _QUEUED_POLLS
        if full:
            consumer.pause(*consumer.assignment())
        elif paused := consumer.paused():
            consumer.resume(*paused)
        if self._listener.rebalancing:
            # kafka-python 3.0 abandons a rejoin for new partitions if a poll times out in it.
            consumer._coordinator.request_rejoin()
        polled = consumer.poll(
            timeout_ms=500 if self._listener.rebalancing else 10 if full else 200
        )
        if polled and not self._unsettled.is_set():
            self._polled.put((epoch, [self._batch(*item) for item in polled.items()]))
        if time.monotonic() > self._committed_at + _COMMIT_SECONDS:
            self._committed_at = time.monotonic()
            self._report()

    def _batch(self, partition: Any, records: list[Any]) -> Batch:
        own, first = self._partitions[partition], records[0].offset
        start, own.position = own.position, records[-1].offset + 1
        # Compaction and transactions skip offsets too; only retention moves the log's beginning.
        lost = (
            start != streams.NOWHERE
            and first != start
            and (
                first < start
                or self._consumer.beginning_offsets([partition], 10_000)[partition] > start
            )
        )
        if lost:
            log.error(
                "Offset %d of %s is gone from Kafka; going on from %d.", start, partition, first
            )
        # A null value is a tombstone, not an event.
        kept = [_FIELDS(record) for record in records if record.value is not None]
        values, offsets, stamps, keys, headers = zip(*kept, strict=True) if kept else ((),) * 5
        now = time.time()
        arrivals = [stamp / 1000 if stamp and stamp > 0 else now for stamp in stamps]
        return Batch(
            own.stream,
            start,
            own.position,
            values,
            offsets,
            arrivals,
            keys,
            headers,
            partition.topic,
            own.count,
            after_gap=first if lost else None,
        )

    def _offsets(self) -> dict[Any, Any]:
        known = {key: self._stored.get(own.stream) for key, own in self._partitions.items()}
        return {key: OffsetAndMetadata(at, "", -1) for key, at in known.items() if at is not None}

    def _on_commit(self, _: Any, outcome: Any) -> None:
        if not isinstance(outcome, Exception):
            self._answered_at = time.monotonic()

    def _report(self) -> None:
        """Commit for the usual lag tools, and tell Prometheus the lag."""
        if self._unsettled.is_set() or self._listener.rebalancing:
            return
        if offsets := self._offsets():
            self._consumer.commit_async(offsets, self._on_commit)
        else:
            self._answered_at = time.monotonic()
        lag = dict.fromkeys(self._topics, 0)
        for partition, own in self._partitions.items():
            lag[partition.topic] += max(
                (self._consumer.highwater(partition) or 0) - max(own.position, 0), 0
            )
        for topic, messages in lag.items():
            metrics.LAG.labels(topic).set(messages)


def _parse_start(start: str) -> str | float:
    try:
        return start if start in ("earliest", "latest") else parse_time(start)
    except ValueError:
        raise SkewlightError(f"--start takes earliest, latest or a time, not {start!r}.") from None
