"""Reads predictions or labels from one Parquet or CSV file, a chunk of columns at a time.

As with a file of events, each model has its own position, and the file is known by its content.
A stream's fingerprint is the size and the digest of the content that it reads. A CSV that has grown
still begins with that content, so reading goes on where it stopped.
"""

import gzip
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cache
from typing import BinaryIO, NamedTuple

import msgspec
import numpy as np
import pyarrow.compute as pc
import xxhash

from skewlight.bundle.bundle import Bundle
from skewlight.consumer.sources import file_contents, file_positions
from skewlight.consumer.sources.base import Batch
from skewlight.consumer.sources.file_contents import Survey
from skewlight.consumer.sources.file_listing import SourceFile
from skewlight.consumer.sources.file_positions import FileMatch, FilePositions
from skewlight.consumer.sources.table_columns import ColumnNames
from skewlight.consumer.sources.table_values import CellReader
from skewlight.schema.errors import SkewlightError
from skewlight.store.database import Database
from skewlight.store.streams import NOWHERE, StoredStream, activate_stream, close_stream
from skewlight.tables.chunks import Chunk, UnreadableRow, csv_chunks, parquet_chunks
from skewlight.tables.reading import PARQUET_MAGIC
from skewlight.tables.time_columns import day_comes_first

_LABEL_COLUMNS = ("id", "index", "time", "label", "model")
#: Ends the fingerprint of a stream that has read a last line without a line ending.
_UNENDED_MARK = ":unended"


class TableSettings(NamedTuple):
    """What it takes to understand a table."""

    #: The models that read it, and those of their bundles that can be opened.
    model_names: Sequence[str]
    bundles: Sequence[Bundle]
    #: The values of `--map` and `--as-model`.
    mapping: Sequence[str] = ()
    model: str | None = None

    def column_names(self) -> ColumnNames:
        return ColumnNames(self.bundles, self.mapping, self.model)


