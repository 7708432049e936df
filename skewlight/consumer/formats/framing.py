"""Confluent's wire format, which puts a zero byte and a four-byte schema id before a message."""

from skewlight.consumer.refusals import Refused

#: The Kafka header that may hold the schema id, in place of the frame.
SCHEMA_HEADER = "__value_schema_id"
#: The zero byte and the schema id.
FRAME_BYTES = 5
#: A real path has a few indexes. The limit keeps a damaged count from causing a long loop.
_LONGEST_PATH = 100
#: This bit is set in every byte of a varint but the last.
_CONTINUATION_BIT = 0x80


class ProtobufSchema(Refused):
    """The message is framed like Avro, but its schema is for protobuf."""


def without_protobuf_frame(message: bytes) -> bytes:
    """The message itself, whether or not it is framed. Neither protobuf nor JSON begins with 0.

    After the schema id comes the path to the message's type within the schema: a count and that
    many indexes, each a zigzag varint. The count 0 is short for the schema's first type.
    """
    if message[:1] != b"\0" or len(message) <= FRAME_BYTES:
        return message
    if message[FRAME_BYTES : FRAME_BYTES + 1] == b"{":
        # Framed JSON has no path.
        return message[FRAME_BYTES:]
    offset = FRAME_BYTES + 1
    # Zigzag encoding doubles a number that is not negative.
    for _ in range(min(message[FRAME_BYTES] // 2, _LONGEST_PATH)):
        while message[offset] & _CONTINUATION_BIT:
            offset += 1
        offset += 1
    return message[offset:]
