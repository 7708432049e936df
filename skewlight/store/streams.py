"""How far each file and partition has been read."""

import time
from dataclasses import dataclass

import sqlalchemy as sa

from skewlight.store.database import Database, WriteConflict, insert
from skewlight.store.tables import streams

NOWHERE = -1
#: Windows wait this long for a stream that has gone quiet, in seconds.
ACTIVE_FOR = 30.0


@dataclass(frozen=True)
class Stream:
    id: int
    position: int


def open_stream(database: Database, source: str, part: int) -> Stream:
    """Find or make a stream, and have windows wait for it from now on."""
    with database.write() as connection:
        active = {"active_until": time.time() + ACTIVE_FOR}
        row = {"source": source, "part": part, "position": NOWHERE, "fingerprint": "", "arrival": 0}
        statement = insert(connection, streams).values(row | active)
        statement = statement.on_conflict_do_update(index_elements=["source", "part"], set_=active)
        return Stream(
            *connection.execute(statement.returning(streams.c.id, streams.c.position)).one()
        )


def close_stream(database: Database, stream: int) -> None:
    with database.write() as connection:
        connection.execute(streams.update().filter_by(id=stream).values(active_until=0))


def advance(
    connection: sa.Connection,
    stream: int,
    start: int,
    end: int,
    fingerprint: str = "",
    arrival: float = 0,
) -> None:
    """Move from `start` to `end`, or raise Overtaken."""
    change = streams.update().filter_by(id=stream, position=start)
    values = {"position": end, "fingerprint": fingerprint, "arrival": arrival}
    if not connection.execute(
        change.values(**values, active_until=time.time() + ACTIVE_FOR)
    ).rowcount:
        raise WriteConflict
