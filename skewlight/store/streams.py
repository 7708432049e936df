"""How far each file and partition has been read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import sqlalchemy as sa

from skewlight.store.database import Database, Transaction, WriteConflict, clock_of
from skewlight.store.sql import insert
from skewlight.store.tables import cells, gaps, rejects, streams

#: The position of a stream from which nothing has been read.
NOWHERE = -1
#: Windows wait this long for a stream that has gone quiet, in seconds.
ACTIVE_FOR = 30.0


@dataclass(frozen=True)
class Stream:
    id: int
    position: int


class StoredStream(NamedTuple):
    id: int
    source: str
    part: int
    position: int
    #: What the source needs to recognise the file or the log that the position belongs to.
    fingerprint: str
    #: When the newest message that was read had reached the source.
    arrival: float


_STORED_STREAMS = sa.select(*streams.c[StoredStream._fields])


def open_stream(database: Database, source: str, part: int) -> Stream:
    """Find or make a stream, and have windows wait for it from now on."""
    with database.write() as connection:
        return find_or_make(connection, source, part, _active_until(connection))


def find_or_make(connection: Transaction, source: str, part: int, active_until: float) -> Stream:
    active = {"active_until": active_until}
    row = {"source": source, "part": part, "position": NOWHERE, "fingerprint": "", "arrival": 0}
    statement = insert(connection, streams).values(row | active)
    statement = statement.on_conflict_do_update(index_elements=["source", "part"], set_=active)
    return Stream(*connection.execute(statement.returning(streams.c.id, streams.c.position)).one())


def activate_stream(database: Database, stream: int) -> None:
    """Have windows wait for a stream from now on."""
    with database.write() as connection:
        change = streams.update().filter_by(id=stream)
        connection.execute(change.values(active_until=_active_until(connection)))


def close_stream(database: Database, stream: int) -> None:
    with database.write() as connection:
        connection.execute(streams.update().filter_by(id=stream).values(active_until=0))


def advance(
    connection: Transaction,
    stream: int,
    start: int,
    end: int,
    fingerprint: str = "",
    arrival: float = 0,
    *,
    activate: bool = True,
) -> None:
    """Move from `start` to `end`, or raise WriteConflict."""
    change = streams.update().filter_by(id=stream, position=start)
    change = change.values(position=end, fingerprint=fingerprint, arrival=arrival)
    if activate:
        change = change.values(active_until=_active_until(connection))
    if not connection.execute(change).rowcount:
        raise WriteConflict


def id_of(connection: Transaction, source: str, part: int) -> int:
    query = sa.select(streams.c.id).filter_by(source=source, part=part)
    stream_id: int = connection.execute(query).scalar_one()
    return stream_id


def rename(connection: Transaction, stream_id: int, source: str, part: int) -> None:
    connection.execute(streams.update().filter_by(id=stream_id).values(source=source, part=part))


def counted_model_ids(connection: Transaction, stream_id: int) -> set[int]:
    """The model versions that have counted events of this stream."""
    query = sa.select(cells.c.model_id).filter_by(stream_id=stream_id).distinct()
    return set(connection.scalars(query))


def rejects_in(
    connection: Transaction, stream_ids: Sequence[int], start: int, end: int
) -> list[tuple[int, int]]:
    """The position and id of each reject of a single message, after `start` and up to `end`."""
    query = sa.select(rejects.c.position, rejects.c.id).where(
        rejects.c.stream_id.in_(stream_ids),
        rejects.c.position.between(start + 1, end),
        rejects.c.messages == 1,
    )
    return [(position, reject_id) for position, reject_id in connection.execute(query)]


def position_of(connection: Transaction, stream_id: int) -> int | None:
    return connection.scalar(sa.select(streams.c.position).filter_by(id=stream_id))


def with_prefix(connection: Transaction, prefix: str) -> list[StoredStream]:
    """The streams whose source begins with the prefix, the shortest first."""
    query = _STORED_STREAMS.where(streams.c.source.startswith(prefix))
    rows = connection.execute(query.order_by(streams.c.position, streams.c.id))
    return [StoredStream(*row) for row in rows]


def of_partition(connection: Transaction, source: str, part: int) -> list[StoredStream]:
    """This part's streams of `source`, `source#2` and so on, the newest first."""
    query = _STORED_STREAMS.where(
        (streams.c.source == source) | streams.c.source.startswith(f"{source}#", autoescape=True),
        streams.c.part == part,
    )
    return [StoredStream(*row) for row in connection.execute(query.order_by(streams.c.id.desc()))]


def create(
    connection: Transaction,
    source: str,
    part: int,
    position: int,
    fingerprint: str,
    *,
    arrival: float = 0,
    activate: bool = False,
) -> int | None:
    """Return the new stream's id, or None if the stream exists. Windows wait for an active one."""
    creation = insert(connection, streams).values(
        source=source,
        part=part,
        position=position,
        fingerprint=fingerprint,
        arrival=arrival,
        active_until=_active_until(connection) if activate else 0,
    )
    stream_id: int | None = connection.scalar(
        creation.on_conflict_do_nothing().returning(streams.c.id)
    )
    return stream_id


def reposition(
    connection: Transaction,
    stream: StoredStream,
    position: int,
    fingerprint: str,
    *,
    activate: bool = False,
) -> bool:
    """Move a stream to any position. Returns False if it has changed since it was read."""
    change = streams.update().values(position=position, fingerprint=fingerprint)
    change = change.filter_by(
        id=stream.id, position=stream.position, fingerprint=stream.fingerprint
    )
    if activate:
        change = change.values(active_until=_active_until(connection))
    return bool(connection.execute(change).rowcount)


def record_gap(connection: Transaction, stream_id: int, expected: int, resumed_at: int) -> None:
    """Note that the source no longer had the expected position, and where it went on."""
    gap = gaps.insert().values(stream_id=stream_id, expected=expected, found=resumed_at)
    connection.execute(gap.values(found_at=clock_of(connection).now()))


def slowest_active_arrival(connection: Transaction) -> float | None:
    """The arrival time up to which every active stream has been read. None if none is active."""
    is_active = streams.c.active_until > clock_of(connection).now()
    return connection.scalar(sa.select(sa.func.min(streams.c.arrival)).where(is_active))


def _active_until(connection: Transaction) -> float:
    return clock_of(connection).now() + ACTIVE_FOR
