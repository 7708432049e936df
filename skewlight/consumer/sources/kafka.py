"""Messages from a Kafka consumer group, with the positions in the database as the truth.

A thread of its own does nothing but poll. A join that completes between two polls is thrown
away, so decoding and storing must not come between them; for back-pressure it pauses instead.
"""

import logging
import queue
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from kafka import ConsumerRebalanceListener, KafkaConsumer, OffsetAndMetadata
from kafka.errors import KafkaError, KafkaTimeoutError
from msgspec.structs import replace

from skewlight.consumer.sources.base import Batch
from skewlight.consumer.sources.kafka_logs import LogProbe, MessageFingerprint, PartitionLog
from skewlight.consumer.sources.kafka_positions import Cursor, Start, open_cursor
from skewlight.consumer.sources.kafka_settings import parse_address, parse_settings
from skewlight.metrics import definitions as metrics
from skewlight.schema.base import SkewlightError
from skewlight.schema.times import parse_time
from skewlight.store import streams
from skewlight.store.database import Database, WriteConflict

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
#: Messages a second that one partition can hardly exceed.
_FASTEST_GROWTH = 100_000
#: After this long without a message, a partition's log is checked.
_QUIET_SECONDS = 5.0
_FIELDS = attrgetter("value", "offset", "timestamp", "key", "headers")


@dataclass
class _Partition:
    cursor: Cursor
    #: How many partitions the topic has.
    count: int
    #: When the log was last known to be the one that the cursor is in.
    confirmed_at: float

    def may_have_been_replaced(self) -> bool:
        """Whether a new log can have grown past the position unseen. A shorter one shows itself.

        A check costs three requests, which are spared while a backlog comes in without a pause.
        """
        position = self.cursor.position
        silence = time.monotonic() - self.confirmed_at
        is_catching_up = position < self.cursor.fingerprint.high_watermark and silence < 2
        return not is_catching_up and 0 < position < silence * _FASTEST_GROWTH


