"""Confluent's framing: a zero byte and a four-byte schema id before the message."""

from skewlight.consumer.refusals import Refused

#: The Kafka header that may hold the schema id, in place of the frame.
SCHEMA_HEADER = "__value_schema_id"
FRAME_BYTES = 5
_LONGEST_PATH = 100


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
        return message[FRAME_BYTES:]
    offset = FRAME_BYTES + 1
    for _ in range(min(message[FRAME_BYTES] // 2, _LONGEST_PATH)):
        while message[offset] & 0x80:
            offset += 1
        offset += 1
    return message[offset:]
