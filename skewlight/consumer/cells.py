"""Counting every event's bins into cells.

Where a cell ends depends on its stream's events alone, never on how they were batched, so a
replay gives the same cells, and from them the same alerts.
"""

import time
from typing import Any

import numpy as np
import sqlalchemy as sa

from skewlight.audit.blobs import CELL_COUNTS, pack_counts, unpack_counts
from skewlight.audit.database import upsert
from skewlight.audit.tables import cells
from skewlight.schema.base import Array
from skewlight.stats import bins as binning
from skewlight.stats.tolerances import BLOCK_EVENTS

_TICK_SECONDS = 60
#: Times further ahead of the wall clock than this do not move a stream's clock.
_FUTURE_SECONDS = 3600


def add_to_cells(
    connection: sa.Connection,
    key: dict[str, int],
    bins: Array,
    scopes: Array,
    times: Array,
    partitions: int,
) -> Array:
    """Count events into a model's cells for one stream. Returns the cell of each event.

    A cell closes when it is full. Among many partitions that could take long, so it also closes
    at the turn of a minute once it has its partition's part of a block.
    """
    newest = sa.select(cells).filter_by(**key).order_by(cells.c.sequence.desc()).limit(1)
    last = connection.execute(newest).first()
    sequence, clock = (last.sequence + last.closed, last.clock) if last else (0, 0.0)
    held = np.frombuffer(last.times if last else b"", "<f8")
    times, now = np.concatenate([held, times]), time.time()
    turns = np.r_[np.flatnonzero(np.diff(times // _TICK_SECONDS)) + 2, len(times) + BLOCK_EVENTS]
    least = -(-BLOCK_EVENTS // partitions)
    rows: list[dict[str, Any]] = []
    sequences, start = np.empty(len(bins), int), 0
    while start < len(times):
        end = min(start + BLOCK_EVENTS, int(turns[np.searchsorted(turns, start + max(least, 2))]))
        new = slice(max(start - len(held), 0), end - len(held))
        counts = np.array([binning.count(bins[new][inside]) for inside in scopes[:, new]])
        if last and start < len(held):
            counts += unpack_counts(last.counts, CELL_COUNTS, counts.shape)
        # Quantiles, so that a few stray times move nothing.
        own = np.sort(times[start:end])
        earliest, median, latest = own[
            [len(own) // 20, len(own) // 2, -1 - len(own) // 20]
        ].tolist()
        closed = end <= len(times)
        if closed and median < now + _FUTURE_SECONDS:
            clock = max(clock, median)
        row = {"sequence": sequence, "events": len(own), "closed": closed, "stored_at": now}
        row |= {"earliest": earliest, "latest": latest, "clock": clock}
        kept = b"" if closed else times[start:].astype("<f8").tobytes()
        rows.append(key | row | {"counts": pack_counts(counts, CELL_COUNTS), "times": kept})
        sequences[new] = sequence
        start, sequence = end, sequence + 1
    upsert(connection, cells, rows)
    return sequences
