"""Counting every event's bins into cells.

Where a cell ends depends on its stream's events alone, never on how they were batched, so a
replay gives the same cells, and from them the same alerts.
"""

from bisect import bisect_left
from itertools import pairwise

import numpy as np

from skewlight.schema.base import Array
from skewlight.stats.bins import BINS
from skewlight.stats.constants import BLOCK_EVENTS
from skewlight.store import stream_cells
from skewlight.store.blobs import CELL_COUNTS, pack_counts, unpack_counts
from skewlight.store.database import Transaction, clock_of

_TICK_SECONDS = 60
#: Times further ahead of the wall clock than this do not move a stream's clock.
_FUTURE_SECONDS = 3600


def add_to_cells(
    connection: Transaction,
    model_id: int,
    stream_id: int,
    bins: Array,
    scopes: Array,
    times: Array,
    partitions: int,
) -> Array:
    """Count events into a model's cells for one stream. Returns the cell of each event.

    A cell closes when it is full. Among many partitions that could take long, so it also closes
    at the turn of a minute once it has its partition's part of a block.
    """
    last = stream_cells.newest(connection, model_id, stream_id)
    sequence, clock = (last.sequence + last.closed, last.clock) if last else (0, 0.0)
    held = np.frombuffer(last.times if last else b"", "<f8")
    times = np.concatenate([held, times])
    now = clock_of(connection).now()
    turns = np.r_[
        np.flatnonzero(np.diff(times // _TICK_SECONDS)) + 2, len(times) + BLOCK_EVENTS
    ].tolist()
    least = -(-BLOCK_EVENTS // partitions)
    bounds = [0]
    while bounds[-1] < len(times):
        turn = turns[bisect_left(turns, bounds[-1] + max(least, 2))]
        bounds.append(min(bounds[-1] + BLOCK_EVENTS, turn))
    cell_of_event = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))[: len(times)]
    # Quantiles, so that a few stray times move nothing.
    ordered = times[np.lexsort((times, cell_of_event))].tolist()
    cell_of_event = cell_of_event[len(held) :]
    counts = _count_by_cell(bins, scopes, cell_of_event, len(bounds) - 1)
    if last and len(held):
        counts[0] += unpack_counts(last.counts, CELL_COUNTS, counts.shape[1:]).astype(CELL_COUNTS)
    rows = []
    for cell, (start, end) in enumerate(pairwise(bounds)):
        closed, size = end <= len(times), min(end, len(times)) - start
        median = ordered[start + size // 2]
        if closed and median < now + _FUTURE_SECONDS:
            clock = max(clock, median)
        row = stream_cells.StreamCell(
            model_id=model_id,
            stream_id=stream_id,
            sequence=sequence + cell,
            events=size,
            counts=pack_counts(counts[cell], CELL_COUNTS),
            times=b"" if closed else times[start:].astype("<f8").tobytes(),
            closed=closed,
            earliest=ordered[start + size // 20],
            latest=ordered[start + size - 1 - size // 20],
            clock=clock,
            stored_at=now,
        )
        rows.append(row)
    stream_cells.save(connection, rows)
    return sequence + cell_of_event


def _count_by_cell(bins: Array, scopes: Array, cell_of_event: Array, count: int) -> Array:
    """Shape (cells, scopes, tracks, BINS)."""
    tracks = bins.shape[1]
    counts = np.empty((count, len(scopes), tracks, BINS), CELL_COUNTS)
    slots = (cell_of_event[:, None] * tracks + np.arange(tracks)) * BINS + bins
    for scope, inside in enumerate(scopes):
        counted = np.bincount(slots[inside].ravel(), minlength=count * tracks * BINS)
        counts[:, scope] = counted.reshape(count, tracks, BINS)
    return counts
