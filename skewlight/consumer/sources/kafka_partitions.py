"""Tracks the read position in each partition that Kafka has assigned to one consumer.

`kafka_positions.py` finds the position to start from. `kafka_logs.py` explains why a partition's
log must be checked from time to time.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from kafka import KafkaConsumer, OffsetAndMetadata, TopicPartition
from kafka.errors import KafkaTimeoutError
from msgspec.structs import replace

from skewlight.consumer.sources.base import Batch
from skewlight.consumer.sources.kafka_logs import LogProbe, MessageFingerprint, PartitionLog
from skewlight.consumer.sources.kafka_positions import Cursor, Start, open_cursor
from skewlight.store import streams
from skewlight.store.database import Database

log = logging.getLogger(__name__)

#: One partition can hardly grow faster than this.
_MAX_MESSAGES_PER_SECOND = 100_000
#: After this long without a message, a partition's log is checked.
_QUIET_SECONDS = 5.0
#: A backlog counts as coming in without a pause while its batches are less than this far apart.
_CATCH_UP_PAUSE_SECONDS = 2
_record_fields = attrgetter("value", "offset", "timestamp", "key", "headers")


@dataclass
class _PartitionState:
    cursor: Cursor
    #: How many partitions the topic has.
    partition_count: int
    #: When the log was last known to be the one that the cursor is in.
    confirmed_at: float

    def may_have_been_replaced(self, now: float) -> bool:
        """Whether a new log could have grown past the position since the last check.

        A new log that is still shorter needs no check, because its offsets go backwards. A check
        costs three requests, so it is skipped while a backlog comes in without a pause.
        """
        position = self.cursor.position
        silent_seconds = now - self.confirmed_at
        is_catching_up = (
            position < self.cursor.fingerprint.high_watermark
            and silent_seconds < _CATCH_UP_PAUSE_SECONDS
        )
        return not is_catching_up and 0 < position < silent_seconds * _MAX_MESSAGES_PER_SECOND


class LogReplaced(Exception):
    """A partition's log is no longer the one that was being read."""


