"""Reads messages as a member of a Kafka consumer group.

The positions in the database decide where reading goes on. Offsets are also committed to Kafka, but
only so that the usual tools can show the lag.

A background thread does nothing but poll, and hands batches over through a queue. The reason is
that kafka-python discards a group join that completes between two polls, so slow work must not
come between them. When the queue is full, the thread pauses its partitions and keeps polling.
"""

import logging
import queue
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from kafka import ConsumerRebalanceListener, KafkaConsumer, TopicPartition
from kafka.errors import KafkaError

from skewlight.consumer.sources.base import Batch
from skewlight.consumer.sources.kafka_partitions import AssignedPartitions, LogReplaced
from skewlight.consumer.sources.kafka_positions import Start
from skewlight.consumer.sources.kafka_settings import parse_address, parse_settings
from skewlight.metrics import definitions as metrics
from skewlight.schema.errors import SkewlightError
from skewlight.schema.times import parse_time
from skewlight.store.database import Database, WriteConflict

log = logging.getLogger(__name__)

_DEFAULT_SETTINGS = {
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
#: Skewlight relies on these settings, so the user cannot change them.
_FIXED_SETTINGS = {"enable_auto_commit": False, "auto_offset_reset": "earliest"}
#: How many polls may wait to be stored before the partitions are paused. It bounds the memory.
_QUEUED_POLLS = 3
#: How often offsets are committed and the lag is reported.
_COMMIT_SECONDS = 2.0
#: Kafka counts as down when it has answered no commit for this long, which is several tries.
_UNREACHABLE_SECONDS = 15.0
#: The usual wait of a poll.
_POLL_TIMEOUT_MS = 200
#: A longer wait, to let a group join complete within one poll.
_REBALANCING_POLL_TIMEOUT_MS = 500
#: A shorter wait, so that paused partitions resume as soon as the queue has room.
_PAUSED_POLL_TIMEOUT_MS = 10


class _RebalanceListener(ConsumerRebalanceListener):  # type: ignore[misc]
    """Notes when the assignment changes. It runs on the client's IO thread, and must not block."""

    def __init__(self, changed: threading.Event):
        self._changed = changed
        self.rebalancing = True

    def on_partitions_revoked(self, revoked: Any) -> None:
        self.rebalancing = True
        self._changed.set()

    def on_partitions_assigned(self, assigned: Any) -> None:
        self.rebalancing = False
        self._changed.set()


class KafkaSource:
    """A source for kafka://HOST:PORT/TOPIC.

    `settings` are KEY=VALUE pairs for kafka-python. `start` is "earliest", "latest" or a time, and
    applies only to a partition that has no stored position.
    """

    finished = False

    def __init__(self, database: Database, address: str, settings: Sequence[str], start: str):
        self._clock = database.clock
        brokers, self._topics = parse_address(address)
        user_settings = parse_settings(settings, KafkaConsumer.DEFAULT_CONFIG)
        if start == "earliest" and user_settings.get("auto_offset_reset") == "latest":
            start = "latest"
        start_at = _parse_start(start)
        # Each database has its own group. Two in one group would each get half of the events.
        group = {"group_id": f"skewlight-{database.identity()}", "bootstrap_servers": brokers}
        self._settings: dict[str, Any] = _DEFAULT_SETTINGS | group | user_settings | _FIXED_SETTINGS
        #: Each entry is an epoch and the batches of one poll.
        self._polled_batches: queue.Queue[tuple[int, list[Batch]]] = queue.Queue()
        self._reported_lag: dict[str, int] = {}
        #: Rewinding starts a new epoch, and whatever was polled in an older one is dropped.
        self._epoch = 0
        #: Set when the polling thread must start again from the positions in the database.
        self._needs_reset = threading.Event()
        self._closing = threading.Event()
        self._committed_at = 0.0
        self._answered_at = self._clock.monotonic()
        self._listener = _RebalanceListener(self._needs_reset)
        self._consumer = self._connect()
        self._partitions = AssignedPartitions(database, self._consumer, self._settings, start_at)
        self._thread = threading.Thread(target=self._run, name="kafka", daemon=True)
        self._thread.start()

    def _connect(self) -> KafkaConsumer:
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
        """Says so if Kafka is down. The client itself then raises nothing, and polls nothing."""
        is_silent = self._clock.monotonic() - self._answered_at > _UNREACHABLE_SECONDS
        return "Kafka does not answer" if is_silent else None

    def poll(self) -> list[Batch]:
        """All queued messages, as one batch for each partition, since a batch has a fixed cost."""
        merged: dict[int, Batch] = {}
        with suppress(queue.Empty):
            for poll_number in range(_QUEUED_POLLS):
                epoch, batches = self._polled_batches.get(
                    block=poll_number == 0, timeout=_POLL_TIMEOUT_MS / 1_000
                )
                if epoch != self._epoch:
                    continue
                for batch in batches:
                    earlier = merged.get(batch.stream)
                    merged[batch.stream] = earlier.followed_by(batch) if earlier else batch
        return list(merged.values())

    def stored(self, batches: list[Batch]) -> None:
        self._partitions.note_stored(batches)

    def rewind(self) -> None:
        self._needs_reset.set()
        self._epoch += 1

    def close(self) -> None:
        self._closing.set()
        self._thread.join(10)

    def _run(self) -> None:
        """The background thread: poll until the source is closed, and survive every failure."""
        failures = 0
        epoch = self._epoch
        while not self._closing.is_set():
            try:
                if self._needs_reset.is_set() or epoch != self._epoch:
                    self._needs_reset.clear()
                    epoch = self._epoch
                    self._reset_positions()
                self._partitions.open_assigned()
                self._poll_once(epoch)
                failures = 0
            except LogReplaced:
                # What was polled from the old log cannot be polled again.
                self._wait_until_stored(epoch)
                self._needs_reset.set()
            except WriteConflict:
                # Another consumer has changed a stored position meanwhile.
                self._needs_reset.set()
                self._closing.wait(0.1)
            except Exception as error:
                self._needs_reset.set()
                failures += 1
                metrics.FAILURES.labels("consumer").inc()
                log.warning(
                    "Reading from Kafka failed, and will be tried again: %s", type(error).__name__
                )
                self._closing.wait(min(0.1 * 2**failures, 10))
        with suppress(KafkaError):
            self._consumer.commit(self._partitions.stored_offsets(), timeout_ms=2_000)
        self._consumer.close(timeout_ms=2_000)
        self._partitions.close_probe()
        self._report_lag({})

    def _wait_until_stored(self, epoch: int) -> None:
        while epoch == self._epoch and not self._closing.wait(0.05):
            if self._partitions.is_all_stored():
                return

    def _reset_positions(self) -> None:
        """Forget what was polled, and start again from the positions in the database."""
        # What waits in the queue would only be polled a second time.
        with suppress(queue.Empty):
            while True:
                self._polled_batches.get_nowait()
        self._partitions.reset()

    def _poll_once(self, epoch: int) -> None:
        polled = self._poll_kafka()
        is_report_due = self._clock.monotonic() > self._committed_at + _COMMIT_SECONDS
        is_waiting_for_assignment = self._listener.rebalancing and not polled
        if not self._needs_reset.is_set() and not is_waiting_for_assignment:
            records_by_partition = dict(polled)
            if is_report_due:
                # A partition may also move on without messages, past transaction markers.
                for partition in self._partitions.opened:
                    records_by_partition.setdefault(partition, [])
            self._queue_batches(epoch, records_by_partition)
        if is_report_due:
            self._committed_at = self._clock.monotonic()
            self._report()

    def _poll_kafka(self) -> dict[TopicPartition, list[Any]]:
        """Poll once, with the partitions paused for as long as the queue is full."""
        consumer = self._consumer
        is_queue_full = self._polled_batches.qsize() >= _QUEUED_POLLS
        if is_queue_full:
            consumer.pause(*consumer.assignment())
        elif paused := consumer.paused() & self._partitions.opened.keys():
            consumer.resume(*paused)
        timeout_ms = _PAUSED_POLL_TIMEOUT_MS if is_queue_full else _POLL_TIMEOUT_MS
        if self._listener.rebalancing:
            # kafka-python 3.0 abandons a rejoin for new partitions if a poll times out in it.
            consumer._coordinator.request_rejoin()
            timeout_ms = _REBALANCING_POLL_TIMEOUT_MS
        return dict(consumer.poll(timeout_ms=timeout_ms))

    def _queue_batches(self, epoch: int, polled: dict[TopicPartition, list[Any]]) -> None:
        """Queue a batch for each partition. If one fails, those before it are still queued."""
        batches = []
        try:
            for partition, records in polled.items():
                if batch := self._partitions.batch(partition, records):
                    batches.append(batch)
        finally:
            if batches:
                self._polled_batches.put((epoch, batches))

    def _on_commit(self, _: Any, outcome: Any) -> None:
        if not isinstance(outcome, Exception):
            self._answered_at = self._clock.monotonic()

    def _report(self) -> None:
        """Commit for the usual lag tools, and tell Prometheus the lag."""
        if self._needs_reset.is_set() or self._listener.rebalancing:
            return
        if offsets := self._partitions.stored_offsets():
            self._consumer.commit_async(offsets, self._on_commit)
        elif self._partitions.opened or not self._partitions.unopened:
            self._answered_at = self._clock.monotonic()
        self._report_lag(self._partitions.lag(self._topics))
        self._partitions.confirm_quietest_log()

    def _report_lag(self, lag: dict[str, int]) -> None:
        """Change the gauge by a difference, since sources on other clusters may share its label."""
        for topic in self._topics:
            metrics.LAG.labels(topic).inc(lag.get(topic, 0) - self._reported_lag.get(topic, 0))
        self._reported_lag = lag


def _parse_start(start: str) -> Start:
    try:
        return start if start in ("earliest", "latest") else parse_time(start)
    except ValueError:
        raise SkewlightError(f"--start takes earliest, latest or a time, not {start!r}.") from None
