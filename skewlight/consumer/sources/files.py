"""Reads events from a file or a pipe, one to a line. A position is a line's number, from 1."""

import codecs
import logging
import os
import select
import uuid
from collections.abc import Iterable
from io import BufferedIOBase

import xxhash

from skewlight.consumer.sources import event_files, file_positions
from skewlight.consumer.sources.base import MAX_MESSAGE_BYTES, Batch
from skewlight.consumer.sources.file_positions import FileMatch, FilePositions
from skewlight.schema.errors import SkewlightError
from skewlight.store import model_versions
from skewlight.store.database import Database
from skewlight.store.streams import (
    NOWHERE,
    StoredStream,
    activate_stream,
    close_stream,
    open_stream,
    position_of,
)

log = logging.getLogger(__name__)

#: How much is read from the file at once.
_CHUNK_BYTES = 1 << 21
#: Bounds the size of one transaction.
_LINES_PER_BATCH = 50_000
#: A pipe gives little at each read, so up to this many reads are joined into one chunk.
_PIPE_READS_PER_CHUNK = 32
#: How long a poll waits for an empty pipe.
_PIPE_FIRST_WAIT_SECONDS = 0.2
#: How long it waits for more once it has something. This is short, to keep the delay low.
_PIPE_NEXT_WAIT_SECONDS = 0.005


