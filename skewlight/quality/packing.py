"""Storing the dataclasses of this package, with their arrays, as compressed bytes."""

from functools import cache
from typing import Any, TypeVar

import lz4.frame
import msgspec
import numpy as np

Packed = TypeVar("Packed")

#: Raise this when a packed class changes. What was stored before is then made again.
PACKING_FORMAT = 2


def pack(value: Any) -> bytes:
    content = msgspec.msgpack.encode(value, enc_hook=_from_numpy)
    return bytes([PACKING_FORMAT]) + lz4.frame.compress(content)


def unpack(packed: bytes, kind: type[Packed]) -> Packed | None:
    """None if another release of Skewlight packed it. The arrays are read-only."""
    if packed[0] != PACKING_FORMAT:
        return None
    return _decoder(kind).decode(lz4.frame.decompress(memoryview(packed)[1:]))  # type: ignore[arg-type]


@cache
def _decoder(kind: type) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind, dec_hook=_to_array)


def _from_numpy(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return value.dtype.str, value.shape, value.tobytes()


def _to_array(kind: type, stored: Any) -> Any:
    dtype, shape, content = stored
    return np.frombuffer(content, dtype).reshape(shape)
