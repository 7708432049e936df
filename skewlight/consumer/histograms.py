"""Counts events into histograms, which the monitor compares with the reference.

A stream's events are divided into cells. A cell is a run of consecutive events, stored as one row
with their histograms. Where a cell ends depends only on the events, never on how they were
batched. A replay therefore gives the same cells, and the same alerts.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from skewlight.schema.arrays import Array
from skewlight.stats.bins import BINS
from skewlight.stats.constants import BLOCK_EVENTS
from skewlight.store import binned_events, stream_cells
from skewlight.store.blobs import CELL_COUNTS, TOTAL_COUNTS, pack_counts, unpack_counts
from skewlight.store.database import Transaction, clock_of

#: A cell that is not full may close when the events' time enters a new minute.
_TICK_SECONDS = 60
#: Times further ahead of the wall clock than this do not move a stream's clock.
_FUTURE_SECONDS = 3600
#: A cell's time span leaves out one in this many events at each end, to ignore stray times.
_TRIM_ONE_IN = 20
#: An open cell stores the times of its events as little-endian doubles.
_TIMES_DTYPE = "<f8"


def add_to_cells(
    connection: Transaction,
    model_id: int,
    stream_id: int,
    bins: Array,
    scopes: Array,
    times: Array,
    partitions: int,
    segments: Sequence[Array] = (),
) -> Array:
    """Count events into a model's cells for one stream. Returns each event's cell number.

    `bins` has shape (events, tracks): each event's bin in each histogram. `scopes` has shape
    (scopes, events): which events belong to each subset that is counted. `times` is (events,).
    `segments` is what `segments.segment_values` gives for these events.
    """
    events = _as_records(bins, scopes, times, segments)
    now = clock_of(connection).now()
    newest = stream_cells.newest(connection, model_id, stream_id)
    first_sequence = 0
    stream_clock = 0.0
    if newest:
        first_sequence = newest.sequence + 1 if newest.closed else newest.sequence
        stream_clock = newest.clock
    else:
        # Until another stream begins, a file that has ended may still grow and fill its last cell.
        stream_cells.close_ended(connection, model_id, latest_clock=now + _FUTURE_SECONDS)
    # If the newest cell is still open, the new events continue it.
    open_times = np.frombuffer(newest.times if newest else b"", _TIMES_DTYPE)
    times = np.concatenate([open_times, times])
    bounds = _cell_bounds(times, partitions)
    cell_count = len(bounds) - 1
    cell_of_event = np.repeat(np.arange(cell_count), np.diff(bounds))[: len(times)]
    times_sorted_in_cell = times[np.lexsort((times, cell_of_event))].tolist()
    cell_of_new_event = cell_of_event[len(open_times) :]
    counts = _count_by_cell(bins, scopes, cell_of_new_event, cell_count)
    if newest and len(open_times):
        counts[0] += unpack_counts(newest.counts, CELL_COUNTS, counts.shape[1:]).astype(CELL_COUNTS)
        open_events = binned_events.unpack(newest.binned, events.dtype, len(open_times))
        events = binned_events.concatenate([open_events, events], events.dtype)
    # An open cell of an earlier release has no binned events, so the first ones may be lacking.
    lacking = len(times) - len(events)

    cells = []
    for index, (start, end) in enumerate(pairwise(bounds)):
        closed = end <= len(times)
        size = min(end, len(times)) - start
        sorted_times = times_sorted_in_cell[start : start + size]
        median_time = sorted_times[size // 2]
        if closed and median_time < now + _FUTURE_SECONDS:
            stream_clock = max(stream_clock, median_time)
        earliest, latest = time_span(sorted_times)
        cell = stream_cells.StreamCell(
            model_id=model_id,
            stream_id=stream_id,
            sequence=first_sequence + index,
            events=size,
            counts=pack_counts(counts[index], CELL_COUNTS),
            times=b"" if closed else times[start:].astype(_TIMES_DTYPE).tobytes(),
            closed=closed,
            earliest=earliest,
            latest=latest,
            clock=stream_clock,
            stored_at=now,
            binned=binned_events.pack(events[max(start - lacking, 0) : end - lacking]),
        )
        cells.append(cell)
    stream_cells.save(connection, cells)
    return first_sequence + cell_of_new_event


def time_span(sorted_times: Sequence[float]) -> tuple[float, float]:
    """The earliest and the latest of a cell's times, without a few stray ones at each end."""
    trimmed = len(sorted_times) // _TRIM_ONE_IN
    return sorted_times[trimmed], sorted_times[-1 - trimmed]


def count_events(events: Array) -> Array:
    """The histograms of binned events, shape (scopes, tracks, BINS)."""
    one_cell = np.zeros(len(events), int)
    counts: Array = _count_by_cell(events["bins"], events["scopes"].T, one_cell, 1, TOTAL_COUNTS)[0]
    return counts


def _as_records(bins: Array, scopes: Array, times: Array, segments: Sequence[Array]) -> Array:
    dtype = binned_events.event_type(len(scopes), bins.shape[1], len(segments))
    events = np.empty(len(times), dtype)
    events["time"] = times
    events["bins"] = bins
    events["scopes"] = scopes.T
    for field, values in enumerate(segments):
        events["segments"][:, field] = values
    return events


def _cell_bounds(times: Array, partitions: int) -> list[int]:
    """Where each cell starts, and then where the last one ends. An open cell ends past the events.

    A cell closes when it has BLOCK_EVENTS events. With many partitions that could take long. So a
    cell also closes with the first event of a new minute, if it has its partition's share of them.
    """
    # Difference i compares events i and i + 1. A cell that includes event i + 1 ends at i + 2.
    early_ends = (np.flatnonzero(np.diff(times // _TICK_SECONDS)) + 2).tolist()
    # This last entry is never the minimum below. It only makes every search succeed.
    early_ends.append(len(times) + BLOCK_EVENTS)
    fewest_events = max(math.ceil(BLOCK_EVENTS / partitions), 2)
    bounds = [0]
    while bounds[-1] < len(times):
        start = bounds[-1]
        early_end = early_ends[bisect_left(early_ends, start + fewest_events)]
        bounds.append(min(start + BLOCK_EVENTS, early_end))
    return bounds


def _count_by_cell(
    bins: Array, scopes: Array, cell_of_event: Array, cell_count: int, dtype: str = CELL_COUNTS
) -> Array:
    """The histograms of each cell, shape (cells, scopes, tracks, BINS)."""
    tracks = bins.shape[1]
    counts = np.empty((cell_count, len(scopes), tracks, BINS), dtype)
    flat_indexes = (cell_of_event[:, None] * tracks + np.arange(tracks)) * BINS + bins
    for scope, is_in_scope in enumerate(scopes):
        flat_counts = np.bincount(
            flat_indexes[is_in_scope].ravel(), minlength=cell_count * tracks * BINS
        )
        counts[:, scope] = flat_counts.reshape(cell_count, tracks, BINS)
    return counts
