"""The events of a cell, one by one: each one's time, bins, scopes and segments, but not its id.

They are numpy arrays of records, with the fields that `event_type` lists. The monitor needs them
where a cell's counts are too coarse: to leave out old events, and to judge few events or a segment.
"""

import lz4.block
import numpy as np

from skewlight.schema.arrays import Array

#: A segment is told apart by this many bytes of its value. An absent value has none.
SEGMENT_BYTES = 64
SEGMENT_TYPE = f"S{SEGMENT_BYTES}"


def event_type(scopes: int, tracks: int, segment_fields: int) -> np.dtype[np.void]:
    return np.dtype(
        [
            ("time", "<f8"),
            ("bins", "u1", (tracks,)),
            ("scopes", "?", (scopes,)),
            ("segments", SEGMENT_TYPE, (segment_fields,)),
        ]
    )


def pack(events: Array) -> bytes:
    return bytes(lz4.block.compress(events.tobytes()))


def unpack(blob: bytes | None, dtype: np.dtype[np.void], count: int) -> Array:
    """The `count` events of a cell. It is empty for a cell that an earlier release began."""
    content = lz4.block.decompress(blob) if blob else b""
    return np.frombuffer(content if len(content) == count * dtype.itemsize else b"", dtype)


def concatenate(parts: list[Array], dtype: np.dtype[np.void]) -> Array:
    """Joining the bytes is several times as fast as numpy's way, which goes field by field."""
    return np.frombuffer(b"".join(part.tobytes() for part in parts), dtype)
