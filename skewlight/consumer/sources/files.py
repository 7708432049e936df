"""Lines from a file or a pipe. A position is a line's number."""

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
from skewlight.consumer.sources.file_positions import Match
from skewlight.schema.base import SkewlightError
from skewlight.store.database import Database
from skewlight.store.streams import NOWHERE, StoredStream, close_stream, open_stream, position_of

log = logging.getLogger(__name__)

_CHUNK_BYTES = 1 << 21
_LINES_PER_BATCH = 50_000


class LineSource:
    """A file resumes by its content: wherever a stored digest of the first lines matches its own.

    A pipe cannot be read twice, so it is always a new stream.
    """

    def __init__(
        self,
        database: Database,
        file: BufferedIOBase,
        model_ids: Iterable[int],
        name: str = "The input",
    ):
        self.name = name
        self.opened_at = database.clock.now()
        #: How many messages this run has stored. A half-written line after earlier runs is none.
        self.new_messages = 0
        self._database = database
        self._file = file
        self._model_ids = {str(id) for id in model_ids}
        self._seekable = file.seekable()
        self._unstored: list[Batch] = []
        self._again = False
        self._restart()
        if self._seekable:
            self._resume()
        else:
            self.stream_id = open_stream(database, f"pipe:{uuid.uuid4().hex}", 0).id

    @staticmethod
    def open(database: Database, location: str, model_ids: Iterable[int]) -> "LineSource":
        file = event_files.open_event_file(location)
        name = "Standard input" if location == "-" else location
        try:
            return LineSource(database, file, model_ids, name)
        except BaseException:
            file.close()
            raise

    def _restart(self) -> None:
        if self._seekable:
            self._file.seek(0)
        self._digest, self._position = xxhash.xxh3_128(), NOWHERE
        self._digest_without_last = ""
        self._lines: list[bytes] = []
        self._rest, self._overlong, self._ended, self.finished = b"", False, False, False

    def _resume(self) -> None:
        """Skip the lines that have been counted, and open the stream that goes on from there."""
        self._fill()
        prefix = f"file:{xxhash.xxh3_64_hexdigest(b''.join(self._lines[:1]))}:"
        rows = file_positions.read_streams(self._database, prefix)
        # Another model has not seen these events, whoever else has.
        ours = [
            row for row in rows if self._model_ids & set(row.source.removeprefix(prefix).split(","))
        ]
        match = self._best_match(ours)
        if match is None:
            if ours:
                log.warning(
                    "%s begins like a file that was read before, but then differs or ends sooner. "
                    "It is counted as a new file, from its first line.",
                    self.name,
                )
            source = prefix + ",".join(sorted(self._model_ids))
            part = len(rows)
        else:
            source = match.row.source
            part = match.row.part
            if match.last_line_grew:
                file_positions.take_back_last_line(self._database, match)
            elif match.position != match.row.position:
                part = len(rows)
                file_positions.branch_stream(self._database, match, part)
        position = match.position if match else NOWHERE
        if self._position > position:
            self._restart()
        self._skip_to(position)
        self.stream_id = open_stream(self._database, source, part).id

    def _best_match(self, rows: list[StoredStream]) -> Match | None:
        """The stream that has read most of this file. The rows are in order of position."""
        matches = []
        for row in rows:
            if row.position == NOWHERE:
                matches.append(Match(row, NOWHERE, ""))
                continue
            self._skip_to(row.position - 1)
            if max(self._position, 0) < row.position - 1:
                break
            self._fill()
            last_line = self._lines[0] if self._lines else None
            if match := file_positions.match_stream(row, self._digest, last_line):
                matches.append(match)
        return max(
            matches,
            key=lambda match: (
                match.position,
                match.last_line_grew,
                match.position == match.row.position,
            ),
            default=None,
        )

    def _skip_to(self, position: int) -> None:
        while self._position < position and self._take(position - max(self._position, 0)):
            pass

    def _read(self) -> bytes | None:
        """The next bytes; empty at the end, and None while a pipe has nothing."""
        if self._seekable:
            try:
                return self._file.read(_CHUNK_BYTES)
            except event_files.GZIP_ERRORS as error:
                raise SkewlightError(event_files.describe_damage(self.name, error)) from error
        chunks: list[bytes] = []
        while len(chunks) < 32 and select.select([self._file], [], [], 0.005 if chunks else 0.2)[0]:
            chunks.append(os.read(self._file.fileno(), _CHUNK_BYTES))
            if not chunks[-1]:
                break
        return b"".join(chunks) if chunks else None

    def _fill(self) -> None:
        while not self._lines and not self._ended and (chunk := self._read()) is not None:
            if not chunk:
                self._lines, self._ended = self._rest.splitlines(), True
                break
            if self._overlong:
                _, newline, chunk = chunk.partition(b"\n")
                chunk, self._overlong = newline + chunk, not newline
            text = self._rest + chunk
            if self._position == NOWHERE:
                event_files.require_json_lines(self.name, text)
                text = text.removeprefix(codecs.BOM_UTF8)
            # A carriage return at the very end may be half of a line ending.
            cut = max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1
            self._lines, self._rest = text[:cut].splitlines(), text[cut:]
            if len(self._rest) > MAX_MESSAGE_BYTES:
                # One endless line must not fill the memory. Its start is set aside.
                self._rest, self._overlong = self._rest[: MAX_MESSAGE_BYTES + 1], True

    def _take(self, most: int) -> list[bytes]:
        self._fill()
        lines = self._lines[:most]
        del self._lines[:most]
        if lines:
            self._digest.update(b"\n".join([*lines[:-1], b""]))
            self._digest_without_last = self._digest.hexdigest()
            self._digest.update(lines[-1] + b"\n")
            self._position = max(self._position, 0) + len(lines)
        return lines

    def poll(self) -> list[Batch]:
        if self._again:
            if self._seekable:
                self._restart()
                self._resume()
            elif self._unstored and self._stored_position() == self._unstored[0].start:
                return self._unstored
            self._again = False
        start, lines = self._position, self._take(_LINES_PER_BATCH)
        if not lines:
            if self._ended and not self.finished:
                close_stream(self._database, self.stream_id)
                self.finished = True
            return []
        kept = [
            (n, line)
            for n, line in enumerate(lines, max(start, 0) + 1)
            if line and not line.isspace()
        ]
        numbers, messages = zip(*kept, strict=True) if kept else ((), ())
        arrivals = [self._database.clock.now()] * len(kept)
        digest = f"{self._digest.hexdigest()}:{self._digest_without_last}"
        self._unstored = [
            Batch(
                self.stream_id,
                start,
                self._position,
                messages,
                numbers,
                arrivals,
                fingerprint=digest,
            )
        ]
        return self._unstored

    def _stored_position(self) -> int | None:
        with self._database.read() as connection:
            return position_of(connection, self.stream_id)

    def stored(self, batches: list[Batch]) -> None:
        [batch] = batches
        is_unfinished_line = self._ended and not self._rest.endswith(b"\r")
        if self.new_messages or batch.start == NOWHERE or not is_unfinished_line:
            self.new_messages += len(batch.messages)
        self._unstored = []

    def rewind(self) -> None:
        self._again = True

    def close(self) -> None:
        self._file.close()