class _LogReplaced(Exception):
    """A partition's log is no longer the one that was being read."""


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
        self._unopened: list[Any] = []
        self._probing_resumes_at = 0.0
        self._lag: dict[str, int] = {}
        self._probe: LogProbe | None = None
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
                self._open_partitions()
                self._poll_once(epoch)
                failures = 0
            except _LogReplaced:
                # What was polled from the old log cannot be polled again.
                self._wait_until_stored(epoch)
                self._unsettled.set()
            except WriteConflict:
                self._unsettled.set()
                self._closing.wait(0.1)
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
        self._close_probe()
        self._report_lag({})

    def _wait_until_stored(self, epoch: int) -> None:
        cursors = [state.cursor for state in self._partitions.values()]
        while epoch == self._epoch and not self._closing.wait(0.05):
            if all(self._stored[cursor.stream] == cursor.position for cursor in cursors):
                return

    def _close_probe(self) -> None:
        if self._probe:
            self._probe.close()
            self._probe = None

    def _look_at(self, partition: Any) -> PartitionLog:
        self._probe = self._probe or LogProbe(self._settings)
        return self._probe.look_at(partition)

    def _settle(self) -> None:
        """Forget what was polled. Each assigned partition is paused until it is opened again."""
        consumer = self._consumer
        self._partitions = {}
        # What waits in the queue would only be polled a second time.
        with suppress(queue.Empty):
            while True:
                self._polled.get_nowait()
        # A new probe has the current ids of the cluster and its topics.
        self._close_probe()
        self._unopened = sorted(consumer.assignment())
        self._probing_resumes_at = 0.0
        consumer.pause(*self._unopened)

    def _can_probe(self, partition: Any) -> bool:
        """A partition that is offline or deleted must not hold up the others."""
        leader = self._consumer._cluster.leader_for_partition(partition)
        return leader not in (None, -1) and time.monotonic() >= self._probing_resumes_at

    @contextmanager
    def _probing(self) -> Iterator[None]:
        try:
            yield
        except KafkaTimeoutError:
            self._close_probe()
            self._probing_resumes_at = time.monotonic() + _QUIET_SECONDS

    def _open_partitions(self) -> None:
        """Seek partitions to the positions that are stored for their logs."""
        consumer = self._consumer
        for partition in filter(self._can_probe, list(self._unopened)):
            # If it does not answer, the others get their turn first.
            self._unopened.remove(partition)
            self._unopened.append(partition)
            with self._probing():
                looked_at = time.monotonic()
                cursor = open_cursor(self._database, self._look_at(partition), self._start)
                if cursor.position == streams.NOWHERE:
                    consumer.seek_to_beginning(partition)
                else:
                    consumer.seek(partition, cursor.position)
                self._stored[cursor.stream] = cursor.position
                count = len(consumer.partitions_for_topic(partition.topic)) or 1
                self._partitions[partition] = _Partition(cursor, count, looked_at)
                self._unopened.remove(partition)

    def _poll_once(self, epoch: int) -> None:
        consumer = self._consumer
        full = self._polled.qsize() >= _QUEUED_POLLS
        if full:
            consumer.pause(*consumer.assignment())
        elif paused := consumer.paused() & self._partitions.keys():
            consumer.resume(*paused)
        if self._listener.rebalancing:
            # kafka-python 3.0 abandons a rejoin for new partitions if a poll times out in it.
            consumer._coordinator.request_rejoin()
        polled = consumer.poll(
            timeout_ms=500 if self._listener.rebalancing else 10 if full else 200
        )
        is_report_due = time.monotonic() > self._committed_at + _COMMIT_SECONDS
        if not (self._unsettled.is_set() or (self._listener.rebalancing and not polled)):
            # A partition may also move on without messages, past the markers of transactions.
            moved = [*polled, *(self._partitions.keys() - polled.keys() if is_report_due else ())]
            self._queue_batches(
                epoch, {partition: polled.get(partition, []) for partition in moved}
            )
        if is_report_due:
            self._committed_at = time.monotonic()
            self._report()

    def _queue_batches(self, epoch: int, polled: dict[Any, list[Any]]) -> None:
        batches = []
        try:
            for partition, records in polled.items():
                if batch := self._batch(partition, records):
                    batches.append(batch)
        finally:
            if batches:
                self._polled.put((epoch, batches))

    def _confirm_log(self, partition: Any) -> None:
        """Raises _LogReplaced if the topic was recreated, or the address leads elsewhere now."""
        state = self._partitions[partition]
        looked_at = time.monotonic()
        if not self._look_at(partition).continues(state.cursor.fingerprint, state.cursor.position):
            raise _LogReplaced
        state.confirmed_at = looked_at

    def _batch(self, partition: Any, records: list[Any]) -> Batch | None:
        """The records as a batch, which also covers any markers that follow them."""
        state = self._partitions[partition]
        cursor = state.cursor
        start = cursor.position
        fetched_to = self._consumer.position(partition, timeout_ms=0) or 0
        if not records and (start == streams.NOWHERE or fetched_to <= start):
            return None
        end = max(fetched_to, records[-1].offset + 1) if records else fetched_to
        first = records[0].offset if records else end
        if first < start:
            raise _LogReplaced
        if state.may_have_been_replaced():
            self._confirm_log(partition)
        state.confirmed_at = time.monotonic()
        after_gap = self._find_gap(partition, start, first)
        cursor.position = end
        cursor.fingerprint = replace(
            cursor.fingerprint,
            anchor=MessageFingerprint.of(records[-1]) if records else cursor.fingerprint.anchor,
            high_watermark=self._consumer.highwater(partition) or 0,
        )
        # A null value is a tombstone, not an event.
        kept = [_FIELDS(record) for record in records if record.value is not None]
        values, offsets, stamps, keys, headers = zip(*kept, strict=True) if kept else ((),) * 5
        now = time.time()
        arrivals = [stamp / 1000 if stamp and stamp > 0 else now for stamp in stamps]
        return Batch(
            cursor.stream,
            start,
            end,
            values,
            offsets,
            arrivals,
            keys,
            headers,
            partition.topic,
            state.count,
            cursor.fingerprint.encode(),
            after_gap,
        )

    def _find_gap(self, partition: Any, start: int, first: int) -> int | None:
        """Where the log goes on, if retention has removed the offset `start`.

        Compaction and transactions skip offsets too, but they do not move the log's beginning.
        """
        if start in (streams.NOWHERE, first):
            return None
        beginning = min(self._consumer.beginning_offsets([partition], 10_000)[partition], first)
        if beginning <= start:
            return None
        log.error(
            "Offset %d of %s is gone from Kafka; going on from %d.", start, partition, beginning
        )
        return int(beginning)

    def _offsets(self) -> dict[Any, Any]:
        return {
            partition: OffsetAndMetadata(position, "", -1)
            for partition, state in self._partitions.items()
            if (position := self._stored[state.cursor.stream]) != streams.NOWHERE
        }

    def _on_commit(self, _: Any, outcome: Any) -> None:
        if not isinstance(outcome, Exception):
            self._answered_at = time.monotonic()

    def _report(self) -> None:
        """Commit for the usual lag tools, and tell Prometheus the lag."""
        if self._unsettled.is_set() or self._listener.rebalancing:
            return
        if offsets := self._offsets():
            self._consumer.commit_async(offsets, self._on_commit)
        elif self._partitions or not self._unopened:
            self._answered_at = time.monotonic()
        lag = dict.fromkeys(self._topics, 0)
        for partition, state in self._partitions.items():
            high_watermark = self._consumer.highwater(partition) or 0
            lag[partition.topic] += max(high_watermark - max(state.cursor.position, 0), 0)
        self._report_lag(lag)
        self._confirm_quietest_log()

    def _report_lag(self, lag: dict[str, int]) -> None:
        """The gauge is shared with the sources that read a topic of this name on other clusters."""
        for topic in self._topics:
            metrics.LAG.labels(topic).inc(lag.get(topic, 0) - self._lag.get(topic, 0))
        self._lag = lag

    def _confirm_quietest_log(self) -> None:
        """A new log that ends exactly at the position gives no message and no error."""
        quiet_since = time.monotonic() - _QUIET_SECONDS
        quiet = [
            (state.confirmed_at, partition)
            for partition, state in self._partitions.items()
            if state.confirmed_at < quiet_since and self._can_probe(partition)
        ]
        if quiet:
            with self._probing():
                self._confirm_log(min(quiet)[1])


def _parse_start(start: str) -> Start:
    try:
        return start if start in ("earliest", "latest") else parse_time(start)
    except ValueError:
        raise SkewlightError(f"--start takes earliest, latest or a time, not {start!r}.") from None
