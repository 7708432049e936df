"""Choosing the stored position that belongs to a partition's log, or starting a new one.

The first log of a topic has the source name `kafka:TOPIC`. Further ones, on other clusters or
after the topic was recreated, are `kafka:TOPIC#2` and so on.
"""

import logging
import re
from dataclasses import dataclass

from msgspec.structs import replace

from skewlight.consumer.sources.kafka_logs import Fingerprint, MessageFingerprint, PartitionLog
from skewlight.store import record_lookups, streams
from skewlight.store.database import Database, WriteConflict
from skewlight.store.streams import NOWHERE, StoredStream

log = logging.getLogger(__name__)

#: "earliest", "latest", or seconds since 1970.
Start = str | float
#: An id of these characters appears in JSON as it is.
_SPELLED_ONE_WAY = re.compile(r"[\w.:-]+", re.ASCII)


@dataclass
class Cursor:
    """Where reading stands in one log."""

    stream: int
    #: Where the next batch starts.
    position: int
    fingerprint: Fingerprint


def open_cursor(database: Database, partition_log: PartitionLog, start: Start) -> Cursor:
    """Raises WriteConflict if another consumer changes the partition's streams meanwhile."""
    partition = partition_log.partition
    name = f"kafka:{partition.topic}"
    with database.read() as connection:
        rows = streams.of_partition(connection, name, partition.partition)
    stored = [(row, Fingerprint.decode(row.fingerprint)) for row in rows if row.fingerprint]
    identity = partition_log.identity

    unproven = []
    for row, fingerprint in stored:
        has_anchor = partition_log.has_anchor(fingerprint)
        if has_anchor:
            # An exact copy on another cluster goes on from here as well.
            return _claim(database, row, row.position, fingerprint.moved_to(identity))
        if has_anchor is None:
            unproven.append((row, fingerprint))
    for row, fingerprint in unproven:
        if partition_log.may_continue(fingerprint, row.position):
            return _claim(database, row, row.position, fingerprint.moved_to(identity))
    for row, fingerprint in stored:
        if partition_log.has_topic_id_of(fingerprint):
            return _resume_truncated(database, partition_log, row, fingerprint)
    for row in rows:
        if not row.fingerprint and _was_read_from(database, partition_log, row):
            if row.position == NOWHERE:
                return _claim(database, row, _first_position(partition_log, start), identity)
            return _claim(database, row, row.position, _anchored(partition_log, row.position))
    source = f"{name}#{len(rows) + 1}" if rows else name
    return _create(database, partition_log, source, rows, start)


def _claim(
    database: Database, row: StoredStream, position: int, fingerprint: Fingerprint
) -> Cursor:
    """Store the fingerprint, and have windows wait for the stream from now on."""
    with database.write() as connection:
        if not streams.reposition(connection, row, position, fingerprint.encode(), activate=True):
            raise WriteConflict
        if position < row.position:
            streams.record_gap(connection, row.id, row.position, position)
    return Cursor(row.id, position, fingerprint)


def _anchored(partition_log: PartitionLog, position: int) -> Fingerprint:
    """The fingerprint for a position that no batch has led to."""
    # A transaction's marker may lie between the last message and the position.
    record = partition_log.message_at(position - 1) or partition_log.message_at(position - 2)
    return replace(partition_log.identity, anchor=MessageFingerprint.of(record) if record else None)


def _resume_truncated(
    database: Database, partition_log: PartitionLog, row: StoredStream, fingerprint: Fingerprint
) -> Cursor:
    """The same topic has lost its last messages, as after an unclean leader election."""
    position = min(row.position, partition_log.end)
    if fingerprint.anchor:
        position = min(position, partition_log.offset_for_time(fingerprint.anchor.timestamp_ms + 1))
    log.error("Kafka has truncated %s; going on from %d.", partition_log.partition, position)
    return _claim(database, row, position, _anchored(partition_log, position))


def _was_read_from(database: Database, partition_log: PartitionLog, row: StoredStream) -> bool:
    """Judge a position of the first release, which has no fingerprint, by what else was stored."""
    if row.position > partition_log.end:
        return False
    with database.read() as connection:
        audited = record_lookups.newest_of_stream(connection, row.id)
    message = partition_log.message_at(audited.position) if audited else None
    if audited and message and message.value:
        if message.value.strip() == audited.event:
            return True
        parts = [message.value, message.key or b"", *(value or b"" for _, value in message.headers)]
        has_id = any(audited.event_id.encode() in part for part in parts)
        if (
            not has_id
            and _SPELLED_ONE_WAY.fullmatch(audited.event_id)
            and message.value.startswith(b"{")
        ):
            return False
    # `arrival` is the newest timestamp in the last batch, which ended with this message.
    last = partition_log.message_at(row.position - 1)
    return not (last and last.value and row.arrival and last.timestamp / 1_000 > row.arrival)


def _first_position(partition_log: PartitionLog, start: Start) -> int:
    if start == "earliest":
        return NOWHERE
    if start == "latest":
        return partition_log.end
    return partition_log.offset_for_time(int(float(start) * 1_000))


def _create(
    database: Database,
    partition_log: PartitionLog,
    source: str,
    others: list[StoredStream],
    start: Start,
) -> Cursor:
    """Start a stream for a new log. `others` have its topic name and number, the newest first."""
    position = _first_position(partition_log, start)
    replaced = None
    for row in others:
        earlier = Fingerprint.decode(row.fingerprint) if row.fingerprint else None
        if earlier and earlier.cluster_id == partition_log.identity.cluster_id:
            log.warning("Kafka has recreated %s; reading it from its start.", source)
            replaced = row, earlier
            position = 0
            break
        if start == "latest" and _began_after(partition_log, row.arrival):
            # The stream has moved here. "latest" only skips what came before Skewlight did.
            position = NOWHERE
    # Stored at once: after a restart, "latest" would mean something later.
    fingerprint = _anchored(partition_log, position)
    part = partition_log.partition.partition
    with database.write() as connection:
        stream_id = streams.create(
            connection, source, part, position, fingerprint.encode(), activate=True
        )
        if stream_id is None:
            raise WriteConflict
        if replaced and replaced[1].high_watermark > replaced[0].position:
            # The old topic was deleted before all of it had been read.
            old_stream, old_log = replaced
            streams.record_gap(
                connection, old_stream.id, old_stream.position, old_log.high_watermark
            )
    return Cursor(stream_id, position, fingerprint)


def _began_after(partition_log: PartitionLog, moment: float) -> bool:
    first = partition_log.first_message()
    return bool(moment) and first is not None and first.timestamp / 1_000 > moment