class LineSource:
    """A source of lines that skips those that an earlier run has counted.

    A file is recognised by a digest of its first lines, so it may have grown or been renamed. A
    pipe cannot be read twice, so it is always a new stream.

    Reading starts where the model that is furthest behind has stopped. Each other model joins in
    at its own position.
    """

    def __init__(
        self,
        database: Database,
        file: BufferedIOBase,
        model_ids: Iterable[int],
        name: str = "The input",
        size: int | None = None,
    ):
        """`size` is the file's size as it is stored, if that is known."""
        self._size = size
        self._bytes_read = 0
        self.name = name
        self.opened_at = database.clock.now()
        #: How many messages this run has stored. If all that is new since an earlier run is a
        #: half-written line, that line does not count.
        self.new_messages = 0
        #: How many of those were new to only some of the run's models.
        self.catch_up_messages = 0
        self._database = database
        self._file = file
        with database.read() as connection:
            names_by_id = model_versions.names_by_id(connection)
        self._model_names = sorted({names_by_id[model_id] for model_id in model_ids})
        #: A pipe has none.
        self.positions: FilePositions | None = None
        self._seekable = file.seekable()
        #: The last poll, until it is stored. A pipe cannot give these lines again.
        self._unstored: list[Batch] = []
        self._was_rewound = False
        self._restart()
        if self._seekable:
            self._resume()
        else:
            self.stream_id = open_stream(database, f"pipe:{uuid.uuid4().hex}", 0).id

    @staticmethod
    def open(database: Database, location: str, model_ids: Iterable[int]) -> "LineSource":
        """Open a path, or standard input for "-"."""
        file = event_files.open_event_file(location)
        name = "Standard input" if location == "-" else location
        try:
            size = os.path.getsize(location) if file.seekable() and location != "-" else None
            return LineSource(database, file, model_ids, name, size)
        except BaseException:
            file.close()
            raise

    def _restart(self) -> None:
        """Go back to the start of the file, and forget all that was read."""
        if self._seekable:
            self._file.seek(0)
        #: The running digest of all lines that were taken, and the number of the last one.
        self._digest = xxhash.xxh3_128()
        self._position = NOWHERE
        self._digest_without_last = ""
        #: Whole lines that were read but not yet taken, and the bytes that follow them.
        self._buffered_lines: list[bytes] = []
        self._partial_line = b""
        self._is_skipping_long_line = False
        self._is_at_end = False
        self.finished = False

    def _resume(self) -> None:
        """Skip the lines that have been counted, and open the stream that goes on from there."""
        self._fill_buffer()
        key = file_positions.file_key(self._buffered_lines[0] if self._buffered_lines else b"")
        known_streams = file_positions.read_streams(self._database, key)
        matches = self._match_streams(known_streams)
        positions = FilePositions(self._database, key, self._model_names, known_streams, matches)
        if positions.differs_from_known:
            log.warning(
                "%s begins like a file that was read before, but then differs or ends sooner. "
                "It is counted as a new file, from its first line.",
                self.name,
            )
        if self._position > positions.start:
            self._restart()
        self._skip_to(positions.start)
        self.positions = positions
        self.stream_id = positions.stream_id
        activate_stream(self._database, self.stream_id)

    def _match_streams(self, known_streams: list[StoredStream]) -> list[FileMatch]:
        """The streams that have read this file. `known_streams` must be in order of position."""
        matches = []
        for stream in known_streams:
            if stream.position == NOWHERE:
                matches.append(FileMatch(stream, NOWHERE, ""))
                continue
            self._skip_to(stream.position - 1)
            if max(self._position, 0) < stream.position - 1:
                # The file is too short for this stream, and so for all that follow.
                break
            self._fill_buffer()
            last_line = self._buffered_lines[0] if self._buffered_lines else None
            if match := file_positions.match_stream(stream, self._digest, last_line):
                matches.append(match)
        return matches

    def _skip_to(self, position: int) -> None:
        """Take lines up to this position, or up to the end of the file if that comes first."""
        while self._position < position:
            if not self._take_lines(position - max(self._position, 0)):
                return

    def _read_chunk(self) -> bytes | None:
        """The next bytes; empty at the end, and None while a pipe has nothing."""
        if self._seekable:
            try:
                chunk = self._file.read(_CHUNK_BYTES)
                # For gzip, this is the place in the compressed file.
                self._bytes_read = getattr(self._file, "fileobj", self._file).tell()
                return chunk
            except event_files.GZIP_ERRORS as error:
                raise SkewlightError(event_files.describe_damage(self.name, error)) from error
        chunks: list[bytes] = []
        while len(chunks) < _PIPE_READS_PER_CHUNK:
            timeout = _PIPE_NEXT_WAIT_SECONDS if chunks else _PIPE_FIRST_WAIT_SECONDS
            readable, _, _ = select.select([self._file], [], [], timeout)
            if not readable:
                break
            chunks.append(os.read(self._file.fileno(), _CHUNK_BYTES))
            if not chunks[-1]:
                break
        return b"".join(chunks) if chunks else None

    def _fill_buffer(self) -> None:
        """Read until the buffer has a whole line, the file ends, or a pipe has nothing more."""
        while not self._buffered_lines and not self._is_at_end:
            chunk = self._read_chunk()
            if chunk is None:
                return
            if chunk:
                self._split_into_lines(chunk)
            else:
                self._buffered_lines = self._partial_line.splitlines()
                self._is_at_end = True

    def _split_into_lines(self, chunk: bytes) -> None:
        if self._is_skipping_long_line:
            _, newline, after_newline = chunk.partition(b"\n")
            chunk = newline + after_newline
            self._is_skipping_long_line = not newline
        text = self._partial_line + chunk
        if self._position == NOWHERE:
            event_files.require_json_lines(self.name, text)
            text = text.removeprefix(codecs.BOM_UTF8)
        # A carriage return at the very end may be half of a line ending.
        end_of_lines = max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1
        self._buffered_lines = text[:end_of_lines].splitlines()
        self._partial_line = text[end_of_lines:]
        if len(self._partial_line) > MAX_MESSAGE_BYTES:
            # An endless line must not fill the memory. Keep just enough for it to be refused.
            self._partial_line = self._partial_line[: MAX_MESSAGE_BYTES + 1]
            self._is_skipping_long_line = True

    def _take_lines(self, max_lines: int) -> list[bytes]:
        """Remove lines from the buffer, and add them to the digest and the position."""
        self._fill_buffer()
        lines = self._buffered_lines[:max_lines]
        del self._buffered_lines[:max_lines]
        if lines:
            self._digest.update(b"\n".join([*lines[:-1], b""]))
            self._digest_without_last = self._digest.hexdigest()
            self._digest.update(lines[-1] + b"\n")
            self._position = max(self._position, 0) + len(lines)
        return lines

    def poll(self) -> list[Batch]:
        if self._was_rewound:
            if self._seekable:
                self._restart()
                self._resume()
            elif self._unstored and self._stored_position() == self._unstored[0].start:
                return self._unstored
            self._was_rewound = False
        start = self._position
        max_lines = _LINES_PER_BATCH
        if self.positions and (stop := self.positions.next_stop(start)):
            max_lines = min(max_lines, stop - max(start, 0))
        lines = self._take_lines(max_lines)
        if not lines:
            if self._is_at_end and not self.finished:
                close_stream(self._database, self.stream_id)
                self.finished = True
            return []
        self._unstored = [self._as_batch(start, lines)]
        return self._unstored

    def _as_batch(self, start: int, lines: list[bytes]) -> Batch:
        """The lines that were just taken. Blank lines move the position, but are no messages."""
        line_numbers = []
        messages = []
        for line_number, line in enumerate(lines, max(start, 0) + 1):
            if line and not line.isspace():
                line_numbers.append(line_number)
                messages.append(line)
        return Batch(
            stream=self.stream_id,
            start=start,
            end=self._position,
            messages=messages,
            positions=line_numbers,
            arrivals=[self._database.clock.now()] * len(messages),
            fingerprint=f"{self._digest.hexdigest()}:{self._digest_without_last}",
            readers=self.positions.readers(start, self._position) if self.positions else None,
        )

    def _stored_position(self) -> int | None:
        with self._database.read() as connection:
            return position_of(connection, self.stream_id)

    def stored(self, batches: list[Batch]) -> None:
        [batch] = batches
        is_unfinished_line = self._is_at_end and not self._partial_line.endswith(b"\r")
        if self.new_messages or batch.start == NOWHERE or not is_unfinished_line:
            self.new_messages += len(batch.messages)
            if batch.readers and len(batch.readers.streams_by_name) < len(self._model_names):
                self.catch_up_messages += len(batch.messages)
        self._unstored = []

    def rewind(self) -> None:
        self._was_rewound = True

    @property
    def share_read(self) -> float | None:
        """How much of the file has been read, from 0 to 1. For a pipe this is not known."""
        return min(self._bytes_read / self._size, 1) if self._size else None

    def close(self) -> None:
        self._file.close()
