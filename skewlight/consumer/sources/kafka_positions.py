"""Finds the stored position that belongs to a partition's log, or starts a new stream for it.

The first log of a topic has the source name `kafka:TOPIC`. Further ones, on other clusters or
after the topic was recreated, are `kafka:TOPIC#2` and so on. `kafka_logs.py` explains how a log is
recognised.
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
_ID_WITHOUT_ESCAPES = re.compile(r"[\w.:-]+", re.ASCII)


@dataclass
class Cursor:
    """Where reading stands in one log."""

    stream: int
    #: Where the next batch starts.
    position: int
    fingerprint: Fingerprint


def open_cursor(database: Database, partition_log: PartitionLog, start: Start) -> Cursor:
    """Where to read the log from. The evidence is tried from the strongest to the weakest.

    Raises WriteConflict if another consumer changes the partition's streams meanwhile.
    """
    partition = partition_log.partition
    name = f"kafka:{partition.topic}"
    with database.read() as connection:
        known_streams = streams.of_partition(connection, name, partition.partition)
    fingerprinted = [
        (stream, Fingerprint.decode(stream.fingerprint))
        for stream in known_streams
        if stream.fingerprint
    ]
    identity = partition_log.identity

    # 1. The log still has the last message that a stream read.
    unproven = []
    for stream, fingerprint in fingerprinted:
        has_anchor = partition_log.has_anchor(fingerprint)
        if has_anchor:
            # An exact copy on another cluster goes on from here as well.
            return _claim(database, stream, stream.position, fingerprint.moved_to(identity))
        if has_anchor is None:
            unproven.append((stream, fingerprint))
    # 2. That message is gone, but the ids and the log's length fit.
    for stream, fingerprint in unproven:
        if partition_log.may_continue(fingerprint, stream.position):
            return _claim(database, stream, stream.position, fingerprint.moved_to(identity))
    # 3. The topic is the same, but its messages are not: it was truncated.
    for stream, fingerprint in fingerprinted:
        if partition_log.has_topic_id_of(fingerprint):
            return _resume_truncated(database, partition_log, stream, fingerprint)
    # 4. A stream of the first release, which stored no fingerprints, fits the log.
    for stream in known_streams:
        if not stream.fingerprint and _was_read_from(database, partition_log, stream):
            if stream.position == NOWHERE:
                return _claim(database, stream, _first_position(partition_log, start), identity)
            return _claim(
                database, stream, stream.position, _fingerprint_at(partition_log, stream.position)
            )
    source = f"{name}#{len(known_streams) + 1}" if known_streams else name
    return _create_stream(database, partition_log, source, known_streams, start)


def _claim(
    database: Database, stream: StoredStream, position: int, fingerprint: Fingerprint
) -> Cursor:
    """Store the position and the fingerprint, and mark the stream as active.

    The monitor's windows wait for every active stream.
    """
    with database.write() as connection:
        if not streams.reposition(
            connection, stream, position, fingerprint.encode(), activate=True
        ):
            raise WriteConflict
        if position < stream.position:
            streams.record_gap(connection, stream.id, stream.position, position)
    return Cursor(stream.id, position, fingerprint)


def _fingerprint_at(partition_log: PartitionLog, position: int) -> Fingerprint:
    """The fingerprint for a position that was chosen rather than reached by reading."""
    # A transaction's marker may lie between the last message and the position.
    record = partition_log.message_at(position - 1) or partition_log.message_at(position - 2)
    return replace(partition_log.identity, anchor=MessageFingerprint.of(record) if record else None)


def _resume_truncated(
    database: Database, partition_log: PartitionLog, stream: StoredStream, fingerprint: Fingerprint
) -> Cursor:
    """Go on in a topic that has lost its last messages, as after an unclean leader election."""
    position = min(stream.position, partition_log.end)
    if fingerprint.anchor:
        position = min(position, partition_log.offset_for_time(fingerprint.anchor.timestamp_ms + 1))
    log.error("Kafka has truncated %s; going on from %d.", partition_log.partition, position)
    return _claim(database, stream, position, _fingerprint_at(partition_log, position))


def _was_read_from(database: Database, partition_log: PartitionLog, stream: StoredStream) -> bool:
    """Whether a stream without a fingerprint fits this log, judged by its newest record."""
    if stream.position > partition_log.end:
        return False
    with database.read() as connection:
        newest_record = record_lookups.newest_of_stream(connection, stream.id)
    message = partition_log.message_at(newest_record.position) if newest_record else None
    if newest_record and message and message.value:
        if message.value.strip() == newest_record.event:
            return True
        # A translated message differs from its record, but plain JSON must still hold the id.
        parts = [message.value, message.key or b"", *(value or b"" for _, value in message.headers)]
        has_id = any(newest_record.event_id.encode() in part for part in parts)
        if (
            not has_id
            and _ID_WITHOUT_ESCAPES.fullmatch(newest_record.event_id)
            and message.value.startswith(b"{")
        ):
            return False
    # `arrival` is the newest timestamp in the last batch, which ended with this message.
    last_message = partition_log.message_at(stream.position - 1)
    if not last_message or not last_message.value or not stream.arrival:
        return True
    return bool(last_message.timestamp / 1_000 <= stream.arrival)


def _first_position(partition_log: PartitionLog, start: Start) -> int:
    """Where the option --start says to begin."""
    if start == "earliest":
        return NOWHERE
    if start == "latest":
        return partition_log.end
    return partition_log.offset_for_time(int(float(start) * 1_000))


def _create_stream(
    database: Database,
    partition_log: PartitionLog,
    source: str,
    known_streams: list[StoredStream],
    start: Start,
) -> Cursor:
    """Start a stream for a new log.

    `known_streams` are those with the same topic name and partition number, the newest first.
    """
    position = _first_position(partition_log, start)
    replaced_stream = None
    replaced_log_end = 0
    for stream in known_streams:
        earlier = Fingerprint.decode(stream.fingerprint) if stream.fingerprint else None
        if earlier and earlier.cluster_id == partition_log.identity.cluster_id:
            log.warning("Kafka has recreated %s; reading it from its start.", source)
            replaced_stream = stream
            replaced_log_end = earlier.high_watermark
            position = 0
            break
        if start == "latest" and _began_after(partition_log, stream.arrival):
            # The traffic has moved to this cluster. "latest" skips only the messages from before
            # Skewlight's first run, and this log has none of those.
            position = NOWHERE
    # Stored at once: after a restart, "latest" would mean something later.
    fingerprint = _fingerprint_at(partition_log, position)
    part = partition_log.partition.partition
    with database.write() as connection:
        stream_id = streams.create(
            connection, source, part, position, fingerprint.encode(), activate=True
        )
        if stream_id is None:
            raise WriteConflict
        if replaced_stream and replaced_log_end > replaced_stream.position:
            # The old topic was deleted before all of it had been read.
            streams.record_gap(
                connection, replaced_stream.id, replaced_stream.position, replaced_log_end
            )
    return Cursor(stream_id, position, fingerprint)


def _began_after(partition_log: PartitionLog, moment: float) -> bool:
    """Whether the log's first message is later than `moment`. A moment of 0 means unknown."""
    first_message = partition_log.first_message()
    return bool(moment) and first_message is not None and first_message.timestamp / 1_000 > moment
