"""Finds where an earlier run stopped in a file, by the file's content and not by its name.

Each model has its own stream in a file, which all of its versions share. The stream's source is
"file:", the digest of the file's first line, ":model=" and the model's name. Files that have the
same first line get different parts.

A stream's fingerprint is the digest of all lines that were read. After a colon follows the digest
without the last of those lines, because that line may have been half written. Fingerprints from
the first release lack that second part.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import xxhash

from skewlight.consumer.sources.base import Readers
from skewlight.consumer.tally import Tally, store_tally, tally_withdrawn
from skewlight.store import fed_lines, model_versions, rejects, streams
from skewlight.store.database import Database, Transaction, lock
from skewlight.store.streams import NOWHERE, StoredStream

_MODEL_MARK = ":model="


@dataclass(frozen=True)
class FileMatch:
    """How much of a file a stored stream has read."""

    stream: StoredStream
    #: The number of lines to skip, or NOWHERE, and the digest of exactly those lines.
    position: int
    digest: str
    #: Whether the stream's last line was the start of a line that has been finished since.
    last_line_grew: bool = False


def match_stream(
    stream: StoredStream, earlier_lines: xxhash.xxh3_128, last_line: bytes | None
) -> FileMatch | None:
    """How much of the file the stream has read, or None if it read another file.

    `last_line` is the file's line at the stream's position, or None if the file ends before it.
    `earlier_lines` is the running digest of all lines before that one.
    """
    stored_digest, _, stored_without_last = stream.fingerprint.partition(":")
    earlier_digest = earlier_lines.hexdigest()
    position_before = NOWHERE if stream.position == 1 else stream.position - 1

    def digest_with(line: bytes | memoryview) -> str:
        digest = earlier_lines.copy()
        digest.update(line)
        digest.update(b"\n")
        return digest.hexdigest()

    if last_line is not None and digest_with(last_line) == stored_digest:
        return FileMatch(stream, stream.position, stored_digest)
    if stored_without_last not in ("", earlier_digest):
        return None
    # The earlier run may have read only the start of the last line. Try each length.
    line = memoryview(last_line or b"")
    for length in range(len(line)):
        if digest_with(line[:length]) == stored_digest:
            if bytes(line[length:]).isspace():
                return FileMatch(stream, stream.position, digest_with(line))
            return FileMatch(stream, position_before, earlier_digest, last_line_grew=True)
    # The writer has dropped or replaced the last line. The lines before it have been counted.
    if stored_without_last and stream.position > 1:
        return FileMatch(stream, position_before, earlier_digest)
    return None


def file_key(first_line: bytes) -> str:
    """The start of the source of each stream in a file with this first line."""
    return f"file:{xxhash.xxh3_64_hexdigest(first_line)}"


def read_streams(database: Database, key: str) -> list[StoredStream]:
    """The streams of all files that have the same first line, in order of position."""
    with database.read() as connection:
        known_streams = streams.with_prefix(connection, f"{key}:")
    if all(_MODEL_MARK in stream.source for stream in known_streams):
        return known_streams
    with database.write() as connection:
        lock(connection, "migration")
        for stream in streams.with_prefix(connection, f"{key}:"):
            if _MODEL_MARK not in stream.source:
                _split_by_model(connection, key, stream)
        return streams.with_prefix(connection, f"{key}:")


def _split_by_model(connection: Transaction, key: str, shared: StoredStream) -> None:
    """Turn a stream of the first release, which several models shared, into one for each model.

    Its source ends with the ids of the versions that began it. Others may have joined it later.
    """
    model_ids = set(map(int, shared.source.removeprefix(f"{key}:").replace(",", " ").split()))
    model_ids |= streams.counted_model_ids(connection, shared.id)
    names_by_id = model_versions.names_by_id(connection)
    for index, name in enumerate(sorted({names_by_id[model_id] for model_id in model_ids})):
        source = key + _MODEL_MARK + name
        part = _next_part(streams.with_prefix(connection, f"{key}:"), source)
        if index == 0:
            streams.rename(connection, shared.id, source, part)
        else:
            streams.create(connection, source, part, shared.position, shared.fingerprint)


def _next_part(known_streams: Iterable[StoredStream], source: str) -> int:
    return max((stream.part + 1 for stream in known_streams if stream.source == source), default=0)


class FilePositions:
    """How far each model had read one file when a run opened it, and the streams of that run."""

    def __init__(
        self,
        database: Database,
        key: str,
        names: Sequence[str],
        known_streams: Sequence[StoredStream],
        matches: Sequence[FileMatch],
    ):
        """`names` are the run's models. `matches` are those known streams that fit the file."""
        self._database = database
        self._matches = matches
        #: By name, the best match of each model that has read the file, whether in this run or not.
        self._best_matches = {
            _model_of(match.stream): match for match in sorted(matches, key=_rank)
        }
        for match in matches:
            if match.last_line_grew:
                _take_back_last_line(database, match)
        self._stream_ids = {name: self._stream_for(key, name, known_streams) for name in names}
        slowest = min(names, key=self._position_of)
        #: Where reading starts, and the stream that is there. That stream takes part in every
        #: batch, so the run's records and rejects refer to it.
        self.start = self._position_of(slowest)
        self.stream_id = self._stream_ids[slowest]
        #: Whether a model of the run has read only other files with the same first line.
        self.differs_from_known = any(
            name in names and name not in self._best_matches
            for name in map(_model_of, known_streams)
        )

    def _position_of(self, name: str) -> int:
        match = self._best_matches.get(name)
        return match.position if match else NOWHERE

    def _stream_for(self, key: str, name: str, known_streams: Sequence[StoredStream]) -> int:
        """Find or make the stream in which this model goes on, and return its id."""
        match = self._best_matches.get(name)
        if match and (match.last_line_grew or match.position == match.stream.position):
            return match.stream.id
        # A new stream starts after the lines, if any, that the file shares with a stored stream.
        source = key + _MODEL_MARK + name
        part = _next_part(known_streams, source)
        digest = match.digest if match else ""
        arrival = match.stream.arrival if match else 0
        with self._database.write() as connection:
            position = self._position_of(name)
            streams.create(connection, source, part, position, digest, arrival=arrival)
            return streams.id_of(connection, source, part)

    def next_stop(self, start: int) -> int | None:
        """The next position at which an earlier run stopped. No batch may go past it."""
        later = [match.position for match in self._matches if match.position > start]
        return min(later, default=None)

    def readers(self, start: int, end: int, lines: tuple[int, int] | None = None) -> Readers:
        """Which models the lines after `start` are for. `end` must not be past the next stop.

        Where rows are read in another order than the file's, `lines` is the range of their lines.
        """
        lines = lines or (start, end)
        finished_names = frozenset(
            name for name, match in self._best_matches.items() if match.position > start
        )
        streams_by_name = {
            name: stream_id
            for name, stream_id in self._stream_ids.items()
            if name not in finished_names
        }
        earlier_rejects = defaultdict(list)
        fed_again: set[int] = set()
        if stream_ids := [match.stream.id for match in self._matches if match.position > start]:
            with self._database.read() as connection:
                for position, reject_id in streams.rejects_in(connection, stream_ids, *lines):
                    earlier_rejects[position].append(reject_id)
                for stream_id in stream_ids:
                    fed_again |= fed_lines.read(connection, stream_id)
        return Readers(streams_by_name, finished_names, dict(earlier_rejects), frozenset(fed_again))


def _model_of(stream: StoredStream) -> str:
    return stream.source.partition(_MODEL_MARK)[2]


def _rank(match: FileMatch) -> tuple[int, bool, bool]:
    """The best match has read the most. After that, it is one whose stream can go on."""
    return match.position, match.last_line_grew, match.position == match.stream.position


def _take_back_last_line(database: Database, match: FileMatch) -> None:
    """Move a stream back by its half-written last line, and withdraw that line's reject.

    Nothing happens if another process has moved the stream meanwhile.
    """
    stream = match.stream
    with database.write() as connection:
        lock(connection, "erasure", shared=True)
        if streams.reposition(connection, stream, match.position, match.digest):
            tally = Tally(Counter)
            tally_withdrawn(rejects.withdraw_at(connection, stream.id, stream.position), tally)
            store_tally(connection, tally)
