"""Arrays as stored bytes."""

from collections.abc import Iterable

import lz4.block
import numpy as np

from skewlight.schema.base import Array


def pack_counts(counts: Array, dtype: str) -> bytes:
    return bytes(lz4.block.compress(counts.astype(dtype).tobytes()))


def unpack_counts(blob: bytes, dtype: str, shape: tuple[int, ...]) -> Array:
    return np.frombuffer(lz4.block.decompress(blob), dtype).reshape(shape).astype(np.int64)


def pack_rows(array: Array, dtype: str = "<f4") -> list[bytes]:
    """One blob for each row."""
    whole, count = array.astype(dtype).tobytes(), len(array)
    size = len(whole) // max(count, 1)
    return [whole[row * size : (row + 1) * size] for row in range(count)]


def unpack_rows(blobs: Iterable[bytes], shape: tuple[int, ...], dtype: str = "<f4") -> Array:
    """`shape` is that of one row."""
    return np.frombuffer(b"".join(blobs), dtype).reshape(-1, *shape)


#: A cell holds at most 250 events; a checkpoint holds all of them.
CELL_COUNTS, TOTAL_COUNTS = "u1", "<i8"
