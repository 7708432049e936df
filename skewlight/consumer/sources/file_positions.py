"""Finds where an earlier run stopped in a file, by the file's content and not by its name.

A stream's fingerprint is the digest of all lines that were read. After a colon follows the digest
without the last of those lines, because that line may have been half written. Fingerprints from
the first release lack that second part.
"""

from collections import Counter
from dataclasses import dataclass

import xxhash

from skewlight.consumer.tally import Tally, store_tally, tally_withdrawn
from skewlight.store import rejects, streams
from skewlight.store.database import Database, lock
from skewlight.store.streams import NOWHERE, StoredStream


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


def take_back_last_line(database: Database, match: FileMatch) -> None:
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


def branch_stream(database: Database, match: FileMatch, part: int) -> None:
    """Start a new stream after the lines that the file shares with a stored stream."""
    stream = match.stream
    with database.write() as connection:
        streams.create(
            connection, stream.source, part, match.position, match.digest, arrival=stream.arrival
        )


def read_streams(database: Database, prefix: str) -> list[StoredStream]:
    """The streams of all files that have the same first line, in order of position."""
    with database.read() as connection:
        return streams.with_prefix(connection, prefix)