class TableSource:
    """Creating this reads the file once, to recognise it. Bad content raises a `CONTENT_ERRORS`."""

    def __init__(self, database: Database, file: SourceFile, settings: TableSettings):
        self.name = file.name
        self.opened_at = database.clock.now()
        #: How many rows this run has stored.
        self.new_messages = 0
        self.share_read = 0.0
        self.finished = False
        self._database = database
        self._file = file
        self._model_names = settings.model_names
        self._names = settings.column_names()
        self._cells = CellReader(settings.bundles, cache(self._find_day_first))
        self._is_checked = False
        self._was_rewound = False
        with ExitStack() as opened:
            self._content = opened.enter_context(file_contents.unpacked(file))
            self._recognise()
            self._resume()
            self._opened = opened.pop_all()

    def _recognise(self) -> None:
        head = self._content.read(file_contents.HEAD_BYTES)
        self._is_parquet = head.startswith(PARQUET_MAGIC)
        if self._is_parquet and not file_contents.seems_finished(self._file):
            raise SkewlightError("It is cut off, or still being written.")
        # The header and the first row stay the same when a CSV grows.
        beginning = head if self._is_parquet else b"".join(head.splitlines()[:2])
        identity = beginning + repr(self._file.partitions).encode()
        self._key = f"table:{xxhash.xxh3_64_hexdigest(identity)}"
        self._survey = self._survey_for(file_positions.read_streams(self._database, self._key))
        self._encoding = "" if self._is_parquet else self._survey.encoding("It")

    def _survey_for(self, known_streams: Sequence[StoredStream]) -> Survey:
        # What is added to a file after it was listed may be half written, and is left for later.
        size = None if isinstance(self._content, gzip.GzipFile) else self._file.size
        sizes = [_size_of(stream) for stream in known_streams if stream.fingerprint]
        return file_contents.survey(self._content, size, sizes)

    def _resume(self) -> None:
        known_streams = file_positions.read_streams(self._database, self._key)
        sizes = {_size_of(stream) for stream in known_streams if stream.fingerprint}
        surveyed = {self._survey.size, *self._survey.prefix_digests}
        if any(size < self._survey.size for size in sizes - surveyed):
            self._survey = self._survey_for(known_streams)
        matches = [match for stream in known_streams if (match := self._match(stream))]
        self.positions = FilePositions(
            self._database, self._key, self._model_names, known_streams, matches
        )
        self.stream_id = self.positions.stream_id
        self._position = self.positions.start
        self._chunks = self._read_chunks(self._content, max(self._position, 0))
        self._chunk: Chunk | None = None
        self.finished = False
        activate_stream(self._database, self.stream_id)

    def _match(self, stream: StoredStream) -> FileMatch | None:
        """How much of this file the stream has read, or None if it read another file."""
        if stream.position == NOWHERE:
            return FileMatch(stream, NOWHERE, "")
        size = _size_of(stream)
        survey = self._survey
        digest = survey.digest if size == survey.size else survey.prefix_digests.get(size)
        fingerprint = stream.fingerprint.removesuffix(_UNENDED_MARK)
        if fingerprint != f"{size}:{digest}":
            return None
        if fingerprint != stream.fingerprint and size < survey.size:
            self._content.seek(size)
            if self._content.read(1) not in b"\r\n":
                return FileMatch(stream, stream.position - 1, fingerprint, last_line_grew=True)
        return FileMatch(stream, stream.position, stream.fingerprint)

    def _read_chunks(self, content: BinaryIO, after: int) -> Iterator[Chunk]:
        if self._is_parquet:
            return parquet_chunks(content, after)
        return csv_chunks(content, self._encoding, self._survey.size, after)

    def _find_day_first(self, name: str) -> bool | None:
        with file_contents.unpacked(self._file) as content:
            for chunk in self._read_chunks(content, 0):
                cells = self._names.named(chunk.table, self._file.partitions)[name]
                texts = map(str, pc.unique(cells).drop_null().to_pylist())
                if (day_first := day_comes_first(texts, name)) is not None:
                    return day_first
        return None

    def poll(self) -> list[Batch]:
        if self._was_rewound:
            self._resume()
            self._was_rewound = False
        if self._chunk is None or self._chunk.end <= self._position:
            self._chunk = next(self._chunks, None)
        if self._chunk is None:
            if not self.finished:
                close_stream(self._database, self.stream_id)
                self.finished = True
            return []
        start = self._position
        chunk = self._chunk.between(start, self.positions.next_stop(start) or self._chunk.end)
        batch = self._as_batch(start, chunk)
        self._position = chunk.end
        self.share_read = chunk.share
        return [batch]

    def _as_batch(self, start: int, chunk: Chunk) -> Batch:
        named = self._names.named(chunk.table, self._file.partitions)
        if not self._is_checked:
            self._names.check(named, chunk.table, self.name)
            self._is_checked = True
        if self._names.holds_only_labels(named):
            named = {name: named[name] for name in _LABEL_COLUMNS if name in named}
        has_rows = len(chunk.positions) > 0
        survey = self._survey
        is_unended = chunk.has_last_line and not survey.ends_line
        return Batch(
            stream=self.stream_id,
            start=start,
            end=chunk.end,
            messages=(),
            positions=chunk.positions,
            arrivals=np.full(len(chunk.positions), self._database.clock.now()),
            fingerprint=f"{survey.size}:{survey.digest}{_UNENDED_MARK if is_unended else ''}",
            readers=self.positions.readers(start, chunk.end),
            table=self._cells.table(named, chunk.table.schema.metadata) if has_rows else None,
            unreadable=[(row.position, self._payload(row), row.reason) for row in chunk.unreadable],
        )

    def _payload(self, row: UnreadableRow) -> bytes:
        """The row's id stands in a field of its own, so that an erasure finds the reject."""
        return msgspec.json.encode({"id": self._names.id_in(row.cells), "line": row.text})

    def stored(self, batches: list[Batch]) -> None:
        self.new_messages += sum(len(batch) + len(batch.unreadable) for batch in batches)

    def rewind(self) -> None:
        self._was_rewound = True

    def close(self) -> None:
        self._opened.close()


def _size_of(stream: StoredStream) -> int:
    return int(stream.fingerprint.partition(":")[0])
