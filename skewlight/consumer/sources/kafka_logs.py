"""Tells one Kafka partition's log from another that has the same topic name and number.

An offset means something only in the log that it was read from. The topic may have been recreated
since, or the address may lead to another cluster. Ids do not settle this: clusters may share an id,
and older brokers have no topic ids. So the main evidence is the last message that was read, which
is called the anchor. If the log still has the anchor at its offset, it is the same log.
"""

from typing import Any

import msgspec
import xxhash
from kafka import KafkaConsumer, TopicPartition
from kafka.errors import KafkaTimeoutError

from skewlight.schema.clock import Clock

#: How long the probe waits for a broker. Polling stands still meanwhile, so this is short.
_TIMEOUT_SECONDS = 5
#: The probe joins no group, and fetches little at a time.
_PROBE_SETTINGS = {
    "group_id": None,
    "group_instance_id": None,
    # Messages of open transactions count as evidence too, and nothing waits for them.
    "isolation_level": "read_uncommitted",
    "fetch_min_bytes": 1,
    "fetch_max_wait_ms": 5,
    "max_partition_fetch_bytes": 1 << 16,
}


class MessageFingerprint(msgspec.Struct, frozen=True):
    """A message that was read, by which its log can be recognised."""

    offset: int
    timestamp_ms: int
    digest: str

    @classmethod
    def of(cls, record: Any) -> "MessageFingerprint":
        content = record.timestamp, record.key, record.headers, record.value
        digest = xxhash.xxh3_128_hexdigest(msgspec.msgpack.encode(content))
        return cls(record.offset, record.timestamp or 0, digest)


class Fingerprint(msgspec.Struct, frozen=True):
    """What is stored with a position, to say which log it belongs to."""

    cluster_id: str
    #: Empty before Kafka 2.8.
    topic_id: str
    #: The last message that was read.
    anchor: MessageFingerprint | None = None
    #: The log's end when the anchor was read.
    high_watermark: int = 0

    def moved_to(self, identity: "Fingerprint") -> "Fingerprint":
        """The same anchor, with the cluster's and the topic's ids taken from `identity`."""
        return Fingerprint(identity.cluster_id, identity.topic_id, self.anchor, self.high_watermark)

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def decode(cls, text: str) -> "Fingerprint":
        return msgspec.json.decode(text, type=cls)


class LogProbe:
    """Looks at single messages through a consumer of its own, outside the consumer group."""

    def __init__(self, settings: dict[str, Any], clock: Clock):
        self._clock = clock
        self._consumer = KafkaConsumer(**settings | _PROBE_SETTINGS)

    def close(self) -> None:
        self._consumer.close(timeout_ms=1_000)

    def look_at(self, partition: TopicPartition) -> "PartitionLog":
        return PartitionLog(self._consumer, partition, self._clock)


class PartitionLog:
    """One partition's log as it is now. It is valid until the probe looks at another one."""

    def __init__(self, consumer: KafkaConsumer, partition: TopicPartition, clock: Clock):
        self.partition = partition
        self._clock = clock
        self._consumer = consumer
        consumer.assign([partition])
        timeout_ms = 1_000 * _TIMEOUT_SECONDS
        self.beginning = int(consumer.beginning_offsets([partition], timeout_ms)[partition])
        self.end = int(consumer.end_offsets([partition], timeout_ms)[partition])
        self.identity = self._read_identity()

    def _read_identity(self) -> Fingerprint:
        # kafka-python's consumer has no public way to these ids.
        cluster = self._consumer._cluster
        topic_id = cluster.topic_id(self.partition.topic)
        return Fingerprint(cluster.cluster_id or "", str(topic_id or ""))

    def first_message(self, offset: int = 0) -> Any:
        """The first message at this offset or after it, or None."""
        consumer = self._consumer
        deadline = self._clock.monotonic() + _TIMEOUT_SECONDS
        consumer.seek(self.partition, max(offset, self.beginning))
        while (consumer.position(self.partition, timeout_ms=100) or 0) < self.end:
            if records := consumer.poll(timeout_ms=20, max_records=1):
                return records[self.partition][0]
            if self._clock.monotonic() > deadline:
                raise KafkaTimeoutError(f"No answer from {self.partition}.")
        return None

    def message_at(self, offset: int) -> Any:
        """The message at exactly this offset.

        None if retention or compaction has removed it, or the offset holds a transaction's marker.
        """
        record = self.first_message(offset) if offset >= self.beginning else None
        return record if record is not None and record.offset == offset else None

    def offset_for_time(self, timestamp_ms: int) -> int:
        """The offset of the first message from this time on, or else the end."""
        answers = self._consumer.offsets_for_times({self.partition: timestamp_ms})
        answer = answers[self.partition]
        return self.end if answer is None else int(answer.offset)

    def has_topic_id_of(self, fingerprint: Fingerprint) -> bool:
        return bool(fingerprint.topic_id) and fingerprint.topic_id == self.identity.topic_id

    def has_anchor(self, fingerprint: Fingerprint) -> bool | None:
        """Whether the anchor's offset holds the anchor. None if it holds no message."""
        anchor = fingerprint.anchor
        record = self.message_at(anchor.offset) if anchor else None
        return None if record is None else MessageFingerprint.of(record) == anchor

    def may_continue(self, fingerprint: Fingerprint, position: int) -> bool:
        """Whether all other evidence puts `position` in this log. Used when the anchor is gone."""
        if position > self.end:
            return False
        if fingerprint.topic_id and self.identity.topic_id:
            return self.has_topic_id_of(fingerprint)
        if fingerprint.cluster_id != self.identity.cluster_id:
            return False
        anchor = fingerprint.anchor
        if anchor is None or self.beginning > anchor.offset:
            return True
        # Compaction may have removed the anchor. If so, earlier offsets hold no later messages.
        oldest = self.first_message()
        return bool(
            oldest is None
            or oldest.offset > anchor.offset
            or oldest.timestamp <= anchor.timestamp_ms
        )

    def continues(self, fingerprint: Fingerprint, position: int) -> bool:
        """Whether reading may go on from `position`. The probe's cached ids may be out of date."""
        has_anchor = self.has_anchor(fingerprint)
        if has_anchor is not None:
            return has_anchor
        if self.beginning < position - 1:
            # Stale ids could make the consumer skip messages here, so fetch the ids again.
            self._consumer.topics()
            self.identity = self._read_identity()
        return self.may_continue(fingerprint, position)
