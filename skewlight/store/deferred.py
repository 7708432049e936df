"""Events that wait in the database for their bundle or the ledger, so that others go on."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from skewlight.store import queue
from skewlight.store.database import Transaction, WriteConflict
from skewlight.store.sql import among, insert_all
from skewlight.store.tables import deferred_events, streams
from skewlight.store.tombstones import Tombstones

_PAGE = 200
_MOST_BYTES = 1 << 25


class DeferredEvent(NamedTuple):
    model_id: int
    event_id: str
    payload: bytes
    #: Whether the payload is a server's request with its response, rather than an event.
    is_exchange: bool
    stream_id: int
    position: int
    partitions: int
    arrival: float


def defer(connection: Transaction, rows: Sequence[DeferredEvent]) -> list[DeferredEvent]:
    """Store the rows whose ids have not been erased, and return those."""
    erased_ids = Tombstones.guarding(connection).buried_ids({row.event_id for row in rows})
    kept = [row for row in rows if row.event_id not in erased_ids]
    insert_all(connection, deferred_events, [row._asdict() for row in kept])
    return kept


def oldest(connection: Transaction, model_id: int, most: int) -> dict[int, DeferredEvent]:
    """By id, a model's first events in order of arrival: `most`, or fewer if they are large."""
    query = sa.select(deferred_events.c.id, *deferred_events.c[DeferredEvent._fields])
    query = query.filter_by(model_id=model_id).order_by("id").limit(most)
    events = {}
    size = 0
    with connection.execute(query.execution_options(yield_per=_PAGE)) as result:
        for row in result:
            event = events[row[0]] = DeferredEvent._make(row[1:])
            size += len(event.payload)
            if size > _MOST_BYTES:
                break
    return events


def remove(connection: Transaction, events: dict[int, DeferredEvent]) -> None:
    """Raises WriteConflict if another consumer, or an erasure, has removed one of them."""
    # Whoever adds to a stream's counts holds that stream's row.
    stream_ids = sorted({event.stream_id for event in events.values()})
    held = sa.select(streams.c.id).where(streams.c.id.in_(stream_ids)).order_by("id")
    connection.execute(held.with_for_update())
    chosen = among(connection, deferred_events.c.id, list(events))
    if connection.execute(deferred_events.delete().where(chosen)).rowcount < len(events):
        raise WriteConflict


def erase(connection: Transaction, event_id: str) -> int:
    """Remove the events with this id, and return how many there were."""
    removal = deferred_events.delete().filter_by(event_id=event_id)
    by_model = Counter(connection.scalars(removal.returning(deferred_events.c.model_id)))
    for model_id, count in sorted(by_model.items()):
        queue.count(connection, model_id, deferred=-count)
    return by_model.total()
