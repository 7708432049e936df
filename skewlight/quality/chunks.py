"""Turning a scan of the ledger into large chunks, each read while the last is worked on."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

from skewlight.store.ledger import context

Chunk = TypeVar("Chunk")

#: Parts are stacked up to this size, since each tally has a fixed cost besides its rows.
_CHUNK_BYTES = 40 << 20


def stacked(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    return context.stacked(tables, _CHUNK_BYTES, lambda table: table.nbytes)


def read_ahead(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Decoding Parquet leaves the interpreter free, so another thread can do it meanwhile."""
    with ThreadPoolExecutor(1, thread_name_prefix="quality") as reader:
        upcoming = reader.submit(lambda: next(chunks, None))
        while (chunk := upcoming.result()) is not None:
            upcoming = reader.submit(lambda: next(chunks, None))
            yield chunk
