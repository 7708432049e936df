"""Finding where an earlier run stopped in a file, by the file's content.

A stream's fingerprint is the digest of all lines that were read. After a colon follows the digest
without the last of those lines, because that line may have been half written. Fingerprints from
the first release lack that second part.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
import xxhash

from skewlight.consumer.tally import Tally, store_tally
from skewlight.store.database import Database, insert, lock
from skewlight.store.streams import NOWHERE
from skewlight.store.tables import rejects, streams


@dataclass(frozen=True)
class Match:
    """How much of a file a stored stream has read."""

    row: Any
    #: The number of lines to skip, or NOWHERE, and the digest of exactly those lines.
    position: int
    digest: str
    #: Whether the stream's last line was the start of a line that has been finished since.
    last_line_grew: bool = False


def match_stream(row: Any, earlier_lines: xxhash.xxh3_128, last_line: bytes | None) -> Match | None:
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
    step_back = (
        streams.update()
        .filter_by(id=row.id, position=row.position, fingerprint=row.fingerprint)
        .values(position=match.position, fingerprint=match.digest)
    )
    withdrawal = rejects.delete().filter_by(stream_id=row.id, position=row.position, messages=1)
    with database.write() as connection:
        lock(connection, "erasure", shared=True)
        if connection.execute(step_back).rowcount:
            tally = Tally(Counter)
            for model_id in connection.scalars(withdrawal.returning(rejects.c.model_id)).all():
                tally[model_id]["withdrawn"] += 1
            store_tally(connection, tally)


def branch_stream(database: Database, match: Match, part: int) -> None:
    """Start a stream at the lines that a file shares with another. The other keeps its position."""
    row = {
        "source": match.row.source,
        "part": part,
        "position": match.position,
        "fingerprint": match.digest,
        "arrival": match.row.arrival,
        "active_until": 0,
    }
    with database.write() as connection:
        connection.execute(insert(connection, streams).on_conflict_do_nothing(), row)


def read_streams(database: Database, prefix: str) -> list[Any]:
    """The streams of all files that have the same first line, the shortest first."""
    query = sa.select(streams).where(streams.c.source.startswith(prefix))
    with database.read() as connection:
        return list(connection.execute(query.order_by(streams.c.position, streams.c.id)))
