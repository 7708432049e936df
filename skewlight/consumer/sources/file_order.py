"""Puts a folder's files in the order of their first events, since their names may be random."""

import io
import math
from collections.abc import Sequence

import msgspec
import pyarrow as pa

from skewlight.consumer.sources import file_contents
from skewlight.consumer.sources.file_listing import SourceFile
from skewlight.consumer.sources.table_columns import ColumnNames
from skewlight.schema.times import parse_time
from skewlight.tables.chunks import csv_chunks, parquet_chunks
from skewlight.tables.reading import detect_encoding
from skewlight.tables.time_columns import to_times

#: A file's time is the earliest among this many first rows.
_ROWS_TO_READ = 100


def in_order(files: Sequence[SourceFile], names: ColumnNames) -> list[SourceFile]:
    """Files whose first time cannot be told come last, in the order of their names."""
    if len(files) < 2:
        return list(files)
    return sorted(files, key=lambda file: (_first_time(file, names), file.natural_order))


def _first_time(file: SourceFile, names: ColumnNames) -> float:
    try:
        head = file_contents.read_head(file)
        file_format = file_contents.format_of(file.name, head)
        if file_format == "events":
            return parse_time(msgspec.json.decode(head.lstrip().partition(b"\n")[0])["time"])
        if file_format == "parquet":
            with file_contents.unpacked(file) as content:
                chunk = next(parquet_chunks(content, most_rows=_ROWS_TO_READ))
        else:
            lines = b"".join(head.splitlines(keepends=True)[:_ROWS_TO_READ])
            encoding = detect_encoding(lines, file.name).encoding
            chunk = next(csv_chunks(io.BytesIO(lines), encoding, len(lines)))
        first_times = names.named(chunk.table, file.partitions)["time"]
        return float(to_times(pa.table({"time": first_times}), "time").min())
    except (*file_contents.CONTENT_ERRORS, OSError, LookupError, TypeError, StopIteration):
        # Whatever is wrong with the file is reported when its turn comes.
        return math.inf
