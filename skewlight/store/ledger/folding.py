"""Which parts to fold or merge next, and how their rows are cut into files.

A busy model gets files of one day each. A quiet model's days share a file, because a Parquet file
of a few hundred rows is mostly overhead.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from skewlight.store.ledger.parts import Part, days_of

#: The most memory that one file's rows take. This bounds folding's memory and an erasure's time.
_FILE_BYTES = 96 << 20
#: A file is small if it has fewer rows than this, and they take less memory than this.
_SMALL_ROWS = 50_000
_SMALL_BYTES = 24 << 20
#: Batches are folded once they take this much memory, or are this many, or one is this old.
_BATCHES_BYTES = 32 << 20
_BATCH_COUNT = 200
_BATCH_SECONDS = 300
#: Files are merged once this many are small, or this many of several days share one day.
_FILES_TO_MERGE = 8


def due(unsettled: Iterable[Part], now: float, final: bool) -> list[list[Part]]:
    """The parts to rewrite next: at most one group for each model version and kind.

    `final` says that the input has ended, so that nothing should wait for more.
    """
    by_series = defaultdict(list)
    for part in unsettled:
        by_series[part.model_id, part.kind].append(part)
    groups = [
        _due_batches(series, now, final) or _due_small_files(series, final) or _due_overlaps(series)
        for series in by_series.values()
    ]
    return [group for group in groups if group]


def _due_batches(series: Sequence[Part], now: float, final: bool) -> list[Part]:
    batches = [part for part in series if not part.is_file]
    is_due = (
        final
        or len(batches) >= _BATCH_COUNT
        or sum(batch.memory for batch in batches) >= _BATCHES_BYTES
        or any(batch.stored_at <= now - _BATCH_SECONDS for batch in batches)
    )
    # Each batch has a cost of its own, so very many are folded in several steps.
    return _within_memory(batches[: 10 * _BATCH_COUNT]) if is_due else []


def _due_small_files(series: Sequence[Part], final: bool) -> list[Part]:
    small_files = sorted((part for part in series if part.is_small), key=lambda part: part.earliest)
    chosen = _within_memory(small_files)
    is_due = len(chosen) > 1 and (final or len(small_files) >= _FILES_TO_MERGE)
    return chosen if is_due else []


def _due_overlaps(series: Sequence[Part]) -> list[Part]:
    """Late labels and unordered tables make files that span many days. Sort those out by day."""
    wide_files = [
        part
        for part in series
        if part.is_file and len(part.days) > 1 and part.memory <= _FILE_BYTES // 2
    ]
    if len(wide_files) < _FILES_TO_MERGE:
        return []
    days, file_counts = np.unique(
        np.concatenate([part.days for part in wide_files]), return_counts=True
    )
    if file_counts.max() < _FILES_TO_MERGE:
        return []
    crowded_day = days[file_counts.argmax()]
    return _within_memory([part for part in wide_files if crowded_day in part.days])


def _within_memory(candidates: Sequence[Part]) -> list[Part]:
    """The first parts that fit into memory together, and at least one."""
    totals = np.cumsum([part.memory for part in candidates])
    return list(candidates[: max(int((totals <= _FILE_BYTES).sum()), 1)])


def cut_into_files(table: pa.Table) -> Iterator[tuple[pa.Table, bool]]:
    """Yield each file's rows, in the order of their serials, and whether the file is small.

    Each file takes whole days until it is no longer small. So only the last one can be small.
    """
    enough_rows = min(_SMALL_ROWS, max(len(table) * _SMALL_BYTES // max(table.nbytes, 1), 1))
    _, day_of_row, rows_by_day = np.unique(days_of(table), return_inverse=True, return_counts=True)
    file_of_day = np.empty(len(rows_by_day), int)
    rows_by_file = [0]
    for day, rows in enumerate(rows_by_day.tolist()):
        if rows_by_file[-1] >= enough_rows:
            rows_by_file.append(0)
        rows_by_file[-1] += rows
        file_of_day[day] = len(rows_by_file) - 1
    order = np.lexsort((table["serial"].to_numpy(), file_of_day[day_of_row]))
    is_in_order = bool((np.diff(order) == 1).all())
    for start, end in pairwise([0, *np.cumsum(rows_by_file).tolist()]):
        file_rows = table[start:end] if is_in_order else table.take(order[start:end])
        yield file_rows, end - start < enough_rows
