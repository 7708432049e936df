"""Lines from a file or a pipe. A position is a line's number."""

import codecs
import gzip
import os
import re
import select
import time
import uuid
from collections.abc import Iterable
from io import BufferedIOBase
from pathlib import Path
from typing import cast

import sqlalchemy as sa
import xxhash

from skewlight.audit.database import Database
from skewlight.audit.streams import NOWHERE, close_stream, open_stream
from skewlight.audit.tables import streams
from skewlight.consumer.source import MAX_MESSAGE_BYTES, Batch
from skewlight.schema.base import SkewlightError

_CHUNK_BYTES = 1 << 21


class LineSource:
    """A file resumes by its content: wherever a stored digest of the first lines matches its own.

    A pipe cannot be read twice, so it is always a new stream.
    """

    def __init__(self, database: Database, file: BufferedIOBase, model_ids: Iterable[int]):
        self._database, self._file = database, file
        self._model_ids = {str(id) for id in model_ids}
        self._seekable = file.seekable()
        self._unstored: list[Batch] = []
        self._again = False
        self._restart()
        if self._seekable:
            self._resume()
        else:
            self._stream = open_stream(database, f"pipe:{uuid.uuid4().hex}", 0).id

    @staticmethod
    def open(database: Database, location: str, model_ids: Iterable[int]) -> "LineSource":
        try:
            file = open(0 if location == "-" else location, "rb", closefd=location != "-")  # noqa: SIM115
            if file.seekable():
                head = file.peek(4)
                if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, b"PAR1")):
                    raise SkewlightError(
                        f"{location} is UTF-16 or Parquet. Events are JSON Lines in UTF-8."
                    )
                if re.match(rb"\s*\[\s*\{", head):
                    raise SkewlightError(f"{location} is a JSON array. Write one event a line.")
                if Path(location).suffix == ".gz":
                    return LineSource(database, cast(BufferedIOBase, gzip.open(file)), model_ids)
            return LineSource(database, file, model_ids)
        except (OSError, EOFError) as error:
            raise SkewlightError(
                f"Cannot read {location}: {getattr(error, 'strerror', None) or error}."
            ) from error

    def _restart(self) -> None:
        if self._seekable:
            self._file.seek(0)
        self._digest, self._position = xxhash.xxh3_128(), NOWHERE
        self._lines: list[bytes] = []
        self._rest, self._overlong, self._ended, self.finished = b"", False, False, False

    def _resume(self) -> None:
        self._fill()
        prefix = f"file:{xxhash.xxh3_64_hexdigest(b''.join(self._lines[:1]))}:"
        with self._database.read() as connection:
            known = sa.select(streams).where(streams.c.source.startswith(prefix))
            rows = connection.execute(known.order_by(streams.c.position)).all()
        # Another model has not seen these events, whoever else has.
        ours = [
            row for row in rows if self._model_ids & set(row.source.removeprefix(prefix).split(","))
        ]
        match = None
        for row in ours:
            self._skip_to(row.position)
            if row.position == NOWHERE or row.fingerprint == self._digest.hexdigest():
                match = row
        if self._position != (match.position if match else NOWHERE):
            self._restart()
            self._skip_to(match.position if match else NOWHERE)
        new = prefix + ",".join(sorted(self._model_ids)), len(rows)
        self._stream = open_stream(
            self._database, *((match.source, match.part) if match else new)
        ).id

    def _skip_to(self, position: int) -> None:
        while self._position < position and self._take(position - max(self._position, 0)):
            pass

    def _read(self) -> bytes | None:
        """The next bytes; empty at the end, and None while a pipe has nothing."""
        if self._seekable:
            try:
                return self._file.read(_CHUNK_BYTES)
            except (EOFError, gzip.BadGzipFile) as error:
                raise SkewlightError(f"The compressed file is damaged: {error}") from error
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
                text = text.removeprefix(codecs.BOM_UTF8)
            # A carriage return at the very end may be half of a line ending.
            cut = max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1
            self._lines, self._rest = text[:cut].splitlines(), text[cut:]
            if len(self._rest) > MAX_MESSAGE_BYTES:
                # One endless line must not fill the memory. Its start is set aside.
                self._rest, self._overlong = self._rest[: MAX_MESSAGE_BYTES + 1], True

    def _take(self, most: int | None = None) -> list[bytes]:
        self._fill()
        lines = self._lines[:most]
        del self._lines[:most]
        if lines:
            self._digest.update(b"\n".join(lines) + b"\n")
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
        start, lines = self._position, self._take()
        if not lines:
            if self._ended and not self.finished:
                close_stream(self._database, self._stream)
                self.finished = True
            return []
        kept = [
            (n, line)
            for n, line in enumerate(lines, max(start, 0) + 1)
            if line and not line.isspace()
        ]
        numbers, messages = zip(*kept, strict=True) if kept else ((), ())
        arrivals, digest = [time.time()] * len(kept), self._digest.hexdigest()
        self._unstored = [
            Batch(
                self._stream, start, self._position, messages, numbers, arrivals, fingerprint=digest
            )
        ]
        return self._unstored

    def _stored_position(self) -> int | None:
        with self._database.read() as connection:
            return connection.scalar(sa.select(streams.c.position).filter_by(id=self._stream))

    def stored(self, batches: list[Batch]) -> None:
        self._unstored = []

    def rewind(self) -> None:
        self._again = True

    def close(self) -> None:
        self._file.close()
