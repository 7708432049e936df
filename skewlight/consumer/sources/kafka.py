"""Messages from a Kafka consumer group, with the positions in the database as the truth.

A thread of its own does nothing but poll. A join that completes between two polls is thrown
away, so decoding and storing must not come between them; for back-pressure it pauses instead.
"""

import logging
import queue
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from kafka import ConsumerRebalanceListener, KafkaConsumer
from kafka.errors import KafkaError

from skewlight.consumer.sources.base import Batch
from skewlight.consumer.sources.kafka_partitions import AssignedPartitions, LogReplaced
from skewlight.consumer.sources.kafka_positions import Start
from skewlight.consumer.sources.kafka_settings import parse_address, parse_settings
from skewlight.metrics import definitions as metrics
from skewlight.schema.base import SkewlightError
from skewlight.schema.times import parse_time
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
        self._clock = database.clock
        brokers, self._topics = parse_address(address)
        given = parse_settings(settings, KafkaConsumer.DEFAULT_CONFIG)
        reset = given.get("auto_offset_reset")
        start_at = _parse_start(reset if start == "earliest" and reset == "latest" else start)
        # Two databases in one group would each get half of the events.
        group = {"group_id": f"skewlight-{database.identity()}", "bootstrap_servers": brokers}
        fixed = {"enable_auto_commit": False, "auto_offset_reset": "earliest"}
        self._settings: dict[str, Any] = _DEFAULTS | group | given | fixed
        self._polled: queue.Queue[tuple[int, list[Batch]]] = queue.Queue()
        self._lag: dict[str, int] = {}
        #: Rewinding starts a new epoch, and whatever was polled in an older one is dropped.
        self._epoch = 0
        self._unsettled, self._closing = threading.Event(), threading.Event()
        self._committed_at, self._answered_at = 0.0, self._clock.monotonic()
        self._listener = _Listener(self._unsettled)
        self._consumer = self._connect()
        self._partitions = AssignedPartitions(database, self._consumer, self._settings, start_at)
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
        silent = self._clock.monotonic() - self._answered_at > _UNREACHABLE_SECONDS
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
        self._partitions.note_stored(batches)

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
                self._partitions.open_assigned()
                self._poll_once(epoch)
                failures = 0
            except LogReplaced:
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
            self._consumer.commit(self._partitions.stored_offsets(), timeout_ms=2_000)
        self._consumer.close(timeout_ms=2_000)
        self._partitions.close_probe()
        self._report_lag({})

    def _wait_until_stored(self, epoch: int) -> None:
        while epoch == self._epoch and not self._closing.wait(0.05):
            if self._partitions.is_all_stored():
                return

    def _settle(self) -> None:
        """Forget what was polled, and start again from the positions in the database."""
        # What waits in the queue would only be polled a second time.
        with suppress(queue.Empty):
            while True:
                self._polled.get_nowait()
        self._partitions.reset()

    def _poll_once(self, epoch: int) -> None:
        consumer = self._consumer
        full = self._polled.qsize() >= _QUEUED_POLLS
        if full:
            consumer.pause(*consumer.assignment())
        elif paused := consumer.paused() & self._partitions.opened.keys():
            consumer.resume(*paused)
        if self._listener.rebalancing:
            # kafka-python 3.0 abandons a rejoin for new partitions if a poll times out in it.
            consumer._coordinator.request_rejoin()
        polled = consumer.poll(
            timeout_ms=500 if self._listener.rebalancing else 10 if full else 200
        )
        is_report_due = self._clock.monotonic() > self._committed_at + _COMMIT_SECONDS
        if not (self._unsettled.is_set() or (self._listener.rebalancing and not polled)):
            # A partition may also move on without messages, past the markers of transactions.
            quiet = self._partitions.opened.keys() - polled.keys()
            moved = [*polled, *(quiet if is_report_due else ())]
            self._queue_batches(
                epoch, {partition: polled.get(partition, []) for partition in moved}
            )
        if is_report_due:
            self._committed_at = self._clock.monotonic()
            self._report()

    def _queue_batches(self, epoch: int, polled: dict[Any, list[Any]]) -> None:
        batches = []
        try:
            for partition, records in polled.items():
                if batch := self._partitions.batch(partition, records):
                    batches.append(batch)
        finally:
            if batches:
                self._polled.put((epoch, batches))

    def _on_commit(self, _: Any, outcome: Any) -> None:
        if not isinstance(outcome, Exception):
            self._answered_at = self._clock.monotonic()

    def _report(self) -> None:
        """Commit for the usual lag tools, and tell Prometheus the lag."""
        if self._unsettled.is_set() or self._listener.rebalancing:
            return
        if offsets := self._partitions.stored_offsets():
            self._consumer.commit_async(offsets, self._on_commit)
        elif self._partitions.opened or not self._partitions.unopened:
            self._answered_at = self._clock.monotonic()
        self._report_lag(self._partitions.lag(self._topics))
        self._partitions.confirm_quietest_log()

    def _report_lag(self, lag: dict[str, int]) -> None:
        """The gauge is shared with the sources that read a topic of this name on other clusters."""
        for topic in self._topics:
            metrics.LAG.labels(topic).inc(lag.get(topic, 0) - self._lag.get(topic, 0))
        self._lag = lag


def _parse_start(start: str) -> Start:
    try:
        return start if start in ("earliest", "latest") else parse_time(start)
    except ValueError:
        raise SkewlightError(f"--start takes earliest, latest or a time, not {start!r}.") from None