class AssignedPartitions:
    """Turns polled records into batches, and notices when a partition's log is replaced.

    Only `note_stored` may be called from another thread than the one that polls.
    """

    def __init__(
        self, database: Database, consumer: KafkaConsumer, settings: dict[str, Any], start: Start
    ):
        self._database = database
        self._clock = database.clock
        self._consumer = consumer
        self._settings = settings
        self._start = start
        #: The partitions that are being read.
        self.opened: dict[TopicPartition, _PartitionState] = {}
        #: These stay paused until their stored position has been found.
        self.unopened: list[TopicPartition] = []
        #: By stream, the position that the database holds.
        self._stored_positions: dict[int, int] = {}
        self._probe: LogProbe | None = None
        self._probing_resumes_at = 0.0

    def reset(self) -> None:
        """Forget all positions. Each assigned partition is paused until it is opened again."""
        self.opened = {}
        # A new probe has the current ids of the cluster and its topics.
        self.close_probe()
        self.unopened = sorted(self._consumer.assignment())
        self._probing_resumes_at = 0.0
        self._consumer.pause(*self.unopened)

    def note_stored(self, batches: list[Batch]) -> None:
        self._stored_positions.update((batch.stream, batch.end) for batch in batches)

    def is_all_stored(self) -> bool:
        """Whether the database holds everything that was polled."""
        cursors = [state.cursor for state in self.opened.values()]
        return all(self._stored_positions[cursor.stream] == cursor.position for cursor in cursors)

    def lag(self, topics: Sequence[str]) -> dict[str, int]:
        """By topic, how many messages of the open partitions have yet to be polled."""
        lag = dict.fromkeys(topics, 0)
        for partition, state in self.opened.items():
            high_watermark = self._consumer.highwater(partition) or 0
            lag[partition.topic] += max(high_watermark - max(state.cursor.position, 0), 0)
        return lag

    def _can_probe(self, partition: TopicPartition) -> bool:
        """False for an offline or deleted partition, which must not hold up the others."""
        leader = self._consumer._cluster.leader_for_partition(partition)
        return leader not in (None, -1) and self._clock.monotonic() >= self._probing_resumes_at

    @contextmanager
    def _probing(self) -> Iterator[None]:
        """If the probe times out inside this block, give up and leave it alone for a while."""
        try:
            yield
        except KafkaTimeoutError:
            self.close_probe()
            self._probing_resumes_at = self._clock.monotonic() + _QUIET_SECONDS

    def open_assigned(self) -> None:
        """Seek partitions to the positions that are stored for their logs."""
        consumer = self._consumer
        for partition in filter(self._can_probe, list(self.unopened)):
            # Move the partition to the end: if it does not answer, the others go first next time.
            self.unopened.remove(partition)
            self.unopened.append(partition)
            with self._probing():
                looked_at = self._clock.monotonic()
                cursor = open_cursor(self._database, self._look_at(partition), self._start)
                if cursor.position == streams.NOWHERE:
                    consumer.seek_to_beginning(partition)
                else:
                    consumer.seek(partition, cursor.position)
                self._stored_positions[cursor.stream] = cursor.position
                partition_count = len(consumer.partitions_for_topic(partition.topic)) or 1
                self.opened[partition] = _PartitionState(cursor, partition_count, looked_at)
                self.unopened.remove(partition)

    def _confirm_log(self, partition: TopicPartition) -> None:
        """Raises LogReplaced if the topic was recreated, or the address leads elsewhere now."""
        state = self.opened[partition]
        looked_at = self._clock.monotonic()
        if not self._look_at(partition).continues(state.cursor.fingerprint, state.cursor.position):
            raise LogReplaced
        state.confirmed_at = looked_at

    def batch(self, partition: TopicPartition, records: list[Any]) -> Batch | None:
        """The records as a batch, or None if the position has not moved. May raise LogReplaced.

        The batch also covers any transaction markers that follow the records.
        """
        state = self.opened[partition]
        cursor = state.cursor
        start = cursor.position
        fetched_to = self._consumer.position(partition, timeout_ms=0) or 0
        if not records and (start == streams.NOWHERE or fetched_to <= start):
            return None
        end = max(fetched_to, records[-1].offset + 1) if records else fetched_to
        first_offset = records[0].offset if records else end
        if first_offset < start:
            raise LogReplaced
        if state.may_have_been_replaced(self._clock.monotonic()):
            self._confirm_log(partition)
        state.confirmed_at = self._clock.monotonic()
        after_gap = self._find_gap(partition, start, first_offset)
        cursor.position = end
        cursor.fingerprint = replace(
            cursor.fingerprint,
            anchor=MessageFingerprint.of(records[-1]) if records else cursor.fingerprint.anchor,
            high_watermark=self._consumer.highwater(partition) or 0,
        )
        # A null value is a tombstone, not an event.
        kept = [_record_fields(record) for record in records if record.value is not None]
        columns = zip(*kept, strict=True) if kept else [(), (), (), (), ()]
        values, offsets, timestamps_ms, keys, headers = columns
        now = self._clock.now()
        # A message without a timestamp has None or -1 there.
        arrivals = [
            timestamp_ms / 1_000 if timestamp_ms and timestamp_ms > 0 else now
            for timestamp_ms in timestamps_ms
        ]
        return Batch(
            stream=cursor.stream,
            start=start,
            end=end,
            messages=values,
            positions=offsets,
            arrivals=arrivals,
            keys=keys,
            headers=headers,
            topic=partition.topic,
            partitions=state.partition_count,
            fingerprint=cursor.fingerprint.encode(),
            after_gap=after_gap,
        )

    def _find_gap(self, partition: TopicPartition, start: int, first_offset: int) -> int | None:
        """Where the log goes on, if retention has removed the offset `start`.

        Compaction and transactions skip offsets too, but they do not move the log's beginning.
        """
        if start in (streams.NOWHERE, first_offset):
            return None
        beginning = min(
            self._consumer.beginning_offsets([partition], 10_000)[partition], first_offset
        )
        if beginning <= start:
            return None
        log.error(
            "Offset %d of %s is gone from Kafka; going on from %d.", start, partition, beginning
        )
        return int(beginning)

    def stored_offsets(self) -> dict[TopicPartition, OffsetAndMetadata]:
        """What the database holds of each open partition, in the form that Kafka commits."""
        return {
            partition: OffsetAndMetadata(position, "", -1)
            for partition, state in self.opened.items()
            if (position := self._stored_positions[state.cursor.stream]) != streams.NOWHERE
        }

    def confirm_quietest_log(self) -> None:
        """Check the log that has been silent for longest. May raise LogReplaced.

        A new log that ends exactly at the position gives no message and no error, so only a check
        can reveal it.
        """
        quiet_since = self._clock.monotonic() - _QUIET_SECONDS
        quiet = [
            (state.confirmed_at, partition)
            for partition, state in self.opened.items()
            if state.confirmed_at < quiet_since and self._can_probe(partition)
        ]
        if quiet:
            _, quietest = min(quiet)
            with self._probing():
                self._confirm_log(quietest)

    def close_probe(self) -> None:
        if self._probe:
            self._probe.close()
            self._probe = None

    def _look_at(self, partition: TopicPartition) -> PartitionLog:
        self._probe = self._probe or LogProbe(self._settings, self._clock)
        return self._probe.look_at(partition)
