"""Puts a folder's files in the order of their events' times, since their names may be random.

The monitor takes events that come far behind the others for old ones. So some are sorted when they
are read: files that cover the same period, and tables that are not in order. So is a batch with
one time whose rows are ordered by a feature or by the score, since each part of it looks broken.
"""

import io
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skewlight.consumer import table_cells
from skewlight.consumer.sources import file_contents
from skewlight.consumer.sources.file_listing import SourceFile
from skewlight.consumer.sources.table_columns import CONTEXT_PREFIX, FEATURE_PREFIX, ColumnNames
from skewlight.consumer.sources.table_values import CellReader
from skewlight.schema.arrays import Array
from skewlight.schema.times import parse_time
from skewlight.tables.chunks import Chunk, csv_chunks, parquet_chunks

#: Rows that are at most this late are in good enough order, unless their table is about as short.
_TOLERATED_SECONDS = 600
#: This many first rows of Parquet show which of its columns holds the time.
_FIRST_ROWS = 100
#: The order among rows with one time matters if this share of rows have their neighbour's time.
_TIED_SHARE = 0.99


_EVENT_COLUMNS = frozenset({"the whole event"})


class EventHead(NamedTuple):
    id: str = ""
    time: float | None = None
    is_prediction: bool = False


class _EventFields(msgspec.Struct):
    id: str | int = ""
    time: str | float | None = None
    features: msgspec.Raw = msgspec.Raw()


def read_event(line: bytes) -> EventHead:
    """What decides a line's place in the order. Whatever is wrong with it is reported later."""
    try:
        event = msgspec.json.decode(line, type=_EventFields)
        time = None if event.time is None else parse_time(event.time)
    except (ValueError, RecursionError):
        return EventHead()
    return EventHead(str(event.id), time, bool(event.features))


@dataclass
class FileGroup:
    """Files that are read together. Without `needs_sorting` there is only one."""

    files: list[SourceFile]
    needs_sorting: bool = False
    #: The span of the rows' times. It is infinite if it cannot be told.
    earliest: float = math.inf
    latest: float = -math.inf
    #: Of predictions, the columns other than context. Only files that agree in these are merged.
    columns: frozenset[str] = field(default_factory=frozenset)

    @property
    def tolerance(self) -> float:
        return min(_TOLERATED_SECONDS, (self.latest - self.earliest) / 2)


def in_order(files: Sequence[SourceFile], names: ColumnNames) -> list[FileGroup]:
    """Files whose times cannot be told come last, in the order of their names."""
    singles = [_survey(file, names) for file in files]
    singles.sort(key=lambda single: (single.earliest, single.files[0].natural_order))
    groups = []
    last_by_columns: dict[frozenset[str], FileGroup] = {}
    for single in singles:
        last = last_by_columns.get(single.columns)
        if last and single.earliest <= last.latest - last.tolerance:
            last.files += single.files
            last.needs_sorting = True
            last.latest = max(last.latest, single.latest)
            continue
        groups.append(single)
        if single.columns:
            last_by_columns[single.columns] = single
    return groups


def seconds_of(times: pa.ChunkedArray) -> Array:
    """NaN where a row has no time that can be read."""
    return table_cells.read_seconds(table_cells.plain(times), table_cells.event_seconds)[0]


def _survey(file: SourceFile, names: ColumnNames) -> FileGroup:
    single = FileGroup([file])
    try:
        head = file_contents.read_head(file)
        file_format = file_contents.format_of(file.name, head)
        if file_format == "events":
            _survey_events(single, head)
        else:
            _survey_table(single, names, _chunks_with_times(file, names, file_format))
    except (*file_contents.CONTENT_ERRORS, OSError, LookupError, TypeError):
        # Whatever is wrong with the file is reported when its turn comes.
        pass
    return single


def _survey_events(single: FileGroup, head: bytes) -> None:
    """A log is taken to be in order, so its two ends give its span."""
    first = read_event(head.lstrip().partition(b"\n")[0])
    if first.time is None:
        return
    single.earliest = first.time
    with file_contents.unpacked(single.files[0]) as content:
        content.seek(max(content.seek(0, io.SEEK_END) - file_contents.HEAD_BYTES, 0))
        last_events = map(read_event, content.read().splitlines())
    if times := [event.time for event in last_events if event.is_prediction and event.time]:
        single.latest = max(first.time, *times)
        single.columns = _EVENT_COLUMNS


def _survey_table(single: FileGroup, names: ColumnNames, chunks: Iterator[Chunk]) -> None:
    cells = CellReader((), lambda name: None)
    partitions = single.files[0].partitions
    columns = None
    lateness = 0.0
    directions: dict[str, set[str]] = defaultdict(set)
    for chunk in chunks:
        named = names.named(chunk.table, partitions)
        table = cells.table({"time": named["time"]}, chunk.table.schema.metadata)
        seconds = seconds_of(table["time"])
        is_tied = np.diff(seconds) == 0
        if is_tied.sum() >= _TIED_SHARE * len(is_tied):
            for name, column in named.items():
                if name.startswith((FEATURE_PREFIX, "prediction")):
                    directions[name] |= _directions(column, is_tied)
        seconds = seconds[~np.isnan(seconds)]
        if not len(seconds):
            continue
        single.earliest = min(single.earliest, float(seconds.min()))
        if columns is None and names.holds_only_labels(named):
            return
        columns = columns or [name for name in named if not name.startswith(CONTEXT_PREFIX)]
        latest_so_far = np.maximum.accumulate(seconds).clip(min=single.latest)
        lateness = max(lateness, float((latest_so_far - seconds).max()))
        single.latest = float(latest_so_far[-1])
    if columns:
        single.columns = frozenset(columns)
        is_ordered_by_value = any(len(steps) == 1 for steps in directions.values())
        single.needs_sorting = lateness > single.tolerance or is_ordered_by_value


def _directions(column: pa.ChunkedArray, is_compared: Array) -> set[str]:
    """Whether a value is ever "less" or "greater" than the next, where `is_compared` is true."""
    values = table_cells.plain(column)
    with suppress(pa.ArrowException):
        values = values.cast(pa.float64())
    try:
        return {
            name
            for name in ("less", "greater")
            if pc.any(pc.call_function(name, [values[:-1], values[1:]]).filter(is_compared)).as_py()
        }
    except pa.ArrowException:
        return set()


def _chunks_with_times(
    file: SourceFile, names: ColumnNames, file_format: file_contents.Format
) -> Iterator[Chunk]:
    """The first chunk has all columns. The later ones may have only those that tell the order."""
    with file_contents.unpacked(file) as content:
        if file_format == "csv":
            survey = file_contents.survey(content, None, ())
            yield from csv_chunks(content, survey.encoding(file.name), survey.size)
            return
        for first in islice(parquet_chunks(content, most_rows=_FIRST_ROWS), 1):
            yield first
            times = names.named(first.table, file.partitions)["time"]
            wanted = [name for name in first.table.column_names if first.table[name].equals(times)]
            is_tied = np.diff(seconds_of(times)) == 0
            if wanted and is_tied.all():
                wanted += [
                    name
                    for name in first.table.column_names
                    if name not in wanted and len(_directions(first.table[name], is_tied)) < 2
                ]
            for chunk in parquet_chunks(content, first.end, columns=wanted or None):
                yield chunk.between(first.end, chunk.end)
