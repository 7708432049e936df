"""Remembers the lines of a file whose rejects were fed again, so that no model counts them twice.

Feeding removes a reject, and with it the line's number. The numbers are therefore kept in rows of
the streams table that are never active. The source of such a row is "fed:", the id of the file's
stream and a colon. Its fingerprint lists the line numbers.
"""

from collections import defaultdict
from collections.abc import Sequence

import sqlalchemy as sa

from skewlight.store import streams, tables
from skewlight.store.database import Transaction
from skewlight.store.sql import among
from skewlight.store.tables import rejects


def remember(connection: Transaction, reject_ids: Sequence[int], reason_start: str) -> None:
    """Keep the line numbers of those of the rejects that come from a file and have this reason."""
    query = (
        sa.select(rejects.c.stream_id, rejects.c.position)
        .join_from(rejects, tables.streams, tables.streams.c.id == rejects.c.stream_id)
        .where(among(connection, rejects.c.id, reject_ids))
        .where(tables.streams.c.source.startswith("file:"))
        .where(rejects.c.reason.startswith(reason_start))
    )
    lines_by_stream = defaultdict(list)
    for stream_id, line in connection.execute(query):
        lines_by_stream[stream_id].append(line)
    for stream_id, lines in sorted(lines_by_stream.items()):
        listed = ",".join(map(str, lines))
        streams.create(connection, f"fed:{stream_id}:", min(lines), max(lines), listed)


def read(connection: Transaction, stream_id: int) -> set[int]:
    """The remembered line numbers of a file's stream."""
    rows = streams.with_prefix(connection, f"fed:{stream_id}:")
    return {int(line) for row in rows for line in row.fingerprint.split(",")}
