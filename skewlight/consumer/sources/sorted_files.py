"""Reads tables, or files of events, as a single stream in the order of their rows' times.

The stream is known by the contents of its files, and its position is the number of rows that have
been stored. At its end each file's own stream moves to the file's end, as if the file had been read
alone. A row keeps its line as its position, and the lines of several files are numbered through.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import xxhash

from skewlight.consumer.sources import file_contents, file_positions
from skewlight.consumer.sources.base import Batch
from skewlight.consumer.sources.file_listing import SourceFile
from skewlight.consumer.sources.file_opening import open_file
from skewlight.consumer.sources.file_order import read_event
from skewlight.consumer.sources.file_positions import FileMatch, FilePositions
from skewlight.consumer.sources.files import LineSource
from skewlight.consumer.sources.table_sorting import TimeSorter
from skewlight.consumer.sources.tables import TableSettings, TableSource
from skewlight.schema.arrays import Array
from skewlight.store import streams
from skewlight.store.database import Database, WriteConflict
from skewlight.store.streams import NOWHERE

_FILE_ERRORS = (*file_contents.CONTENT_ERRORS, OSError)
#: Events are sorted as a table with this column. Its name cannot be that of a user's column.
_MESSAGE = "\0message"


class SortedFilesSource:
    """The first polls give nothing, while they sort the files a chunk at a time."""

    def __init__(
        self,
        database: Database,
        files: Sequence[SourceFile],
        settings: TableSettings,
        model_ids: Sequence[int],
    ):
        others = f" and {len(files) - 1:,} more of the same period" if len(files) > 1 else ""
        self.name = files[0].name + others
        self.opened_at = database.clock.now()
        self.new_messages = 0
        self.share_read = 0.0
        self.finished = False
        self.stream_id = 0
        self._database = database
        self._files = files
        self._settings = settings
        self._model_ids = model_ids
        self._sorter = TimeSorter()
        self._begin()

    def _begin(self) -> None:
        #: The files that must be read alone: they are damaged, copies, or have been begun before.
        self.left_out = list(self._files)
        self._sorter.runs.clear()
        self._unreadable: list[tuple[int, bytes, str]] = []
        #: By each sorted file's identity, a batch without rows that covers the whole file.
        self._whole_files: dict[str, Batch] = {}
        self._sorting = self._sort()
        self._is_sorted = False
        self._positions: FilePositions | None = None
        self._position = NOWHERE
        self._slices: Iterator[tuple[pa.Table, Array]] = iter(())

    def _sort(self) -> Iterator[bool]:
        unread: dict[str, SourceFile] = {}
        untouched: dict[str, SourceFile] = {}
        for file in self._files:
            with suppress(*_FILE_ERRORS), closing(self._open(file)) as source:
                streams.close_stream(self._database, source.stream_id)
                assert source.positions is not None
                identity = _identity_of(file)
                if source.positions.start == NOWHERE:
                    unread.setdefault(identity, file)
                if source.positions.next_stop(NOWHERE) is None:
                    untouched.setdefault(identity, file)
            yield True
        # A model that has read the files must not count them again, so it needs its old stream.
        is_known = bool(file_positions.read_streams(self._database, _key_of(list(unread))))
        for identity, file in (unread if is_known else untouched).items():
            run_count = len(self._sorter.runs)
            try:
                yield from self._add(identity, file)
                self.left_out.remove(file)
            except _FILE_ERRORS:
                del self._sorter.runs[run_count:]
        self._is_sorted = True

    def _open(self, file: SourceFile) -> LineSource | TableSource:
        return open_file(self._database, file, self._settings, self._model_ids)

    def _add(self, identity: str, file: SourceFile) -> Iterator[bool]:
        lines_above = self._line_count
        unreadable = []
        batch = None
        with closing(self._open(file)) as source:
            while batches := source.poll():
                [batch] = batches
                if len(batch):
                    table = _as_table(batch.messages) if batch.table is None else batch.table
                    self._sorter.add(table, np.asarray(batch.positions) + lines_above)
                unreadable += [
                    (line + lines_above, payload, reason)
                    for line, payload, reason in batch.unreadable
                ]
                yield True
        if batch:
            self._unreadable += unreadable
            self._whole_files[identity] = replace(
                batch, messages=(), table=None, positions=(), arrivals=(), unreadable=()
            )

    @property
    def _line_count(self) -> int:
        return sum(batch.end for batch in self._whole_files.values())

    def _resume(self) -> FilePositions:
        key = _key_of(list(self._whole_files))
        known_streams = file_positions.read_streams(self._database, key)
        matches = [FileMatch(stream, stream.position, "") for stream in known_streams]
        names = self._settings.model_names
        positions = FilePositions(self._database, key, names, known_streams, matches)
        self.stream_id = positions.stream_id
        self._position = positions.start
        self._slices = self._sorter.slices(max(positions.start, 0))
        streams.activate_stream(self._database, self.stream_id)
        return positions

    def poll(self) -> list[Batch]:
        if self.finished or next(self._sorting, False):
            return []
        if not self._is_sorted:
            # The database failed in the middle of the sorting.
            self._begin()
            return []
        if not self._sorter.runs:
            self.finished = True
            return []
        self._positions = self._positions or self._resume()
        table, lines = next(self._slices, (None, None))
        if table is None or lines is None:
            self._finish()
            return []
        start = self._position
        rows_before = max(start, 0)
        end = rows_before + len(table)
        if (stop := self._positions.next_stop(start)) and stop < end:
            end = stop
            self._slices = self._sorter.slices(end)
        count = end - rows_before
        self._position = end
        self.share_read = end / sum(run.rows for run in self._sorter.runs)
        batch = Batch(
            stream=self.stream_id,
            start=start,
            end=end,
            messages=(),
            positions=lines[:count],
            arrivals=np.full(count, self._database.clock.now()),
            readers=self._positions.readers(start, end, lines=(0, self._line_count)),
            table=table[:count],
            unreadable=self._unreadable if start == NOWHERE else (),
        )
        if _MESSAGE in table.column_names:
            messages = table[_MESSAGE][:count].to_pylist()
            arrivals = [self._database.clock.now()] * count
            positions = lines[:count].tolist()
            batch = replace(
                batch, messages=messages, table=None, positions=positions, arrivals=arrivals
            )
        return [batch]

    def _finish(self) -> None:
        # A conflict means that another process has read the same files, and has moved the streams.
        with suppress(WriteConflict), self._database.write() as transaction:
            for batch in self._whole_files.values():
                assert batch.readers is not None
                for stream_id in sorted(batch.readers.streams_by_name.values()):
                    streams.advance(
                        transaction,
                        stream_id,
                        NOWHERE,
                        batch.end,
                        batch.fingerprint,
                        activate=False,
                    )
        streams.close_stream(self._database, self.stream_id)
        self.finished = True

    def stored(self, batches: list[Batch]) -> None:
        self.new_messages += sum(len(batch) + len(batch.unreadable) for batch in batches)

    def rewind(self) -> None:
        self._positions = None

    def close(self) -> None:
        self._sorter.close()


def _as_table(messages: Sequence[bytes]) -> pa.Table:
    ids, times, _ = zip(*map(read_event, messages), strict=True)
    return pa.table(
        {
            "id": ids,
            "time": pa.array(times, pa.float64()),
            _MESSAGE: pa.array(messages, pa.large_binary()),
        }
    )


def _identity_of(file: SourceFile) -> str:
    """Two files have the same identity if they hold the same rows."""
    with file_contents.unpacked(file) as content:
        return f"{file_contents.survey(content, None, ()).digest}:{file.partitions}"


def _key_of(identities: Sequence[str]) -> str:
    return f"sorted:{xxhash.xxh3_64_hexdigest(repr(sorted(identities)).encode())}"
