"""Turning arrays into bytes for the database, and back. A `dtype` fixes the stored form."""

from collections.abc import Iterable

import lz4.block
import numpy as np

from skewlight.schema.arrays import Array

#: A cell holds at most 250 events, so a byte holds each count.
CELL_COUNTS = "u1"
#: Running totals count all events so far.
TOTAL_COUNTS = "<i8"


def pack_counts(counts: Array, dtype: str) -> bytes:
    return bytes(lz4.block.compress(counts.astype(dtype).tobytes()))


def unpack_counts(blob: bytes, dtype: str, shape: tuple[int, ...]) -> Array:
    return np.frombuffer(lz4.block.decompress(blob), dtype).reshape(shape).astype(np.int64)


def pack_rows(array: Array, dtype: str = "<f4") -> list[bytes]:
    """One blob for each row."""
    whole = array.astype(dtype).tobytes()
    count = len(array)
    size = len(whole) // max(count, 1)
    return [whole[row * size : (row + 1) * size] for row in range(count)]


def unpack_rows(blobs: Iterable[bytes], shape: tuple[int, ...], dtype: str = "<f4") -> Array:
    """`shape` is that of one row."""
    return np.frombuffer(b"".join(blobs), dtype).reshape(-1, *shape)
