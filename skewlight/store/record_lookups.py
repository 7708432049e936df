"""Reading records, whether or not they are explained: by number, by event id, or by stream."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from skewlight.store.database import Transaction
from skewlight.store.sql import among
from skewlight.store.tables import explanations, models, records

_ROWS_PER_FETCH = 2_000


class SampledRecord(NamedTuple):
    """A sampled prediction, without its explanation."""

    id: int
    model_id: int
    event_id: str
    item: int
    time: float
    #: The event's JSON, as it was received.
    event: bytes
    decision: int
    reason: str
    stream_id: int
    position: int
    cell: int
    #: The digests of its images, end to end.
    images: bytes | None
    #: How often workers have claimed it. Only `queue.claim` fills this in.
    attempts: int = 0


RECORD_COLUMNS = [records.c[name] for name in SampledRecord._fields if name != "attempts"]


def by_id(connection: Transaction, record_id: int) -> SampledRecord | None:
    row = connection.execute(sa.select(*RECORD_COLUMNS).filter_by(id=record_id)).first()
    return SampledRecord(*row) if row else None


def by_ids(connection: Transaction, record_ids: Sequence[int]) -> list[SampledRecord]:
    query = sa.select(*RECORD_COLUMNS).where(among(connection, records.c.id, record_ids))
    return [SampledRecord(*row) for row in connection.execute(query)]


def by_event_id(connection: Transaction, event_id: str) -> list[SampledRecord]:
    """Return every model's records with this id: the latest first, and then by item."""
    query = sa.select(*RECORD_COLUMNS).filter_by(event_id=event_id)
    query = query.order_by(records.c.time.desc(), "item", "model_id")
    return [SampledRecord(*row) for row in connection.execute(query)]


def by_event_ids(connection: Transaction, event_ids: Sequence[str]) -> list[SampledRecord]:
    query = sa.select(*RECORD_COLUMNS).where(among(connection, records.c.event_id, event_ids))
    return [SampledRecord(*row) for row in connection.execute(query)]


def explained_among(connection: Transaction, record_ids: Sequence[int]) -> set[int]:
    number = explanations.c.record_id
    return set(connection.scalars(sa.select(number).where(among(connection, number, record_ids))))


def containing(connection: Transaction, *texts: str) -> Iterator[SampledRecord]:
    """Yield the records whose event's JSON may hold all of these texts. It reads every record."""
    position_in = (
        sa.func.instr if connection.dialect.name == "sqlite" else sa.func.pg_catalog.position
    )
    # Writers of JSON may escape any other character.
    pieces = [max(re.findall(r"[A-Za-z0-9_]*", text), key=len) for text in texts]
    conditions = [position_in(records.c.event, piece.encode()) > 0 for piece in pieces if piece]
    query = sa.select(*RECORD_COLUMNS).where(*conditions)
    rows = connection.execute(query.execution_options(yield_per=_ROWS_PER_FETCH))
    return (SampledRecord(*row) for row in rows)


def stream_all(connection: Transaction) -> Iterator[SampledRecord]:
    """Yield every record, with only a page of them in memory at a time."""
    query = sa.select(*RECORD_COLUMNS).execution_options(yield_per=_ROWS_PER_FETCH)
    return (SampledRecord(*row) for row in connection.execute(query))


def explanation_times(connection: Transaction, after: int, limit: int) -> dict[int, float]:
    """Return when each of the next explained records was explained, by the record's number."""
    query = sa.select(explanations.c.record_id, explanations.c.explained_at)
    query = query.where(explanations.c.record_id > after).order_by("record_id").limit(limit)
    return dict(connection.execute(query).all())


def explained_before(
    connection: Transaction,
    model_id: int,
    time: float,
    after: tuple[float, int] | None,
    limit: int,
) -> list[SampledRecord]:
    """Return a version's next explained records from before a time, by time and then by number."""
    is_explained = sa.exists().where(explanations.c.record_id == records.c.id)
    query = sa.select(*RECORD_COLUMNS).filter_by(model_id=model_id)
    query = query.where(records.c.time < time, is_explained)
    if after:
        is_later = sa.tuple_(records.c.time, records.c.id) > after
        query = query.where(records.c.time >= after[0], is_later)
    rows = connection.execute(query.order_by(records.c.time, records.c.id).limit(limit))
    return [SampledRecord(*row) for row in rows]


def newest_of_stream(connection: Transaction, stream_id: int) -> SampledRecord | None:
    # The condition on the model is always true. It lets the database use an index.
    query = sa.select(*RECORD_COLUMNS).where(
        records.c.model_id.in_(sa.select(models.c.id)), records.c.stream_id == stream_id
    )
    row = connection.execute(query.order_by(records.c.id.desc()).limit(1)).first()
    return SampledRecord(*row) if row else None


def stored_events(
    connection: Transaction,
    model_id: int,
    event_ids: Sequence[str],
    period: tuple[float, float] | None,
) -> list[tuple[str, int, float, bytes]]:
    """The id, item, time and event of a model's records with these ids, within any period."""
    query = sa.select(*records.c["event_id", "item", "time", "event"])
    # Adding zero keeps the database from choosing the index on the model and the time.
    query = query.where(among(connection, records.c.event_id, event_ids))
    query = query.where(records.c.model_id + 0 == model_id)
    if period:
        query = query.where(records.c.time.between(*period))
    return [tuple(row) for row in connection.execute(query)]
