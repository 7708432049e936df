"""Finding where an earlier run stopped in a file, by the file's content.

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
class Match:
    """How much of a file a stored stream has read."""

    row: StoredStream
    #: The number of lines to skip, or NOWHERE, and the digest of exactly those lines.
    position: int
    digest: str
    #: Whether the stream's last line was the start of a line that has been finished since.
    last_line_grew: bool = False


def match_stream(
    row: StoredStream, earlier_lines: xxhash.xxh3_128, last_line: bytes | None
) -> Match | None:
    """Compare a stream with the file's line at its position and the digest of the lines before."""
    stored, _, stored_without_last = row.fingerprint.partition(":")
    before = earlier_lines.hexdigest()
    position_before = row.position - 1 or NOWHERE

    def digest_with(line: bytes | memoryview) -> str:
        digest = earlier_lines.copy()
        digest.update(line)
        digest.update(b"\n")
        return digest.hexdigest()

    if last_line is not None and digest_with(last_line) == stored:
        return Match(row, row.position, stored)
    if stored_without_last not in ("", before):
        return None
    line = memoryview(last_line or b"")
    for length in range(len(line)):
        if digest_with(line[:length]) == stored:
            if bytes(line[length:]).isspace():
                return Match(row, row.position, digest_with(line))
            return Match(row, position_before, before, last_line_grew=True)
    # The writer has dropped or replaced the last line. The lines before it have been counted.
    return Match(row, position_before, before) if stored_without_last and row.position > 1 else None


def take_back_last_line(database: Database, match: Match) -> None:
    """Move a stream back by its half-written last line, and withdraw that line's reject.

    Nothing happens if another process has moved the stream meanwhile.
    """
    row = match.row
    with database.write() as connection:
        lock(connection, "erasure", shared=True)
        if streams.reposition(connection, row, match.position, match.digest):
            tally = Tally(Counter)
            tally_withdrawn(rejects.withdraw_at(connection, row.id, row.position), tally)
            store_tally(connection, tally)


def branch_stream(database: Database, match: Match, part: int) -> None:
    """Start a stream at the lines that a file shares with another. The other keeps its position."""
    row = match.row
    with database.write() as connection:
        streams.create(
            connection, row.source, part, match.position, match.digest, arrival=row.arrival
        )


def read_streams(database: Database, prefix: str) -> list[StoredStream]:
    """The streams of all files that have the same first line, the shortest first."""
    with database.read() as connection:
        return streams.with_prefix(connection, prefix)
